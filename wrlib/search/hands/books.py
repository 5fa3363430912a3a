"""Follow the hands through a book: put its pages in order, and find the page and line where the hand changes.

The hand seldom changes within a book, so `smoothest_hands` makes each page tend to share its neighbours'
hand. `find_changes_of_hand` then reads the pages on both sides of each change again, line by line. A hand
that writes only a few lines elsewhere in the book is not found.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from wrlib.dense import DenseRetriever
from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.writing import SCRIPT_SIZE, Rectangle
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import natural_key
from wrlib.pages.scans import Page
from wrlib.search.hands.clustering import ALONE
from wrlib.search.index import Index
from wrlib.search.segmentation import find_lines

CHANGE_COST = 0.04  # affinity that a change of hand between neighbouring pages must gain
LINE_REACH = 1.5 * SCRIPT_SIZE  # pixels; ink further than this from the middle of every line is ignored
LEAST_LINES = 2  # that each hand must have written on a page that is shared by two
# A page's ink and parchment can shift the scores of all its lines alike, so a common offset is fitted too.
# It is shrunk towards 0, as if this many more lines had shown no offset.
OFFSET_LINES = 8
STRANGER = 0.65  # similarity of an unknown hand's lines to a known hand, as a fraction of that hand's own
# The squared error that a change within a page must save, on a scale where the two hands score 1 and 0.
LEAST_GAIN = 0.1
LEAST_GAIN_UNKNOWN = 1.0  # if the new hand has no page of its own


class HandChange(NamedTuple):
    """A place in a book where one hand gives way to another."""

    before: str
    after: str  # "" for a hand that begins at the end of a book, and has no page of its own
    row: int  # the index's row of the page on which the new hand begins
    line: int = 1  # the new hand's first line on that page, counted from 1
    box: Rectangle | None = None  # that line on the scan; None if the change is at the top of the page


class LineEmbeddings(NamedTuple):
    """The lines of one page, in reading order."""

    boxes: list[Rectangle]  # in pixels of the scan
    embeddings: np.ndarray  # (lines, D), not adapted
    cells: np.ndarray  # (lines,): the number of inked cells of the feature map in each line


class ChangeLine(NamedTuple):
    """The line of a page at which a change of hand fits best."""

    gain: float  # the squared error that this change saves over no change
    line: int  # the new hand's first line, counted from 0


class _Boundary(NamedTuple):
    """A change of hand whose page and line are still to be found."""

    hands: tuple[str, str]  # before and after
    suspects: list[int]  # rows of the pages on which the change may lie
    references: list[int]  # for each known hand, the row of a page that it wrote, nearby if possible


def find_books(pages: Sequence[Page]) -> list[list[int]]:
    """Return the rows of each book in reading order.

    A file of more than two pages is a book by itself. The other files of a folder together make one book.
    """
    rows = defaultdict(list)
    is_long = {page.path for page in pages if page.frame > 1}
    for row in sorted(range(len(pages)), key=lambda row: natural_key(pages[row].name)):
        path = pages[row].path
        rows[path if path in is_long else path.parent].append(row)
    return list(rows.values())


def smoothest_hands(fits: np.ndarray, fixed: dict[int, int]) -> np.ndarray:
    """Return the hands that maximise the sum of a book's `fits` (pages, hands), less a cost for each change.

    This is the Viterbi algorithm. A page may also stay `ALONE`, with a fit of 0. `fixed` maps some positions
    in the book to the hands that they must have.
    """
    totals = np.zeros(fits.shape[1] + 1)  # the last state is ALONE
    stays, leaders = np.empty((len(fits), len(totals)), bool), []
    for place, own in enumerate(fits):
        leaders.append(int(totals.argmax()))
        stays[place] = totals >= totals.max() - CHANGE_COST
        gains = (
            np.where(np.arange(len(totals)) == fixed[place], 0, -np.inf)
            if place in fixed
            else np.append(own, 0)
        )
        totals = np.maximum(totals, totals.max() - CHANGE_COST) + gains
    path = [int(totals.argmax())]
    for place in range(len(fits) - 1, 0, -1):
        path.append(path[-1] if stays[place, path[-1]] else leaders[place])
    return np.array([ALONE if state == fits.shape[1] else state for state in reversed(path)])


def embed_lines(retriever: DenseRetriever, page: Page) -> LineEmbeddings:
    """Embed each line of a page. The network runs once, and each cell is pooled into the nearest line."""
    writing = retriever.read(page)
    lines, cells = find_lines(writing.ink), retriever.cell_map(writing.ink)
    ys, xs = ((np.arange(side) + 0.5) * STRIDE for side in cells.shape[:2])
    distances = np.full((len(lines) + 1, len(ys), len(xs)), LINE_REACH)
    for distance, (left, middles) in zip(distances[1:], lines, strict=True):
        distance[:] = np.abs(ys[:, None] - np.interp(xs - left, range(len(middles)), middles, 1e9, 1e9))
    owners = torch.from_numpy(distances.argmin(0)) * cells.any(2)
    own = [cells[owners == number + 1][None] for number in range(len(lines))]
    sums = torch.cat([pooled_sums(line, line.any(2), retriever.second_order) for line in own])
    return LineEmbeddings(
        [writing.placement.box_in_scan(line.box) for line in lines],
        retriever.whiten(descriptors(sums.to(retriever.compute.device))),
        np.array([line.shape[1] for line in own]),
    )


def find_changes_of_hand(
    index: Index, books: Sequence[Sequence[int]], hands: Sequence[str]
) -> list[HandChange]:
    """Return the changes of hand in `books`, given the name of each page's hand.

    A page without a hand ("") is not a change in itself. But it may be shared by the hands before and after
    it, so it is searched for the line where they change.
    """
    pages_of: dict[str, list[int]] = {}
    for row, hand in enumerate(hands):
        pages_of.setdefault(hand, []).append(row)
    boundaries = [boundary for book in books for boundary in _boundaries(book, hands, pages_of)]
    found = parallel_map(lambda boundary: _locate(index, boundary, pages_of), boundaries)
    return [change for change in tqdm(found, "changes of hand", len(boundaries), delay=2) if change]


def find_change_line(
    lines: LineEmbeddings, centres: Sequence[np.ndarray], references: Sequence[LineEmbeddings]
) -> ChangeLine | None:
    """Return the line at which a page passes from one hand to another, or None if it stays in one hand.

    Each line is projected on the axis between the hands' mean embeddings, `centres`. `references` holds a
    page by each hand, and sets the scale so that lines of the first hand score 1 and those of the second 0.
    A step from 1 to 0 is then fitted by least squares. If only one hand is given, the second is unknown.
    """
    direction = centres[0] - centres[1] if len(centres) > 1 else centres[0]
    levels = [float(np.average(own.embeddings @ direction, weights=_weights(own))) for own in references]
    first, second = levels if len(levels) > 1 else (levels[0], STRANGER * levels[0])
    count, weights = len(lines.boxes), _weights(lines)
    if first <= second or count < 2 * LEAST_LINES:
        return None
    scores = (lines.embeddings @ direction - second) / (first - second)
    residuals = scores - (np.arange(count) < np.arange(count + 1)[:, None])
    errors = residuals**2 @ weights - (residuals @ weights) ** 2 / (weights.sum() + OFFSET_LINES)
    line = LEAST_LINES + int(errors[LEAST_LINES : count + 1 - LEAST_LINES].argmin())
    gain = float(min(errors[:LEAST_LINES].min(), errors[-LEAST_LINES:].min()) - errors[line])
    return ChangeLine(gain, line) if gain > (LEAST_GAIN if len(centres) > 1 else LEAST_GAIN_UNKNOWN) else None


def centre_of(index: Index, rows: Sequence[int]) -> np.ndarray:
    """Return the mean embedding of these pages, scaled to unit length."""
    mean = index.embeddings[list(rows)].float().mean(0).numpy()
    return mean / np.linalg.norm(mean)


def _weights(lines: LineEmbeddings) -> np.ndarray:
    """Weight down the lines that are shorter than the median, since their embeddings are noisier."""
    return np.minimum(lines.cells / max(1, np.median(lines.cells)), 1) ** 2


def _boundaries(
    book: Sequence[int], hands: Sequence[str], pages_of: Mapping[str, list[int]]
) -> Iterator[_Boundary]:
    """Yield a boundary wherever the hand differs from one page to the next, and one for the book's end."""

    def reference(place: int, step: int) -> int:
        """Return another page by the hand at `place`, preferably its neighbour in the direction `step`."""
        own = hands[book[place]]
        near = [book[place + step]] if 0 <= place + step < len(book) else []
        rows = (row for row in (*near, *pages_of[own]) if hands[row] == own and row != book[place])
        return next(rows, book[place])

    places = [place for place, row in enumerate(book) if hands[row]]
    for last, first in pairwise(places):
        if hands[book[last]] != hands[book[first]]:
            suspects = [book[place] for place in sorted({last, last + 1, first - 1, first})]
            yield _Boundary(
                (hands[book[last]], hands[book[first]]), suspects, [reference(last, -1), reference(first, 1)]
            )
    for last in places[-1:]:  # another hand often adds a colophon or a note after the text
        yield _Boundary(
            (hands[book[last]], ""),
            list(dict.fromkeys([*book[last : last + 2], book[-1]])),
            [reference(last, -1)],
        )


def _locate(index: Index, boundary: _Boundary, pages_of: Mapping[str, list[int]]) -> HandChange | None:
    """Find the line of a change. If no line fits, a known hand begins at the top of its first page."""
    (before, after), suspects, references = boundary
    at_top = HandChange(before, after, suspects[-1]) if after else None
    try:
        lines = {row: embed_lines(index.retriever, index.pages[row]) for row in {*suspects, *references}}
    except (ValueError, OSError) as error:
        warnings.warn(f"{error}. No line is given for a change of hand there", stacklevel=2)
        return at_top
    others = (
        [row for row in pages_of[hand] if row not in suspects] or pages_of[hand]
        for hand in (before, after)
        if hand
    )
    centres = [centre_of(index, rows) for rows in others]
    candidates = [
        (found, row)
        for row in suspects
        if (found := find_change_line(lines[row], centres, [lines[r] for r in references]))
    ]
    if not candidates:
        return at_top
    (_, line), row = max(candidates)
    return HandChange(before, after, row, line + 1, lines[row].boxes[line])
