"""Estimate the chance that a "stranger" (a page by another hand) is as similar to a query as a given match is.

A `Cohort`, a sample of the collection's own pages, estimates this chance. It uses symmetric score normalisation
(S-norm, as in speaker verification) with quantiles in place of the mean and variance, so that a few pages by the
query's own hand do no harm. Without a collection, `Strangers` looks the chance up in a table that was measured in
training.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

LEAST_COHORT = 30  # a cohort with fewer pages gives no estimate
# Normalised scores of strangers are taken to follow Student's t distribution, with these degrees of freedom.
# NINTH_DECILE is that distribution's 90% quantile.
DEGREES_OF_FREEDOM, NINTH_DECILE = 30, 1.3104
# A cohort is taken to be by one hand if its `likeness` is too high and its `standing_out` also too low.
MOST_LIKENESS, LEAST_STANDING_OUT = 0.79, 0.6
OWN_HAND = 12  # standard deviations above the median: a cohort page this close is taken for the same hand
TOO_SMALL = (
    f"the index has fewer than {LEAST_COHORT} different pages, too few to say how close other hands come"
)
TOO_ALIKE = "the index seems to be mostly by one hand or a few, so it cannot say how close other hands come"

# The shares of strangers for which `Strangers` tabulates the similarity.
CHANCES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002])
TAIL = 6  # the table is extrapolated with the slope of this many last entries


def stranger_margin(median: Tensor, ninth_decile: Tensor, chance: float) -> Tensor:
    """Return how far a similarity must exceed a page's median for a stranger to reach it with this `chance`.

    `median` and `ninth_decile` are those of the page's similarities to a cohort. This inverts the S-norm.
    """
    from scipy.special import stdtrit

    return -float(stdtrit(DEGREES_OF_FREEDOM, chance)) * (ninth_decile - median) / NINTH_DECILE


@dataclass(frozen=True)
class Cohort:
    """A sample of a collection, most of whose pages are assumed to be by other hands than any given query."""

    rows: np.ndarray  # (pages, D): their unit embeddings
    likeness: float  # near 1 if most pages are by one hand: see `fit_cohort`

    @cached_property
    def caveat(self) -> str:
        """The reason why this cohort can give no estimate, or "" if it can.

        A high likeness alone is no reason, since many hands of one script are alike too. In that case, unlike
        in a collection by one hand, most pages have a match that stands out.
        """
        if len(self.rows) < LEAST_COHORT:
            return TOO_SMALL
        return TOO_ALIKE if self.likeness > MOST_LIKENESS and self.standing_out < LEAST_STANDING_OUT else ""

    @property
    def standing_out(self) -> float:
        """The share of pages whose nearest neighbour is a confident match (under 0.1 expected strangers)."""
        chances = self.chances(self.rows, self.rows)
        np.fill_diagonal(chances, 1)
        return float(np.mean(len(chances) * chances.min(1) < 0.1))

    def chances(self, queries: np.ndarray, matches: np.ndarray) -> np.ndarray:
        """Return the chance (Q, N) that a stranger is as close as each match. Both arguments are unit rows."""
        from scipy.special import stdtr

        similarities = queries @ matches.T
        scores = self._standardised(similarities, queries) + self._standardised(similarities.T, matches).T
        return stdtr(DEGREES_OF_FREEDOM, -scores / 2)

    def _standardised(self, similarities: np.ndarray, pages: np.ndarray) -> np.ndarray:
        """Standardise each row by the median and the ninth decile of its page's similarities to the cohort."""
        to_cohort = pages @ self.rows.T
        to_cohort[to_cohort > 0.999] = np.nan  # the page itself
        low, middle = np.nanquantile(to_cohort, [0.1, 0.5], axis=1, keepdims=True)
        # Leave out pages that seem to be by this page's own hand. If they made up over a tenth of the cohort, they
        # would determine the ninth decile.
        to_cohort[to_cohort > middle + OWN_HAND * (middle - low) / NINTH_DECILE] = np.nan
        middle, high = np.nanquantile(to_cohort, [0.5, 0.9], axis=1, keepdims=True)
        return NINTH_DECILE * (similarities - middle) / (high - middle).clip(min=1e-6)

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": torch.from_numpy(self.rows).half(), "likeness": torch.tensor(self.likeness)}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Cohort":
        return cls(tensors["rows"].float().numpy(), float(tensors["likeness"]))


def fit_cohort(rows: Tensor, parts: Tensor) -> Cohort:
    """Make a cohort of adapted embeddings `rows`. `parts` (pages, sizes, 2, D) are not adapted.

    The cohort's `likeness` is the similarity between halves of different pages (its upper quartile), divided by the
    similarity between the two halves of the same page (its median). It is near 1 if half of the pages are by one
    hand.
    """
    first, second = parts.mean(1).unbind(1)
    similarities = normalize(first) @ normalize(second).T
    across = similarities[~torch.eye(len(parts), dtype=torch.bool)].quantile(0.75)
    return Cohort(rows.numpy(), float(across / similarities.diagonal().median().clamp(min=1e-6)))


@dataclass(frozen=True)
class Strangers:
    """A table of the similarities between different held-out writers, for several amounts of writing."""

    ink: np.ndarray  # (amounts,): the number of ink pixels in a sample, in rising order
    similarities: np.ndarray  # (amounts, len(CHANCES)): the similarity that each share of strangers reaches

    def chance(self, similarity: float, ink_pixels: float) -> float:
        """Return the share of strangers that reach `similarity`. Beyond the table it falls exponentially."""
        size = np.log(max(ink_pixels, 1))
        levels = np.array([np.interp(size, np.log(self.ink), column) for column in self.similarities.T])
        logs = np.log(CHANCES)
        slope = (logs[-1] - logs[-TAIL]) / max(levels[-1] - levels[-TAIL], 1e-6)
        return float(np.exp(np.interp(similarity, levels, logs) + slope * max(similarity - levels[-1], 0)))

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.as_tensor(value) for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Strangers":
        return cls(tensors["ink"].cpu().numpy(), tensors["similarities"].cpu().numpy())


def tabulate_strangers(samples: Sequence[tuple[float, np.ndarray]]) -> Strangers:
    """Build the table from pairs of an amount of ink, in pixels, and the similarities of strangers at that amount."""
    ordered = sorted(samples, key=lambda sample: sample[0])
    levels = [np.quantile(similarities, 1 - CHANCES) for _, similarities in ordered]
    return Strangers(np.array([ink for ink, _ in ordered], float), np.array(levels))
