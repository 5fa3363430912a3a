"""How often another hand comes as close as a match, estimated from the collection itself.

This is symmetric score normalisation (S-norm, as in speaker verification), with quantiles in place of moments,
so that a few pages by the same hand in the cohort do no harm.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

LEAST_COHORT = 30  # pages
DEGREES_OF_FREEDOM, NINTH_DECILE = 30, 1.3104  # of the t distribution whose tail gives the chance
MOST_LIKENESS, LEAST_STANDING_OUT = 0.79, 0.6  # see `Cohort.caveat`
OWN_HAND = 12  # standard deviations, judged by the lower half: a page of the cohort this close is no impostor
TOO_SMALL = (
    f"the index has fewer than {LEAST_COHORT} different pages, too few to say how close other hands come"
)
TOO_ALIKE = "the index seems to be mostly by one hand or a few, so it cannot say how close other hands come"


@dataclass(frozen=True)
class Cohort:
    rows: np.ndarray  # (pages, D): unit embeddings of a sample of the collection, most by other hands
    likeness: float  # see `fit_cohort`

    @cached_property
    def caveat(self) -> str:
        """Why there is no estimate, or "" if there is one.

        Pages can also be alike because they share a script. But then each has a few matches that stand out.
        """
        if len(self.rows) < LEAST_COHORT:
            return TOO_SMALL
        return TOO_ALIKE if self.likeness > MOST_LIKENESS and self.standing_out < LEAST_STANDING_OUT else ""

    @property
    def standing_out(self) -> float:
        """The share of the cohort's pages whose best match one stranger would reach in under ten searches."""
        chances = self._tail(self.rows, self.rows)
        np.fill_diagonal(chances, 1)
        return float(np.mean(len(chances) * chances.min(1) < 0.1))

    def chances(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Unit rows (Q, D) and (N, D) -> the chance (Q, N) that a page by another hand is as close, or NaN."""
        return np.full((len(queries), len(matches)), np.nan) if self.caveat else self._tail(queries, matches)

    def _tail(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        from scipy.special import stdtr

        similarities = queries @ matches.T
        scores = self._standardised(similarities, queries) + self._standardised(similarities.T, matches).T
        return stdtr(DEGREES_OF_FREEDOM, -scores / 2)

    def _standardised(self, similarities: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """Each row, by the median and the ninth decile of its page's similarities to the cohort."""
        to_cohort = pages @ self.rows.T
        to_cohort[to_cohort > 0.999] = np.nan  # the page itself
        low, middle = np.nanquantile(to_cohort, [0.1, 0.5], axis=1, keepdims=True)
        # A hand with over a tenth of the pages would otherwise be its own ninth decile.
        to_cohort[to_cohort > middle + OWN_HAND * (middle - low) / NINTH_DECILE] = np.nan
        middle, high = np.nanquantile(to_cohort, [0.5, 0.9], axis=1, keepdims=True)
        return NINTH_DECILE * (similarities - middle) / (high - middle).clip(min=1e-6)

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": torch.from_numpy(self.rows).half(), "likeness": torch.tensor(self.likeness)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Cohort":
        return cls(tensors["rows"].float().numpy(), float(tensors["likeness"]))


def fit_cohort(rows: Tensor, parts: Tensor) -> Cohort:
    """`rows` are adapted, and `parts` (pages, sizes, 2, D) are not.

    The two halves of a page show how alike one hand is to itself. The likeness is the upper quartile of the
    similarity between halves of different pages, as a share of that: near 1 if half the pages are by one hand.
    """
    first, second = parts.mean(1).unbind(1)
    similarities = torch.nn.functional.normalize(first) @ torch.nn.functional.normalize(second).T
    across = similarities[~torch.eye(len(parts), dtype=torch.bool)].quantile(0.75)
    return Cohort(rows.numpy(), float(across / similarities.diagonal().median().clamp(min=1e-6)))
