"""Unsupervised adaptation to a collection: WCCN, first between the parts of a page, then between close pages.

What all pages share, such as their script and scanner, is subtracted. What varies within a hand, such as the
text and the size, is shrunk. No step depends on the pages' order or names.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from wrlib.dense.strangers import (  # noqa: F401 TRANSITION
    DEGREES_OF_FREEDOM,
    LEAST_COHORT,
    NINTH_DECILE,
    TOO_ALIKE,
    TOO_SMALL,
    Cohort,
    fit_cohort,
)
from wrlib.io.model_files import prefixed, under
from wrlib.retrieval.whitening import Whitening, fit_within_writer_whitening, principal_directions

LEAST_PAGES = 20  # fewer are left as they are
SAMPLE_PAGES = 400  # whose parts are used
KEY_VALUES = 64  # of an embedding, which make its key
PARTS_RANK, PARTS_RIDGE = 512, 1.0
# Close pages are sought among all, or not at all: within a sample, a page's nearest would be another hand.
MOST_LINKED_PAGES = 2000
# Two pages are linked if each is among the other's nearest, and this share as close as the other's very nearest.
NEIGHBOURS, CLOSENESS = 15, 0.65
LINKS_RANK = 1024
SUBTRACTED = 0.85  # of the mean: all of it would also remove a hand that wrote most of the pages


def sample_key(embedding: np.ndarray) -> bytes:
    """A hash of an embedding as an index stores it. The sample is the pages with the lowest keys."""
    return hashlib.blake2b(embedding[:KEY_VALUES].astype("<f2").tobytes(), digest_size=8).digest()


@dataclass(frozen=True)
class Adaptation:
    """Called with embeddings (N, D), it gives adapted unit rows (N, D)."""

    by_parts: Whitening
    by_links: Whitening | None
    cohort: Cohort

    def __call__(self, embeddings: np.ndarray) -> np.ndarray:
        return normalize(self.linear(torch.as_tensor(embeddings).float()), dim=-1).numpy()

    def linear(self, embeddings: Tensor) -> Tensor:
        """The same before normalisation."""
        rows = self.by_parts.rescale(embeddings - self.by_parts.mean)
        return self.by_links.rescale(rows) if self.by_links else rows

    def lengths(self, embeddings: Tensor) -> Tensor:
        """Those of `linear`, at half its cost where there are no links."""
        if self.by_links:
            return self.linear(embeddings).norm(dim=1)
        centred, step = embeddings - self.by_parts.mean, self.by_parts
        shrunk = (centred @ step.directions.T).square() @ (1 - step.scales.square())
        return (centred.norm(dim=1).square() - shrunk).sqrt()

    def probe(self, query: np.ndarray) -> tuple[Tensor, Tensor]:
        """A vector v and a number c such that x · v − c is `linear(x)` times the adapted query, for any x.

        A search thus needs only the length of each page's `linear`, and no adapted copy of the index.
        """
        vector = torch.from_numpy(self(query))
        vector = self.by_parts.rescale(self.by_links.rescale(vector) if self.by_links else vector)
        return vector, self.by_parts.mean @ vector

    def expected_strangers(self, queries: np.ndarray, matches: np.ndarray, pages: int) -> np.ndarray:
        """(queries, matches): how many of `pages` by other hands would come as close; NaN if there is a `caveat`."""
        # Without the links, which draw any two close pages together and would confirm themselves.
        return pages * self.cohort.chances(self.by_parts(queries), self.by_parts(matches))

    def tensors(self) -> dict[str, Tensor]:
        steps = {name: step for name, step in vars(self).items() if step}
        return {k: v for name, step in steps.items() for k, v in prefixed(name, step.tensors()).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Adaptation":
        parts, links, cohort = (under(name, tensors) for name in ("by_parts", "by_links", "cohort"))
        by_links = Whitening.from_tensors(links) if links else None
        return cls(Whitening.from_tensors(parts), by_links, Cohort.from_tensors(cohort))


def pages_used(keys: Iterable[bytes]) -> list[bytes]:
    """The keys of the pages on which the adaptation depends, the sample first. Exact copies count once."""
    ordered = sorted(set(keys))
    return ordered if len(ordered) <= MOST_LINKED_PAGES else ordered[:SAMPLE_PAGES]


def fit_adaptation(
    keys: Iterable[bytes],
    embedding_of: Callable[[bytes], np.ndarray],
    parts_of: Callable[[bytes], np.ndarray | None],
) -> Adaptation | None:
    """`keys` has the `sample_key` of every page. `parts_of` gives (sizes, 2, D), or None if they cannot be had."""
    every = set(keys)
    used = pages_used(every)
    known = [own for own in map(parts_of, used[:SAMPLE_PAGES]) if own is not None]
    if len(known) < LEAST_PAGES:
        return None
    parts = _as_stored(known)
    owners = np.arange(len(parts)).repeat(parts[0, ..., 0].numel())
    within = fit_within_writer_whitening(parts.flatten(0, 2), owners, PARTS_RANK, PARTS_RIDGE)
    embeddings = _as_stored(map(embedding_of, used))
    by_parts = Whitening(SUBTRACTED * embeddings.mean(0), within.directions, within.scales, keeps_rest=True)
    adapted = by_parts.apply(embeddings)
    by_links = _fit_links(adapted) if len(used) == len(every) else None
    return Adaptation(by_parts, by_links, fit_cohort(adapted[:SAMPLE_PAGES], parts))


def _as_stored(arrays: Iterable[np.ndarray]) -> Tensor:
    """Rounded as in an index, so that `evaluate` fits what `index` does."""
    return torch.from_numpy(np.stack(list(arrays))).half().float()


def _fit_links(rows: Tensor) -> Whitening | None:
    """WCCN on the differences between mutual nearest neighbours, which are mostly by one hand."""
    similarities = (rows @ rows.T).fill_diagonal_(-1)
    nearest = similarities.topk(NEIGHBOURS).values
    is_near = similarities >= torch.maximum(nearest[:, -1], CLOSENESS * nearest[:, 0])[:, None]
    links = (is_near & is_near.T).float()
    if not links.any():
        return None
    # The scatter of all linked differences is rowsᵀ L rows, with L the graph's Laplacian.
    values, vectors = torch.linalg.eigh(links.sum(1).diag() - links)
    spread = (vectors * (values.clamp(min=0) / 2).sqrt()).T @ rows
    directions, variances = principal_directions(spread, LINKS_RANK)
    scales = (1 + variances * len(spread)).rsqrt()
    shrunk = scales < 0.999
    return Whitening(torch.zeros(rows.shape[1]), directions[shrunk], scales[shrunk], keeps_rest=True)
