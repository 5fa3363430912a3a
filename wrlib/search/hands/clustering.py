"""From affinities to hands. A hand is a number, and `ALONE` marks a page that joins no other."""

import numpy as np
import torch

ALONE = -1
BLOCK_ROWS = 1024


def average_linkage(affinities: np.ndarray) -> np.ndarray:
    """Join groups while their mean affinity is above 0. Returns each page's group, named by its first row.

    This is the nearest-neighbour chain. SciPy's needs four times the memory, in double precision.
    """
    means = torch.from_numpy(affinities).clone().fill_diagonal_(-torch.inf)
    groups, sizes = np.arange(len(means)), np.ones(len(means))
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


def renumbered(groups: np.ndarray, kept: np.ndarray | bool) -> np.ndarray:
    """Hands from 0 up. A group of one page is `ALONE`, unless that page is `kept`."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_hand = (groups != ALONE) & ((sizes[inverse] > 1) | kept)
    hands = np.full(len(groups), ALONE)
    hands[in_hand] = np.unique(groups[in_hand], return_inverse=True)[1]
    return hands


def hand_fits(affinities: np.ndarray, hands: np.ndarray) -> np.ndarray:
    """(pages, hands): each page's mean affinity to a hand's pages other than itself."""
    members = np.flatnonzero(hands != ALONE)
    sizes = np.bincount(hands[members])
    sums = torch.zeros(len(sizes), len(hands))
    for rows in np.array_split(members, len(members) // BLOCK_ROWS + 1):
        sums.index_add_(0, torch.from_numpy(hands[rows]), torch.from_numpy(affinities[rows]).float())
    fits = sums.numpy().T
    own = fits[members, hands[members]] / np.maximum(sizes[hands[members]] - 1, 1)
    fits /= sizes
    fits[members, hands[members]] = own
    return fits
