"""The *affinity* of two pages, by which they are grouped. It is positive if they seem to share a hand.

No single similarity threshold suits both an archive of many hands with a few pages each and a book by a few
hands with many. So each page gets a threshold of its own from its nearest neighbours (local scaling). The
affinity of two pages is their similarity minus the mean of their two thresholds, and is raised or lowered a little by
their `same_hand`. That probability is too rough below 0.9 to group by alone.

The constants were chosen on the benchmark's development sets.
"""

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from wrlib.dense.adaptation import LEAST_PAGES
from wrlib.dense.pair_features import BLOCK_ROWS, Pairs
from wrlib.dense.same_hand import LIKELY

NEIGHBOURS = 8  # a page's threshold is set from this many nearest pages
# Another page can be by the same hand if its cosine distance is at most this many times that of the page's nearest
# neighbours.
FURTHER = 1.28
MUCH_CLOSER = 1.5  # the nearest page is "much closer" if the next ones are this many times as far away
EXPECTED_STRANGERS = 0.3  # on average, this many pages by other hands may exceed a page's threshold
# The threshold from EXPECTED_STRANGERS is capped at this fraction of the way from the page's median similarity to 1.
ALWAYS_STANDS_OUT = 0.45
# A page's threshold is lowered by this factor times (its unadapted similarity to its nearest page − ONE_HAND).
PLAIN_WEIGHT = 0.3
LIKELY_WEIGHT = 0.2  # an affinity is at least this factor times (`same_hand` − LIKELY)

# The next four are "plain" similarities, taken before the embeddings are adapted to the collection, so they mean the
# same in every collection.
ONE_HAND = 0.65  # typical of two pages by one hand
UNLIKE = 0.5  # two pages by one hand are rarely less similar
CROWDED = 0.67  # if even the fifth to eighth neighbours are this similar, the hand has many pages
NEAR_COPY = 0.95  # a page that is more similar is probably another scan of the same page
# A page's similarities to other hands are taken to follow Student's t distribution.
DEGREES_OF_FREEDOM, NINTH_DECILE = 30, 1.3104


def affinities(pairs: Pairs, same_hand: np.ndarray, weight: float) -> np.ndarray:
    """Return the affinities of all pairs as a symmetric float16 matrix (N, N) with a zero diagonal.

    A pair gains `weight` times the amount by which its `same_hand` exceeds one half. A likely pair's affinity is
    positive whatever the thresholds are.
    """
    is_adapted = len(pairs) >= LEAST_PAGES
    matrix = (pairs.adapted if is_adapted else pairs.plain).clone().fill_diagonal_(-1)
    halves = _thresholds(matrix, pairs.plain, is_adapted) / 2
    for start in range(0, len(matrix), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        chances = torch.from_numpy(same_hand[rows]).float()
        local = matrix[rows].float() - (halves[rows, None] + halves) + weight * (chances - 0.5)
        matrix[rows] = torch.maximum(local, LIKELY_WEIGHT * (chances - LIKELY))
    return matrix.fill_diagonal_(0).numpy()


def _thresholds(matrix: Tensor, unadapted: Tensor, adapted: bool) -> Tensor:
    """Return, for each page, the similarity above which another page seems to be by the same hand."""
    nearest, rows, plain = _neighbours(matrix, unadapted)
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


def _neighbours(matrix: Tensor, unadapted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the similarities, rows and plain similarities of each page's nearest pages, ranking near copies last."""
    # The results are allocated once: thousands of small tensors between large temporary ones would fragment
    # the heap and waste gigabytes.
    shape = len(matrix), min(2 * NEIGHBOURS, len(matrix) - 1)
    nearest, rows, plain = torch.empty(shape), torch.empty(shape, dtype=torch.long), torch.empty(shape)
    for row, similarities in enumerate(matrix):
        nearest[row], rows[row] = similarities.float().topk(shape[1])
        plain[row] = unadapted[row, rows[row]]
    kept = (plain > NEAR_COPY).argsort(dim=1, stable=True)[:, :NEIGHBOURS]
    return nearest.gather(1, kept), rows.gather(1, kept), plain.gather(1, kept)


def _stranger_thresholds(matrix: Tensor) -> Tensor:
    """Return, for each page, the similarity that `EXPECTED_STRANGERS` pages by other hands would reach."""
    cohort = matrix[:, :: max(1, len(matrix) // BLOCK_ROWS)]
    levels = torch.tensor([0.5, 0.9])
    middle, high = torch.cat([rows.float().quantile(levels, 1) for rows in cohort.split(BLOCK_ROWS)], 1)
    margin = (
        -float(stdtrit(DEGREES_OF_FREEDOM, EXPECTED_STRANGERS / len(matrix))) * (high - middle) / NINTH_DECILE
    )
    return middle + torch.minimum(margin, ALWAYS_STANDS_OUT * (1 - middle))
