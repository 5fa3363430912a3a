"""Cluster pages into hands by their `affinities`, without being told how many hands there are."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from scipy.sparse import csr_array

from wrlib.dense.pair_features import BLOCK_ROWS
from wrlib.dense.same_hand import LIKELY

ALONE = -1  # hands are numbered from 0, and this marks a page that belongs to none
MOST_PAGES = 25_000  # grouping holds four matrices of all pairs, which take 4.7 GiB at this size
# Evidence from more pages of one group adds no more: they share its pen and its paper, and so its errors.
MOST_POOLED = 16
NEARBY = 8  # Pages are nearby if they are at most this many pages apart in a book.
# Pages by one hand in another pen, or under stains, still reach this `same_hand`. It is enough where something else
# speaks for one hand: the order of a book, or the collection as a whole.
DRIFTED = 0.25
LEAST_BOOK = 8  # Fewer pages than this are too few to tell that most are by one hand.
LEAST_NEARBY_PAIRS = 8
LEAST_LARGE = 4  # A group with fewer pages takes in no others.


def check_page_count(pages: int, job: str) -> None:
    """Raise if there are too many pages to compare all pairs in memory. `job` is named in the message."""
    if pages > MOST_PAGES:
        raise ValueError(
            f"{job} takes at most {MOST_PAGES:,} pages, not {pages:,}: index a subfolder on its own"
        )


def average_linkage(affinities: np.ndarray) -> np.ndarray:
    """Join groups while their mean affinity is above 0, and return each page's hand."""
    return renumbered(_linked_groups(affinities, np.ones(len(affinities))))


def _linked_groups(affinities: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Apply average linkage to items that stand for `sizes` pages each, and return a label for each item.

    This is the nearest-neighbour chain algorithm. SciPy has it too, but works in double precision and needs
    four times the memory.
    """
    means = torch.from_numpy(affinities).clone().fill_diagonal_(-torch.inf)
    groups, sizes = np.arange(len(means)), sizes.copy()
    closed = torch.zeros(len(means))  # -inf for a group that was joined to another, or can join none
    chain: list[int] = []
    while chain or closed.max() == 0:
        chain = chain or [int(closed.argmax())]
        row = means[chain[-1]] + closed
        best = int(row.argmax())
        if row[best] <= 0:
            closed[chain.pop()] = -torch.inf
        elif len(chain) > 1 and row[chain[-2]] == row[best]:
            kept, joined = sorted([chain.pop(), chain.pop()])
            share = sizes[joined] / (sizes[kept] + sizes[joined])
            means[kept] = means[:, kept] = (
                (1 - share) * means[kept].float() + share * means[joined].float()
            ).half()
            groups[groups == joined], closed[joined] = kept, -torch.inf
            sizes[kept] += sizes[joined]
        else:
            chain.append(best)
    return groups


def renumbered(groups: np.ndarray) -> np.ndarray:
    """Number the groups from 0. A page that is a group by itself becomes `ALONE`."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_hand = (groups != ALONE) & (sizes[inverse] > 1)
    hands = np.full(len(groups), ALONE)
    hands[in_hand] = np.unique(groups[in_hand], return_inverse=True)[1]
    return hands


def mean_fits(matrix: np.ndarray, hands: np.ndarray, count: int) -> np.ndarray:
    """Return the mean (pages, `count`) of each page's entries in `matrix` with each hand's other pages, or NaN."""
    members = np.flatnonzero(hands != ALONE)
    sums = torch.zeros(count, len(hands))
    for rows in np.array_split(members, len(members) // BLOCK_ROWS + 1):
        sums.index_add_(0, torch.from_numpy(hands[rows]), torch.from_numpy(matrix[rows]).float())
    for hand, own in enumerate(sums.numpy()):
        others = np.sum(hands == hand) - (hands == hand)
        own /= np.where(others, others, np.nan)
    return sums.numpy().T


def hand_fits(same_hand: np.ndarray, hands: np.ndarray, count: int) -> np.ndarray:
    """Return the probability (pages, `count`) that each page is by the hand of each group's other pages, or NaN."""
    fits = mean_fits(same_hand, hands, count)
    for hand, means in enumerate(fits.T):
        # n pairs count as √n independent witnesses.
        witnesses = np.minimum(np.sum(hands == hand) - (hands == hand), MOST_POOLED) ** 0.5
        means[:] = witnesses * means / (witnesses * means + 1 - means)
    return fits


def join_alike(
    same_hand: np.ndarray, hands: np.ndarray, least: float, books: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Join large groups whose mean `same_hand` exceeds `least`, and let them take in small groups and lone pages.

    Local thresholds split a large hand wherever some of its pages are unusually alike, as those of one sitting are.
    `books` lists the rows of each book in reading order. Groups that follow each other there without mingling look
    like the stints of two scribes, so they are joined only if one hand is likely. Where they do mingle, it is enough
    that their nearby pages are alike, since a hand drifts in the course of a book.
    """
    groups = np.where(hands == ALONE, hands.max() + 1 + np.arange(len(hands)), hands)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    by_size = np.argsort(-sizes, kind="stable")  # The large groups get the first numbers.
    groups, sizes, large = np.argsort(by_size)[groups], sizes[by_size], int(np.sum(sizes >= LEAST_LARGE))
    if len(hands) >= LEAST_BOOK and same_hand.mean(dtype=np.float32) > DRIFTED:
        # Most of the collection seems to be by one hand, so any two groups may be joined.
        large, least = len(sizes), min(least, DRIFTED)
    if not large:
        return hands
    fits = mean_fits(same_hand, np.where(groups < large, groups, ALONE), large)
    margins = _weighted_means(fits, groups, np.ones(len(groups))) - np.float32(least)
    # A lone page is no stint. It keeps the usual margin, and `follow_books` weighs its neighbours.
    meet, mingle = (own & (sizes > 1)[:, None] for own in _meetings(groups, large, books))
    margins[meet & ~mingle] -= LIKELY - least
    for cell, nearby in _nearby_likeness(same_hand, groups, books).items():
        if cell[1] < large and mingle[cell]:
            margins[cell] = max(margins[cell], nearby - DRIFTED)
    between = (margins[:large] + margins[:large].T) / 2
    joined = _linked_groups(between.astype(np.float16), sizes[:large])
    joined = np.unique(joined, return_inverse=True)[1]
    others = _weighted_means(margins[large:].T, joined, sizes[:large])
    taken = np.where(others.max(0) > 0, others.argmax(0), np.arange(large, len(sizes)))
    return renumbered(np.concatenate([joined, taken])[groups])


def _weighted_means(rows: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each group's rows."""
    shares = (weights / np.bincount(groups, weights)[groups]).astype(np.float32)
    return csr_array((shares, (groups, np.arange(len(groups))))) @ rows


def _nearby_likeness(
    same_hand: np.ndarray, groups: np.ndarray, books: Sequence[np.ndarray]
) -> dict[tuple[int, int], float]:
    """For two groups, return the `same_hand` that three in ten of their pairs of `NEARBY` pages reach.

    One page on which the hand changes is like both hands. It would raise a mean, but it has too few pairs to raise
    this quantile.
    """
    values = defaultdict(list)
    for book, distance in product(books, range(1, NEARBY + 1)):
        for one, other in zip(book, book[distance:], strict=False):
            if groups[one] != groups[other]:
                values[groups[one], groups[other]].append(same_hand[one, other])
                values[groups[other], groups[one]].append(same_hand[one, other])
    return {
        cell: float(np.quantile(own, 0.7)) for cell, own in values.items() if len(own) >= LEAST_NEARBY_PAIRS
    }


def _meetings(groups: np.ndarray, large: int, books: Sequence[np.ndarray]) -> np.ndarray:
    """For each group and each of the first `large`, tell if they share a book, and if their spans overlap in one."""
    meet, mingle = both = np.zeros((2, groups.max() + 1, large), bool)
    for book in books:
        present, first = np.unique(groups[book], return_index=True)
        last = len(book) - 1 - np.unique(groups[book][::-1], return_index=True)[1]
        is_large = present < large
        cells = np.ix_(present, present[is_large])
        meet[cells] = True
        mingle[cells] |= (first[:, None] <= last[is_large]) & (first[is_large] <= last[:, None])
    return both
