"""Scans spliced from two pages, on which the line of a change of hand is known."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from wrlib.pages.scans import Page, read_scan, resize
from wrlib.search import Index
from wrlib.search.hands.changes_of_hand import LEAST_LINES, best_split, centre_of
from wrlib.search.hands.line_embeddings import Lines, embed_lines

LEAST_PAGES = 3  # of a hand: two to splice, and one to know it by


class Trial(NamedTuple):
    scan: np.ndarray
    two_hands: bool
    error: int | None  # in lines from the seam; None if no change was found


def splice_trials(
    index: Index, writers: Sequence[str], count: int, rng: np.random.Generator, scratch: Path
) -> list[Trial]:
    """`count` splices of two hands, and as many of two pages by one hand, which have a seam but no change.

    Each is searched for a change between two hands, known from their other pages, as `--in-order` does.
    """
    rows_of = {hand: np.flatnonzero(np.array(writers) == hand).tolist() for hand in sorted(set(writers))}
    hands = [hand for hand, rows in rows_of.items() if len(rows) >= LEAST_PAGES]
    if count and len(hands) < 2:
        raise ValueError(f"splices need two hands with {LEAST_PAGES} pages each")
    lines_of = cache(lambda row: embed_lines(index.retriever, index.pages[row]))
    trials: list[Trial] = []
    for _ in range(20 * count):  # a page may have too few lines
        if len(trials) == 2 * count:
            break
        two_hands, pair = len(trials) < count, [rows_of[hand] for hand in rng.choice(hands, 2, replace=False)]
        top = int(rng.choice(pair[0]))
        bottom = int(rng.choice([row for row in pair[two_hands] if row != top]))
        shorter = min(len(lines_of(row).boxes) for row in (top, bottom))
        if shorter < 2 * LEAST_LINES:
            continue
        line = int(rng.integers(LEAST_LINES, shorter - LEAST_LINES + 1))
        scan, seam = splice(*((index.pages[row], _above(lines_of(row), line)) for row in (top, bottom)))
        Image.fromarray(scan).save(path := scratch / f"splice-{len(trials)}.png", compress_level=1)
        lines = embed_lines(index.retriever, Page(path))
        others = [[row for row in rows if row not in (top, bottom)] for rows in pair]
        near = [
            min(rows, key=lambda row: abs(row - own)) for rows, own in zip(others, (top, bottom), strict=True)
        ]
        split = best_split(lines, [centre_of(index, rows) for rows in others], list(map(lines_of, near)))
        above = sum(box[1] + box[3] / 2 < seam for box in lines.boxes)
        trials.append(Trial(scan, two_hands, split.line - above if split else None))
    return trials


def splice(top: tuple[Page, int], bottom: tuple[Page, int]) -> tuple[np.ndarray, int]:
    """One page down to a row of pixels, above another from a row on, at the first's width. Also the seam's row."""
    upper, lower = read_scan(top[0], colour=True)[: top[1]], read_scan(bottom[0], colour=True)[bottom[1] :]
    lower = resize(lower, upper.shape[1] / lower.shape[1])
    width = min(upper.shape[1], lower.shape[1])
    return np.vstack([upper[:, :width], lower[:, :width]]), len(upper)


def _above(lines: Lines, line: int) -> int:
    """The row halfway between a line's middle and that of the line before."""
    return round(sum(top + height / 2 for _, top, _, height in lines.boxes[line - 1 : line + 1]) / 2)
