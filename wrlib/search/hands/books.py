"""Follow the hands through a book: put its pages in order, and find the page and line where the hand changes.

The hand seldom changes within a book, so `smoothest_hands` makes each page tend to share its neighbours'
hand. `find_changes_of_hand` then reads the pages on both sides of each change again, line by line. A hand
that writes only a few lines elsewhere in the book is not found.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d, label
from scipy.signal import find_peaks
from tqdm import tqdm

from wrlib.dense import DenseRetriever
from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.writing import SCRIPT_SIZE, Rectangle
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import natural_key
from wrlib.pages.scans import Page
from wrlib.search.hands.clustering import ALONE
from wrlib.search.index import Index

CHANGE_COST = 0.04  # the hand changes between two pages only if their affinities gain this much
LINE_REACH = 1.5 * SCRIPT_SIZE  # pixels; ink further than this from the middle of every line is ignored
LEAST_LINES = 2  # on a page by two hands, each must have written at least this many lines
# A page's ink and parchment can shift the scores of all its lines alike, so a common offset is fitted too.
# The offset is shrunk towards 0, as if the page had this many more lines with an offset of 0.
OFFSET_LINES = 8
# Lines by an unknown hand are assumed to get this fraction of the score of the known hand's lines.
STRANGER = 0.65
# A change within a page must reduce the squared error by this much, where the two hands score 1 and 0.
LEAST_GAIN = 0.1
# The same limit for a new hand that has no page of its own. Stains or a Greek quotation can gain more than 1.
LEAST_GAIN_UNKNOWN = 2.0

# For finding lines:
STRIP = 96  # pixels; lines are taken to be level within a vertical strip of this width
MOST_STEP = 10  # pixels by which lines may rise or fall from one strip to the next
GUTTER = 0.15  # text columns are split where the ink falls below this fraction of its typical density
MAIN_COLUMN = 0.4  # a column narrower than this fraction of the widest is taken for a marginal note
LEAST_PEAK = 0.25  # a peak with less than this fraction of a typical line's ink is taken for a gloss


class HandChange(NamedTuple):
    """A place in a book where one hand gives way to another."""

    before: str
    after: str  # "" for a hand that begins at the end of a book, and has no page of its own
    row: int  # the index's row of the page on which the new hand begins
    line: int = 1  # the new hand's first line on that page, counted from 1
    box: Rectangle | None = None  # that line on the scan; None if the change is at the top of the page
    lines: int = 0  # the number of lines on that page, if they were counted


class Line(NamedTuple):
    """A line of text, which may slope or bend."""

    left: int
    middles: np.ndarray  # (width,): the y of the line's middle, for each x from `left` on

    @property
    def box(self) -> Rectangle:
        top = max(0, int(self.middles.min()) - SCRIPT_SIZE)
        return self.left, top, len(self.middles), int(self.middles.max()) + SCRIPT_SIZE - top


class LineEmbeddings(NamedTuple):
    """The lines of one page, in reading order."""

    boxes: list[Rectangle]  # in pixels of the scan
    embeddings: np.ndarray  # (lines, D), not adapted
    cells: np.ndarray  # (lines,): the number of inked cells of the feature map in each line


class ChangeLine(NamedTuple):
    """The line of a page at which a change of hand fits best."""

    gain: float  # the squared error that this change saves over no change
    line: int  # the new hand's first line, counted from 0


def find_books(pages: Sequence[Page]) -> list[list[int]]:
    """Divide the pages into books, each a list of positions in `pages` in reading order.

    A file of more than two pages is a book by itself. The other files of a folder together make one book.
    """
    rows = defaultdict(list)
    is_long = {page.path for page in pages if page.frame > 1}
    for row in sorted(range(len(pages)), key=lambda row: natural_key(pages[row].name)):
        path = pages[row].path
        rows[path if path in is_long else path.parent].append(row)
    return list(rows.values())


def smoothest_hands(fits: np.ndarray) -> np.ndarray:
    """Choose a hand for each page of a book, so that the total fit, less a cost for each change, is highest.

    This is the Viterbi algorithm. `fits` (pages, hands) are mean affinities.
    A page may also stay `ALONE`, with a fit of 0.
    """
    totals = np.zeros(fits.shape[1] + 1)  # the last state is ALONE
    stays, leaders = np.empty((len(fits), len(totals)), bool), []
    for place, own in enumerate(fits):
        leaders.append(int(totals.argmax()))
        stays[place] = totals >= totals.max() - CHANGE_COST
        totals = np.maximum(totals, totals.max() - CHANGE_COST) + np.append(own, 0)
    path = [int(totals.argmax())]
    for place in range(len(fits) - 1, 0, -1):
        path.append(path[-1] if stays[place, path[-1]] else leaders[place])
    return np.array([ALONE if state == fits.shape[1] else state for state in reversed(path)])


def find_lines(ink: np.ndarray) -> list[Line]:
    """Return the lines of the main text in a page's upright ink, column by column from the left."""
    across = gaussian_filter1d(ink.sum(0, float), SCRIPT_SIZE / 2)
    runs, count = label(across > GUTTER * np.average(across, weights=across))
    columns = [np.flatnonzero(runs == number + 1) for number in range(count)]
    main = [column for column in columns if len(column) >= MAIN_COLUMN * max(map(len, columns))]
    return [
        Line(int(column[0]), middles)
        for column in main
        for middles in _line_middles(ink[:, column[0] : column[-1] + 1])
    ]


def _line_middles(ink: np.ndarray) -> list[np.ndarray]:
    """Return the middle of each line in one column, as a y for every x.

    The projection profiles of vertical strips are shifted until they match, which removes slope and bend.
    The peaks of their sum are the lines.
    """
    strips = np.array_split(ink, max(1, ink.shape[1] // STRIP), axis=1)
    room = MOST_STEP * len(strips)
    profiles = [gaussian_filter1d(np.pad(strip.sum(1, float), room), SCRIPT_SIZE / 4) for strip in strips]
    total, drops = profiles[0], [0]
    for profile in profiles[1:]:
        tried = range(drops[-1] - MOST_STEP, drops[-1] + MOST_STEP + 1)
        drops.append(max(tried, key=lambda drop: total @ np.roll(profile, -drop)))
        total = total + np.roll(profile, -drops[-1])
    peaks, found = find_peaks(total, distance=1.5 * SCRIPT_SIZE, prominence=0)
    prominences = found["prominences"]
    lines = peaks[prominences > LEAST_PEAK * np.average(prominences, weights=prominences)]
    strip_middles = (np.arange(len(drops)) + 0.5) * ink.shape[1] / len(drops)
    bend = np.interp(np.arange(ink.shape[1]), strip_middles, drops)
    return [peak - room + bend for peak in lines]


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
    pages_of = defaultdict(list)
    for row, hand in enumerate(hands):
        pages_of[hand].append(row)

    def reference(book: Sequence[int], place: int, step: int) -> int:
        """Return another page by the hand at `place`, preferably its neighbour in the direction `step`."""
        own, near = book[place], [book[place + step]] if 0 <= place + step < len(book) else []
        rows = (row for row in (*near, *pages_of[hands[own]]) if hands[row] == hands[own] and row != own)
        return next(rows, own)

    def locate(
        suspects: list[int], references: list[int], lines: dict[int, LineEmbeddings]
    ) -> HandChange | None:
        """Search the pages `suspects` for the change between the one or two hands that wrote the `references`."""
        before, after = hands[references[0]], hands[references[1]] if references[1:] else ""
        at_top = HandChange(before, after, suspects[-1]) if after else None  # the answer if no line fits
        if not lines.keys() >= set(references):
            return at_top
        written = (pages_of[hands[row]] for row in references)
        centres = [centre_of(index, [row for row in rows if row not in suspects] or rows) for rows in written]
        known = [lines[row] for row in references]
        readable = (row for row in suspects if row in lines)
        fits = [(fit, row) for row in readable if (fit := find_change_line(lines[row], centres, known))]
        if not fits:
            return at_top
        (_, line), row = max(fits)
        return HandChange(before, after, row, line + 1, lines[row].boxes[line], len(lines[row].boxes))

    searches = []
    for book in books:
        places = [place for place, row in enumerate(book) if hands[row]]
        for last, first in pairwise(places):
            if hands[book[last]] != hands[book[first]]:
                suspects = [book[place] for place in sorted({last, last + 1, first - 1, first})]
                searches.append((suspects, [reference(book, last, -1), reference(book, first, 1)]))
        for last in places[-1:]:  # another hand often adds a colophon or a note after the text
            suspects = list(dict.fromkeys([*book[last : last + 2], book[-1]]))
            searches.append((suspects, [reference(book, last, -1)]))
    read = _lines_in_turn(index, [suspects + references for suspects, references in searches])
    found = (locate(*search, lines) for lines, search in zip(read, searches, strict=True))
    return [change for change in tqdm(found, "changes of hand", len(searches), delay=2) if change]


def _lines_in_turn(index: Index, wanted: Sequence[list[int]]) -> Iterator[dict[int, LineEmbeddings]]:
    """For each list of rows, yield the lines of those pages that can be read.

    Neighbouring changes of hand need the same pages, so each is read once and kept until its last turn.
    """

    def read(row: int) -> LineEmbeddings | None:
        try:
            return embed_lines(index.retriever, index.pages[row])
        except (ValueError, OSError) as error:
            warnings.warn(
                f"{error}. A change of hand near it may be put at the top of a page, not at its line",
                stacklevel=2,
            )
            return None

    last_turn = {row: turn for turn, rows in enumerate(wanted) for row in rows}
    kept: dict[int, LineEmbeddings | None] = {}
    with closing(parallel_map(read, last_turn)) as pages:
        for turn, rows in enumerate(wanted):
            kept |= {row: next(pages) for row in dict.fromkeys(rows) if row not in kept}
            yield {row: lines for row in rows if (lines := kept[row])}
            kept = {row: lines for row, lines in kept.items() if last_turn[row] > turn}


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
