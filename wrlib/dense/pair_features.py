"""Describe pairs of pages by the numbers from which `same_hand.py` estimates whether one hand wrote both.

A similarity means little by itself: two Arabic strangers are more alike than two letters by one Englishman. So it is
set against two things. One is each page's *reliability*, the similarity that it would have with another sample of the
same writing, which its two halves tell. The other is each page's nearest neighbours: whether the pair stands out from
them, and whether it shares them. No feature looks beyond `NEIGHBOURS` pages, so a pair is described alike in a
collection of hundreds and in one of millions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from wrlib.dense.adaptation import fit_parts, sample_key
from wrlib.retrieval.whitening import Whitening

BANDS = [0, 1, 3, 7, 15, 31, 63, 127]  # neighbours are averaged in bands: the 1st, the 2nd and 3rd, and so on
NEIGHBOURS = BANDS[-1]
# Two pages are linked if each is among the other's LINKS nearest. A link's weight falls by a factor of e for each
# LINK_WIDTH by which it is less similar than the best match of either page.
LINKS, LINK_WIDTH = 10, 0.1
# Of the mean of n pages, the share n / (n + MEAN_PAGES) is subtracted. The mean of a few pages is mostly their hands.
MEAN_PAGES = 10
TYPICAL_RELIABILITY = 0.75  # assumed for a page whose halves are not known
# Pages with little or poor writing resemble each other whoever wrote them, so no more allowance is made for them.
LEAST_RELIABILITY = 0.65
# A pair can be likely only if its corrected similarity reaches ALIKE, or that of its 16th to 31st neighbours reaches
# KINDRED. The log odds that it can reach change by STEEPNESS for each unit of similarity.
ALIKE, KINDRED, STEEPNESS = 0.88, 0.5, 20
LEAST_HEADROOM = -1.8  # Any pair can still reach 0.6, and so be possible.
RIDGE = 0.1  # of the regression that estimates a reliability from an embedding
LOG_COUNT = -2  # the feature that is the logarithm of the number of pages, counted up to NEIGHBOURS + 1
BLOCK_ROWS = 512  # rows of a matrix of all pairs that are held in single precision at a time


def reliabilities_of(parts: Tensor) -> Tensor:
    """Return the reliability of each page, from its parts (pages, sizes, 2, D), by the Spearman–Brown formula."""
    first, second = normalize(parts.float().sum(1), dim=-1).unbind(1)
    halves = (first * second).sum(1).clamp(min=0)
    return 2 * halves / (1 + halves)


@dataclass(frozen=True)
class Background:
    """What a sample of a collection tells about all its pages: how a hand varies, and how reliable a page is."""

    whitening: Whitening | None  # None if no page's parts are known
    measured: dict[bytes, float]  # the reliabilities of the sample, by `sample_key`
    slope: Tensor | None = None  # any other page's reliability is taken to be embedding · slope + level
    level: float = TYPICAL_RELIABILITY

    def reliabilities(self, embeddings: Tensor) -> Tensor:
        def reliability(embedding: Tensor) -> float:
            estimate = self.level + (0 if self.slope is None else float(embedding.float() @ self.slope))
            return self.measured.get(sample_key(embedding.numpy()), estimate)

        return torch.tensor([reliability(embedding) for embedding in embeddings])

    def pairs(self, embeddings: Tensor) -> "Pairs":
        return Pairs(embeddings, self.reliabilities(embeddings), self.whitening)


def fit_background(sample: Mapping[bytes, np.ndarray], by_parts: Whitening | None = None) -> Background:
    """Fit a background to the parts (sizes, 2, D) of a sample of pages, which are given by their `sample_key`.

    `by_parts` is the first step of the collection's adaptation. It is fitted here if the collection has none.
    """
    if not sample:
        return Background(None, {})
    parts = torch.from_numpy(np.stack(list(sample.values()))).float()
    rows, values = normalize(parts.sum((1, 2))), reliabilities_of(parts)
    whitening = by_parts or fit_parts(parts, rows)
    whitening = replace(whitening, mean=whitening.mean * len(rows) / (len(rows) + MEAN_PAGES))
    slope = rows.T @ torch.linalg.solve(rows @ rows.T + RIDGE * torch.eye(len(rows)), values - values.mean())
    return Background(whitening, dict(zip(sample, values.tolist(), strict=True)), slope, float(values.mean()))


class Pairs:
    """All pairs of two or more pages. It holds two matrices of their similarities, in half precision."""

    def __init__(self, embeddings: Tensor, reliabilities: Tensor, whitening: Whitening | None) -> None:
        self.plain, self.adapted = _similarities(embeddings, whitening)
        self.scales = reliabilities.clamp(LEAST_RELIABILITY, 1).rsqrt()
        self.full_scales = reliabilities.clamp(0.1, 1).rsqrt()
        near, rows = _nearest(self.adapted)
        corrected = self.plain.gather(1, rows) * self.scales[:, None] * self.scales[rows]
        self.best = near[:, 0]

        own = torch.arange(len(rows))[:, None]
        linked = torch.cat([own, rows[:, :LINKS]], 1)
        gaps = torch.maximum(self.best[:, None], self.best[rows[:, :LINKS]]) - near[:, :LINKS]
        is_mutual = near[:, :LINKS] >= near[:, :LINKS][rows[:, :LINKS], -1]
        weights = torch.cat([torch.ones(len(rows), 1), is_mutual * (-gaps / LINK_WIDTH).exp()], 1)
        places = torch.stack([own.expand_as(linked).flatten(), linked.flatten()])
        self.links = torch.sparse_coo_tensor(
            places, weights.flatten(), self.plain.shape, check_invariants=False
        ).coalesce()
        self.linked, self.weights = linked, weights
        among = self.adapted[linked[:, :, None], linked[:, None]].float()
        self.expanded_norms = torch.einsum("pa,pab,pb->p", weights, among, weights).clamp(min=1e-6).sqrt()

        bands = torch.cat([_band_means(near), _band_means(corrected)], 1)
        self.surroundings = _band_means(corrected)[:, BANDS.index(15)]
        # Whether the pages around have matches that stand out tells many small hands from a few large ones.
        first_and_eighth = bands.view(len(rows), 2, -1)[:, :, [0, 3]].flatten(1)
        count = torch.full((len(rows), 1), rows.shape[1] + 1.0)
        degree = weights.sum(1, keepdim=True).log()
        self.profiles = torch.cat([bands, first_and_eighth[rows].mean(1), degree, count.log(), 1 / count], 1)

    def __len__(self) -> int:
        return len(self.plain)

    def headroom(self, rows: slice) -> Tensor:
        """Return by how much the log odds of these pages' pairs (rows, pages) may exceed those of *likely*.

        A few pages in a script of their own stand out from a collection just as one hand would. If a pair has no
        kindred pages around it, standing out says nothing, and it must be nearly as alike as one page is with itself.
        """
        corrected = self.plain[rows].float() * self.full_scales[rows, None] * self.full_scales
        surroundings = (self.surroundings[rows, None] + self.surroundings) / 2
        return (STEEPNESS * torch.maximum(corrected - ALIKE, surroundings - KINDRED)).clamp(
            min=LEAST_HEADROOM
        )

    def features(self, rows: slice) -> Tensor:
        """Describe the pairs of these pages with every page, as (rows, pages, features). They are symmetric."""
        plain, linked, weights = self.plain[rows].float(), self.linked[rows], self.weights[rows]
        # Each page is replaced by the weighted sum of itself and its links, as in query expansion.
        expanded = torch.einsum("pa,paq->pq", weights, self.adapted[linked].float())
        shared = torch.zeros_like(plain).scatter_(1, linked, weights)
        norms = self.weights.norm(dim=1)
        of_pair = [
            plain,
            plain * self.scales[rows, None] * self.scales,  # corrected for attenuation
            self.adapted[rows].float(),
            (self.links @ expanded.T).T / (self.expanded_norms[rows, None] * self.expanded_norms),
            (self.links @ shared.T).T / (norms[rows, None] * norms),
            (self.best[rows, None] - self.best).abs(),
        ]
        return torch.cat([torch.stack(of_pair, 2), (self.profiles[rows, None] + self.profiles) / 2], 2)


def _similarities(embeddings: Tensor, whitening: Whitening | None) -> tuple[Tensor, Tensor]:
    """Return the cosines of all pairs, before and after `whitening`.

    The whitening changes only a few directions, so the second matrix is the first less a product of low rank.
    """
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(embeddings), BLOCK_ROWS)]
    plain, adapted = torch.empty(2, len(embeddings), len(embeddings), dtype=torch.float16)
    if not whitening:
        size = embeddings.shape[1]
        whitening = Whitening(torch.zeros(size), torch.zeros(0, size), torch.zeros(0), keeps_rest=True)
    mean, directions, shares = whitening.mean, whitening.directions, (1 - whitening.scales.square()).sqrt()
    along_mean, lengths = torch.empty(2, len(embeddings))
    removed = torch.empty(len(embeddings), len(directions))
    for one, block in enumerate(blocks):
        rows = embeddings[block].float()
        along_mean[block] = rows @ mean - mean @ mean / 2
        removed[block] = (rows - mean) @ directions.T * shares
        lengths[block] = (
            ((rows - mean).square().sum(1) - removed[block].square().sum(1)).clamp(min=1e-6).sqrt()
        )
        for other in blocks[: one + 1]:
            products = rows @ embeddings[other].float().T
            whitened = (
                products - along_mean[block, None] - along_mean[other] - removed[block] @ removed[other].T
            )
            for matrix, values in (
                (plain, products),
                (adapted, whitened / lengths[block, None] / lengths[other]),
            ):
                matrix[block, other], matrix[other, block] = values, values.T
    return plain, adapted


def _nearest(similarities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the similarities and the rows of each page's `NEIGHBOURS` nearest other pages, or of all of them."""
    shape = len(similarities), min(NEIGHBOURS, len(similarities) - 1)
    near, rows = torch.empty(shape), torch.empty(shape, dtype=torch.long)
    for start in range(0, len(similarities), BLOCK_ROWS):
        block = similarities[start : start + BLOCK_ROWS].float()
        block.diagonal(start).fill_(-torch.inf)
        near[start : start + BLOCK_ROWS], rows[start : start + BLOCK_ROWS] = block.topk(shape[1])
    return near, rows


def _band_means(values: Tensor) -> Tensor:
    """Average the values of each page's neighbours in `BANDS`. In a small collection, the last one is repeated."""
    padded = values[:, torch.arange(NEIGHBOURS).clamp(max=values.shape[1] - 1)]
    return torch.stack([padded[:, start:end].mean(1) for start, end in pairwise(BANDS)], 1)
