"""Pages in the order of their book, where the hand seldom changes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from wrlib.pages.scans import Page
from wrlib.search.hands.clustering import ALONE

CHANGE_COST = 0.04  # in affinity


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts 2 before 10, and recto before verso before "bis", whatever the case, zeros and punctuation."""
    file, _, frame = name.partition("#") if re.search(r"#\d+$", name) else (name, "", "")
    key = []
    for part in re.findall(r"\d+|[^\W\d_]+|/", f"{PurePosixPath(file).with_suffix('')} {frame}".casefold()):
        side = {"r": "1", "recto": "1", "v": "2", "verso": "2"}.get(part, part)
        key.append((int(part), "") if part.isdecimal() else (-1, side))
    return key


def books(pages: Sequence[Page]) -> list[list[int]]:
    """The rows of each book, in order. A book is a folder's single pages, or a file of more than two."""
    rows = defaultdict(list)
    is_long = {page.path for page in pages if page.frame > 1}
    for row in sorted(range(len(pages)), key=lambda row: natural_key(pages[row].name)):
        path = pages[row].path
        rows[path if path in is_long else path.parent].append(row)
    return list(rows.values())


def smoothest_hands(fits: np.ndarray, fixed: dict[int, int]) -> np.ndarray:
    """The Viterbi path through a book's `fits` (pages, hands), on which each change has a cost.

    A page may also stay alone, with a fit of 0. `fixed` gives the hand of some pages, by their place.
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
