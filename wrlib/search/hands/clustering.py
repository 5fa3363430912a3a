"""Cluster page embeddings into hands, without being told how many hands there are.

No single similarity threshold suits both an archive of many hands with a few pages each and a book by a few
hands with many. So each page gets a threshold of its own from its nearest neighbours (local scaling). The
*affinity* of two pages is their similarity minus the mean of their two thresholds: it is positive if they
seem to share a hand. Average linkage then joins groups for as long as their mean affinity is positive.

The constants were chosen on the benchmark's development sets.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from wrlib.dense.strangers import stranger_margin

ALONE = -1  # hands are numbered from 0, and this marks a page that belongs to none
MOST_PAGES = 25_000  # clustering holds two matrices of all pairs, which take 2.5 GB at this size
BLOCK_ROWS = 1024  # rows converted to single precision at a time, to bound the memory

NEIGHBOURS = 8  # a page's threshold is set from this many nearest pages
# Another page can be by the same hand if its cosine distance is at most this many times that of the page's nearest
# neighbours.
FURTHER = 1.28
MUCH_CLOSER = 1.7  # the nearest page is "much closer" if the next ones are this many times as far away
EXPECTED_STRANGERS = 0.3  # on average, this many pages by other hands may exceed a page's threshold
# The threshold from EXPECTED_STRANGERS is capped at this fraction of the way from the page's median similarity to 1.
ALWAYS_STANDS_OUT = 0.45
# A page's threshold is lowered by this factor times (its unadapted similarity to its nearest page − ONE_HAND).
PLAIN_WEIGHT = 0.3

# The next four are "plain" similarities, taken before the embeddings are adapted to the collection, so they mean the
# same in every collection.
ONE_HAND = 0.65  # typical of two pages by one hand
UNLIKE = 0.5  # two pages by one hand are rarely less similar
CROWDED = 0.67  # if even the fifth to eighth neighbours are this similar, the hand has many pages
NEAR_COPY = 0.95  # a page that is more similar is probably another scan of the same page


def check_page_count(pages: int, job: str) -> None:
    """Raise if there are too many pages to compare all pairs in memory. `job` is named in the message."""
    if pages > MOST_PAGES:
        raise ValueError(
            f"{job} takes at most {MOST_PAGES:,} pages, not {pages:,}: index a subfolder on its own"
        )


def affinities(embeddings: Tensor, adapt: Callable[[Tensor], Tensor] | None) -> np.ndarray:
    """Return the affinities of all pairs as a symmetric float16 matrix (N, N) with a zero diagonal.

    `embeddings` (N, D) are of unit length and not yet adapted. `adapt` is the collection's adaptation, if any.
    """
    matrix = similarities(embeddings, adapt)
    if len(matrix) > 1:
        halves = _thresholds(matrix, embeddings, adapted=adapt is not None) / 2
        for rows, own in zip(matrix.split(BLOCK_ROWS), halves.split(BLOCK_ROWS), strict=True):
            rows[:] = rows.float() - (own[:, None] + halves)
    return matrix.fill_diagonal_(0).numpy()


def similarities(embeddings: Tensor, adapt: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Return the cosine similarities of all pairs in half precision, with -1 on the diagonal."""
    blocks = [adapt(rows.float()).half() if adapt else rows for rows in embeddings.split(BLOCK_ROWS)]
    places = [slice(start, start + BLOCK_ROWS) for start in range(0, len(embeddings), BLOCK_ROWS)]
    matrix = torch.empty(len(embeddings), len(embeddings), dtype=torch.float16)
    for one, rows in enumerate(map(Tensor.float, blocks)):
        for other in range(one + 1):
            products = rows @ blocks[other].float().T
            if one == other:  # rounding errors must not make the matrix asymmetric
                products = (products + products.T) / 2
            matrix[places[one], places[other]], matrix[places[other], places[one]] = products, products.T
    return matrix.fill_diagonal_(-1)


def _thresholds(matrix: Tensor, embeddings: Tensor, adapted: bool) -> Tensor:
    """Return, for each page, the similarity above which another page seems to be by the same hand."""
    nearest, rows, plain = _neighbours(matrix, embeddings)
    # If a hand has few pages, a match must be nearly as close as the nearest neighbour, and also closer than
    # pages by other hands are likely to come.
    bar = _stranger_thresholds(matrix) if adapted else torch.tensor(ONE_HAND - 0.03)
    small = torch.maximum(bar, 1 - FURTHER * (1 - nearest[:, 0])) - PLAIN_WEIGHT * (plain[:, 0] - ONE_HAND)
    if len(matrix) <= NEIGHBOURS:
        return small
    # A hand that wrote much of the collection cannot stand out from it. For its pages, a match need only be
    # nearly as close as their neighbours are on average. An atypical page among such neighbours follows the
    # same rule, unless it has a much closer match, which suggests that it belongs to a hand with few pages.
    outer = plain[:, NEIGHBOURS // 2 :].mean(1)
    follows = (outer > UNLIKE) & (1 - outer < MUCH_CLOSER * (1 - plain[:, 0]))
    crowded = (outer[rows].quantile(0.5, 1) > CROWDED) & (follows | (outer > CROWDED))
    return torch.where(crowded, 1 - FURTHER * (1 - nearest.mean(1)), small)


def _neighbours(matrix: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the similarities, rows and plain similarities of each page's nearest pages, ranking near copies last."""
    # The results are allocated once: thousands of small tensors between large temporary ones would fragment
    # the heap and waste gigabytes.
    shape = len(matrix), min(2 * NEIGHBOURS, len(matrix) - 1)
    nearest, rows, plain = torch.empty(shape), torch.empty(shape, dtype=torch.long), torch.empty(shape)
    for row, similarities in enumerate(matrix):
        nearest[row], rows[row] = similarities.float().topk(shape[1])
        plain[row] = embeddings[rows[row]].float() @ embeddings[row].float()
    kept = (plain > NEAR_COPY).argsort(dim=1, stable=True)[:, :NEIGHBOURS]
    return nearest.gather(1, kept), rows.gather(1, kept), plain.gather(1, kept)


def _stranger_thresholds(matrix: Tensor) -> Tensor:
    """Return, for each page, the similarity that `EXPECTED_STRANGERS` pages by other hands would reach.

    A page's similarities to other hands are modelled as in the S-norm of `wrlib.dense.strangers`.
    """
    cohort = matrix[:, :: max(1, len(matrix) // BLOCK_ROWS)]
    levels = torch.tensor([0.5, 0.9])
    middle, high = torch.cat([rows.float().quantile(levels, 1) for rows in cohort.split(BLOCK_ROWS)], 1)
    margin = stranger_margin(middle, high, EXPECTED_STRANGERS / len(matrix))
    return middle + torch.minimum(margin, ALWAYS_STANDS_OUT * (1 - middle))


def average_linkage(affinities: np.ndarray) -> np.ndarray:
    """Join groups while their mean affinity is above 0, and return the lowest row of each page's group.

    This is the nearest-neighbour chain algorithm. SciPy has it too, but works in double precision and needs
    four times the memory.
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
    """Number the groups from 0. A page that is a group by itself becomes `ALONE`, unless `kept` is true for it."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_hand = (groups != ALONE) & ((sizes[inverse] > 1) | kept)
    hands = np.full(len(groups), ALONE)
    hands[in_hand] = np.unique(groups[in_hand], return_inverse=True)[1]
    return hands


def hand_fits(affinities: np.ndarray, hands: np.ndarray) -> np.ndarray:
    """Return how well each page fits each hand (pages, hands): its mean affinity to the hand's other pages."""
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
