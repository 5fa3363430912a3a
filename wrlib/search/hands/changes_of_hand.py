"""Where the hand changes in a book: between which pages, and at which line."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from wrlib.dense.writing import Rectangle
from wrlib.io.parallel import parallel_map
from wrlib.search.hands.line_embeddings import Lines, embed_lines
from wrlib.search.index import Index

LEAST_LINES = 2  # of each hand on a page
OFFSET_LINES = (
    8  # a page's own ink and skin may shift all its lines: so many lines' worth of doubt against that
)
STRANGER = 0.65  # how like a hand the lines of an unknown one are, as a share of its own
# What a change must save in squared error, where the two hands lie 1 apart: to a known hand, and to an unknown.
LEAST_GAIN, LEAST_GAIN_UNKNOWN = 0.1, 1.0


class Change(NamedTuple):
    before: str
    after: str  # "" for a hand that begins on a book's last page, and has no page of its own
    row: int  # of the page on which the new hand begins
    line: int = 1  # its first line there
    box: Rectangle | None = None  # of that line on the scan, unless it is the page's first


class Split(NamedTuple):
    gain: float
    line: int  # from 0


class _Boundary(NamedTuple):
    hands: tuple[str, str]
    suspects: list[int]  # the pages on which the change may lie
    references: list[int]  # a page of each known hand, close by


def find_changes(index: Index, books: Sequence[Sequence[int]], hands: Sequence[str]) -> list[Change]:
    """Pages that join no hand make no change, but are searched for one between their neighbours."""
    pages_of: dict[str, list[int]] = {}
    for row, hand in enumerate(hands):
        pages_of.setdefault(hand, []).append(row)
    boundaries = [boundary for book in books for boundary in _boundaries(book, hands, pages_of)]
    found = parallel_map(lambda boundary: _locate(index, boundary, pages_of), boundaries)
    return [change for change in tqdm(found, "changes of hand", len(boundaries), delay=2) if change]


def best_split(lines: Lines, centres: Sequence[np.ndarray], references: Sequence[Lines]) -> Split | None:
    """The line at which a page goes from one hand to another, by least squares; None if it stays in one.

    `centres` has the mean embedding of each hand, and `references` a page of each, which shows how its lines
    score. With only one of each, the second hand is unknown.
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
    return Split(gain, line) if gain > (LEAST_GAIN if len(centres) > 1 else LEAST_GAIN_UNKNOWN) else None


def centre_of(index: Index, rows: Sequence[int]) -> np.ndarray:
    mean = index.embeddings[list(rows)].float().mean(0).numpy()
    return mean / np.linalg.norm(mean)


def _weights(lines: Lines) -> np.ndarray:
    """A short line is a noisy one."""
    return np.minimum(lines.cells / max(1, np.median(lines.cells)), 1) ** 2


def _boundaries(
    book: Sequence[int], hands: Sequence[str], pages_of: Mapping[str, list[int]]
) -> Iterator[_Boundary]:
    def reference(place: int, step: int) -> int:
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
    for last in places[-1:]:  # colophons and later additions often follow the text
        yield _Boundary(
            (hands[book[last]], ""),
            list(dict.fromkeys([*book[last : last + 2], book[-1]])),
            [reference(last, -1)],
        )


def _locate(index: Index, boundary: _Boundary, pages_of: Mapping[str, list[int]]) -> Change | None:
    (before, after), suspects, references = boundary
    at_top = Change(before, after, suspects[-1]) if after else None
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
    splits = [
        (split, row)
        for row in suspects
        if (split := best_split(lines[row], centres, [lines[r] for r in references]))
    ]
    if not splits:
        return at_top
    (_, line), row = max(splits)
    return Change(before, after, row, line + 1, lines[row].boxes[line])
