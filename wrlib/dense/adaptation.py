"""Adapt embeddings to a collection, without labels.

What all pages share, such as their script and scanner, is removed by subtracting their mean. What varies within a
hand, such as the text, its size and the pen, is shrunk by within-class covariance normalisation (WCCN). WCCN is
fitted twice: first on the "parts" of each page (the embeddings of its two halves in three sizes and pens), and then
on "links": pairs of pages that are mutual nearest neighbours, and so mostly by the same hand. No step depends on the
order or the names of the pages.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from wrlib.io.model_files import prefixed, under
from wrlib.retrieval.whitening import Whitening, principal_directions

LEAST_PAGES = 20  # a smaller collection is not adapted
SAMPLE_PAGES = 400  # the first WCCN is fitted on the parts of a sample of this many pages
KEY_VALUES = 64  # the number of leading values of an embedding that `sample_key` hashes
# Only this fraction of the mean is subtracted. If one hand wrote most pages, subtracting the whole mean would remove
# that hand's features.
SUBTRACTED = 0.85
PARTS_RANK, PARTS_RIDGE = 512, 1.0  # the number of directions that the first WCCN shrinks, and its ridge
LINKS_RANK = 1024  # the number of directions that the second WCCN shrinks
# Larger collections skip the second WCCN. A sample of them would rarely hold two pages by one hand.
MOST_LINKED_PAGES = 2000
# Two pages are linked if each is among the other's nearest NEIGHBOURS. A link between two pages that are each other's
# nearest has the weight LINK_WEIGHT. The weight of any other link falls as this power of its similarity, relative to
# that of the nearest neighbour, since a weaker link is more often between two hands.
NEIGHBOURS, LINK_WEIGHT, LINK_POWER = 15, 10, 7
# Models of earlier releases give the weight 1 to all links above this relative similarity, and 0 to the others.
CLOSENESS = 0.65


def sample_key(embedding: np.ndarray) -> bytes:
    """Hash an embedding, rounded as an index stores it. The pages with the lowest keys are the sample."""
    return hashlib.blake2b(embedding[:KEY_VALUES].astype("<f2").tobytes(), digest_size=8).digest()


@dataclass(frozen=True)
class Adaptation:
    """The adaptation to one collection. Call it with embeddings (N, D) to get adapted unit rows (N, D)."""

    by_parts: Whitening  # the mean and the first WCCN
    by_links: Whitening | None  # the second WCCN

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return normalize(self.linear(torch.as_tensor(embeddings).float()), dim=-1).numpy()

    def linear(self, embeddings: Tensor) -> Tensor:
        """Adapt embeddings without normalising them."""
        rows = self.by_parts.rescale(embeddings - self.by_parts.mean)
        return self.by_links.rescale(rows) if self.by_links else rows

    def lengths(self, embeddings: Tensor) -> Tensor:
        """Return the length of each row of `linear(embeddings)`. Without `by_links`, a shortcut halves the work."""
        if self.by_links:
            return self.linear(embeddings).norm(dim=1)
        centred, step = embeddings - self.by_parts.mean, self.by_parts
        shrunk = (centred @ step.directions.T).square() @ (1 - step.scales.square())
        return (centred.norm(dim=1).square() - shrunk).sqrt()

    def probe(self, query: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return v and c such that x · v − c is the dot product of `linear(x)` and the adapted query, for any x.

        With these and the pages' `lengths`, a search gets adapted cosines without an adapted copy of the index.
        """
        vector = torch.from_numpy(self(query))
        vector = self.by_parts.rescale(self.by_links.rescale(vector) if self.by_links else vector)
        return vector, self.by_parts.mean @ vector

    def tensors(self) -> dict[str, Tensor]:
        steps = {name: step for name, step in vars(self).items() if step}
        return {k: v for name, step in steps.items() for k, v in prefixed(name, step.tensors()).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Adaptation":
        parts, links = under("by_parts", tensors), under("by_links", tensors)
        return cls(Whitening.from_tensors(parts), Whitening.from_tensors(links) if links else None)


def pages_used(keys: Iterable[bytes]) -> list[bytes]:
    """Return the distinct keys of the pages on which the adaptation depends, starting with those of the sample."""
    ordered = sorted(set(keys))
    return ordered if len(ordered) <= MOST_LINKED_PAGES else ordered[:SAMPLE_PAGES]


def fit_adaptation(
    keys: Iterable[bytes],
    embedding_of: Callable[[bytes], np.ndarray],
    parts_of: Callable[[bytes], np.ndarray | None],
    graded_links: bool = True,
) -> Adaptation | None:
    """Fit the adaptation to the pages with these `sample_key`s, or return None if there are too few pages.

    Given a key, `embedding_of` returns that page's embedding, and `parts_of` returns its parts (sizes, 2, D), or
    None if the page cannot be read.
    """
    every = set(keys)
    used = pages_used(every)
    known = [own for own in map(parts_of, used[:SAMPLE_PAGES]) if own is not None]
    if len(known) < LEAST_PAGES:
        return None
    embeddings = _as_stored(map(embedding_of, used))
    by_parts = fit_parts(_as_stored(known), embeddings)
    by_links = _fit_links(by_parts.apply(embeddings), graded_links) if len(used) == len(every) else None
    return Adaptation(by_parts, by_links)


def fit_parts(parts: Tensor, embeddings: Tensor) -> Whitening:
    """Fit the first step: the mean of `embeddings`, and WCCN on the `parts` (pages, sizes, 2, D) of a sample."""
    rows = parts.flatten(1, 2)
    # A page's n parts differ from their mean in n - 1 orthonormal ways. Taking only those, and in single precision,
    # gives the same WCCN as `fit_within_writer_whitening` in a third of the time.
    contrasts = torch.linalg.eigh(torch.eye(rows.shape[1]) - 1 / rows.shape[1]).eigenvectors[:, 1:]
    spread = (contrasts.T @ rows).flatten(0, 1)
    squares, vectors = torch.linalg.eigh(spread @ spread.T)
    count = min(PARTS_RANK, int((squares > 1e-5 * squares[-1]).sum()))
    squares, vectors = squares.flip(0)[:count], vectors.T.flip(0)[:count]
    floor = PARTS_RIDGE * spread.square().sum() / rows.shape[2]
    directions, scales = vectors @ spread / squares.sqrt()[:, None], (floor / (floor + squares)).sqrt()
    return Whitening(SUBTRACTED * embeddings.mean(0), directions, scales, keeps_rest=True)


def _as_stored(arrays: Iterable[np.ndarray]) -> Tensor:
    """Stack arrays and round them as an index does, so that `evaluate` and `index` fit the same adaptation."""
    return torch.from_numpy(np.stack(list(arrays))).half().float()


def _fit_links(rows: Tensor, graded: bool) -> Whitening | None:
    """Fit WCCN on the weighted differences between linked pages, or return None if there are no links."""
    similarities = (rows @ rows.T).fill_diagonal_(-1)
    nearest = similarities.topk(NEIGHBOURS).values
    is_near, best = similarities >= nearest[:, -1:], nearest[:, :1].clamp(min=1e-6)
    closeness = similarities.clamp(min=0) / torch.maximum(best, best.T)
    weights = LINK_WEIGHT * closeness**LINK_POWER if graded else (closeness >= CLOSENESS).float()
    links = (is_near & is_near.T) * weights
    if not links.any():
        return None
    # The scatter of all linked differences is rowsᵀ L rows, with L the graph's Laplacian.
    values, vectors = torch.linalg.eigh(links.sum(1).diag() - links)
    spread = (vectors * (values.clamp(min=0) / 2).sqrt()).T @ rows
    directions, variances = principal_directions(spread, LINKS_RANK)
    scales = (1 + variances * len(spread)).rsqrt()
    shrunk = scales < 0.999
    return Whitening(torch.zeros(rows.shape[1]), directions[shrunk], scales[shrunk], keeps_rest=True)
