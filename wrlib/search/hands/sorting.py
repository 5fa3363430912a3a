"""Propose the hands of an index: judge all pairs of pages, cluster them, and follow the order of the books."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wrlib.dense.pair_features import Pairs
from wrlib.dense.same_hand import load_calibration
from wrlib.search.copies import find_copies
from wrlib.search.hands.affinities import affinities
from wrlib.search.hands.books import smoothest_hands
from wrlib.search.hands.clustering import (
    ALONE,
    average_linkage,
    hand_fits,
    join_alike,
    mean_fits,
    renumbered,
)
from wrlib.search.index import Index

BARELY = 4e-5  # an affinity that is positive, but too small to pay for a change of hand


@dataclass(frozen=True)
class JudgedPairs:
    """`same_hand` for all pairs of an index's originals. If `index.caveat` is set, the values only rank the pairs."""

    same_hand: np.ndarray  # float16 (originals, originals)
    originals: np.ndarray  # the rows of the pages that are not copies
    places: np.ndarray  # for each row of the index, its own or its original's position in `originals`
    copies: dict[int, int]  # the row of each copy's original


@dataclass(frozen=True)
class Sorting(JudgedPairs):
    hands: np.ndarray  # a number for each row of the index, or `ALONE`. A copy has its original's.

    def fits(self, hands: np.ndarray) -> np.ndarray:
        """Return `hand_fits` (pages, hands) for any assignment of the index's rows to hands. Copies count once."""
        fits = hand_fits(self.same_hand, hands[self.originals], hands.max() + 1)
        return fits[self.places] if self.copies else fits


def judge_pairs(index: Index) -> JudgedPairs:
    return _judged(index)[0]


def _judged(index: Index) -> tuple[JudgedPairs, Pairs | None]:
    """Judge the pairs of the index's originals, and return their similarities too, unless there is only one."""
    copies = find_copies(index)
    stand_ins = [copies.get(row, row) for row in range(len(index.pages))]
    originals, places = np.unique(stand_ins, return_inverse=True)
    if len(originals) == 1:
        return JudgedPairs(np.zeros((1, 1), np.float16), originals, places, copies), None
    pairs = index.background.pairs(index.embeddings[originals] if copies else index.embeddings)
    return JudgedPairs(load_calibration()(pairs), originals, places, copies), pairs


def sort_into_hands(index: Index, books: Sequence[Sequence[int]] = ()) -> Sorting:
    """Sort the pages into hands. `books` lists the rows of each book in reading order, if the order is to count."""
    judged, pairs = _judged(index)
    calibration = load_calibration()
    matrix = affinities(pairs, judged.same_hand, calibration.in_groups) if pairs else judged.same_hand
    del pairs  # Its two matrices make room for the one that clustering needs.
    without_copies = [judged.places[[row for row in book if row not in judged.copies]] for book in books]
    hands = join_alike(judged.same_hand, average_linkage(matrix), calibration.joins_from, without_copies)
    hands = follow_books(matrix, hands, without_copies)
    return Sorting(**vars(judged), hands=hands[judged.places])


def follow_books(matrix: np.ndarray, hands: np.ndarray, books: Sequence[np.ndarray]) -> np.ndarray:
    """Return the hands after smoothing along each book, where a page tends to share its neighbours' hand."""
    if not books or (hands == ALONE).all():
        return hands
    fits, smoothed = mean_fits(matrix, hands, hands.max() + 1), hands.copy()
    for book in filter(len, books):
        gains = fits[book]
        # Clustering has accepted each page into its hand, though it may fit that hand less well on its own.
        gains[(hands[book, None] == np.arange(fits.shape[1])) & (gains < 0)] = BARELY
        smoothest = smoothest_hands(gains)
        # A short stint may not pay for its two changes, but that is no reason to leave its pages without a hand.
        smoothed[book] = np.where(smoothest == ALONE, hands[book], smoothest)
    return renumbered(smoothed)
