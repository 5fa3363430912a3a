"""For every two pages, how far their similarity exceeds what it takes to be one hand.

No one threshold serves both an archive of many small hands and a book by a few large ones, so each page sets
its own from its neighbours (local scaling). The constants were chosen on the benchmark's sets.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from wrlib.dense.adaptation import DEGREES_OF_FREEDOM, NINTH_DECILE

MOST_PAGES = 25_000  # two matrices of all pairs then take 2.5 GB
BLOCK_ROWS = 1024
NEIGHBOURS = 8
FURTHER = 1.28  # one hand reaches this many times as far as a page's neighbours lie, in cosine distance
MUCH_CLOSER = 1.7  # in the same measure
EXPECTED_STRANGERS = 0.3  # a page's hand must stand out from the collection so far,
ALWAYS_STANDS_OUT = 0.45  # or have come this share of the way from the median similarity to 1
PLAIN_WEIGHT = 0.3  # of how much its nearest page is more alike than `ONE_HAND`
# Similarities before adaptation, which mean the same in every collection:
ONE_HAND = 0.65  # is usual between two pages of one hand
CROWDED = 0.67  # to the fifth to eighth neighbour: the hand has many pages
UNLIKE = 0.5  # is rare between two pages of one hand
NEAR_COPY = 0.95


def check_size(pages: int, job: str) -> None:
    if pages > MOST_PAGES:
        raise ValueError(
            f"{job} takes at most {MOST_PAGES:,} pages, not {pages:,}: index a subfolder on its own"
        )


def affinities(embeddings: Tensor, adapt: Callable[[Tensor], Tensor] | None) -> np.ndarray:
    """Plain unit rows (N, D) -> float16 (N, N), symmetric, above 0 for one hand. Its diagonal is 0."""
    matrix = similarities(embeddings, adapt)
    if len(matrix) > 1:
        halves = _thresholds(matrix, embeddings, adapted=adapt is not None) / 2
        for rows, own in zip(matrix.split(BLOCK_ROWS), halves.split(BLOCK_ROWS), strict=True):
            rows[:] = rows.float() - (own[:, None] + halves)
    return matrix.fill_diagonal_(0).numpy()


def similarities(embeddings: Tensor, adapt: Callable[[Tensor], Tensor] | None) -> Tensor:
    """The cosines of all pairs in half precision, with -1 on the diagonal."""
    blocks = [adapt(rows.float()).half() if adapt else rows for rows in embeddings.split(BLOCK_ROWS)]
    places = [slice(start, start + BLOCK_ROWS) for start in range(0, len(embeddings), BLOCK_ROWS)]
    matrix = torch.empty(len(embeddings), len(embeddings), dtype=torch.float16)
    for one, rows in enumerate(map(Tensor.float, blocks)):
        for other in range(one + 1):
            products = rows @ blocks[other].float().T
            products = (products + products.T) / 2 if one == other else products  # rounded alike both ways
            matrix[places[one], places[other]], matrix[places[other], places[one]] = products, products.T
    return matrix.fill_diagonal_(-1)


def _thresholds(matrix: Tensor, embeddings: Tensor, adapted: bool) -> Tensor:
    nearest, rows, plain = _neighbours(matrix, embeddings)
    # A hand of a few pages: nearly as close as the nearest, and too close to be a stranger.
    bar = _strangers_reach(matrix) if adapted else torch.tensor(ONE_HAND - 0.03)
    small = torch.maximum(bar, 1 - FURTHER * (1 - nearest[:, 0])) - PLAIN_WEIGHT * (plain[:, 0] - ONE_HAND)
    if len(matrix) <= NEIGHBOURS:
        return small
    # A hand of many pages cannot stand out, since it is much of the collection. Its odd pages go by their
    # neighbours, unless they have much closer ones of their own.
    outer = plain[:, NEIGHBOURS // 2 :].mean(1)
    follows = (outer > UNLIKE) & (1 - outer < MUCH_CLOSER * (1 - plain[:, 0]))
    crowded = (outer[rows].quantile(0.5, 1) > CROWDED) & (follows | (outer > CROWDED))
    return torch.where(crowded, 1 - FURTHER * (1 - nearest.mean(1)), small)


def _neighbours(matrix: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each page's similarity to its nearest pages, their rows, and its plain similarity to them. Copies come last."""
    # Filled in place: thousands of small results between large temporaries would fragment the heap by gigabytes.
    shape = len(matrix), min(2 * NEIGHBOURS, len(matrix) - 1)
    nearest, rows, plain = torch.empty(shape), torch.empty(shape, dtype=torch.long), torch.empty(shape)
    for row, similarities in enumerate(matrix):
        nearest[row], rows[row] = similarities.float().topk(shape[1])
        plain[row] = embeddings[rows[row]].float() @ embeddings[row].float()
    kept = (plain > NEAR_COPY).argsort(dim=1, stable=True)[:, :NEIGHBOURS]
    return nearest.gather(1, kept), rows.gather(1, kept), plain.gather(1, kept)


def _strangers_reach(matrix: Tensor) -> Tensor:
    """For each page, the similarity that only `EXPECTED_STRANGERS` reach, by the S-norm of `impostors`."""
    cohort = matrix[:, :: max(1, len(matrix) // BLOCK_ROWS)]
    levels = torch.tensor([0.5, 0.9])
    middle, high = torch.cat([rows.float().quantile(levels, 1) for rows in cohort.split(BLOCK_ROWS)], 1)
    deviations = -float(stdtrit(DEGREES_OF_FREEDOM, EXPECTED_STRANGERS / len(matrix)))
    return middle + torch.minimum(
        deviations * (high - middle) / NINTH_DECILE, ALWAYS_STANDS_OUT * (1 - middle)
    )
