"""Confidence intervals of scores, and the one t-test by which wrlib compares methods.

The pages of one writer are not independent, so the unit of sampling is the writer. Scores therefore come as
`sums`, each writer's total over their queries, with `queries`, the number of queries of each writer. The mean
score is Σ sums / Σ queries.

A *cell* holds the runs that differ only in their seed, as an array of sums (seeds, writers). The cells of a
comparison have the same writers, which are paired. Their seeds are not paired. A score without writers, such as an
accuracy, has a single column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

LEVEL = 0.05  # the significance level of the t-test, whose intervals therefore cover 95%
RESAMPLES = 4000  # the number of bootstrap samples


def writer_interval(sums: np.ndarray, queries: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile bootstrap interval of one run's mean score, from resampling its writers."""
    rng, batch = np.random.default_rng(0), RESAMPLES // 20
    picks = (rng.integers(len(sums), size=(batch, len(sums))) for _ in range(20))
    means = np.concatenate([sums[pick].sum(axis=1) / queries[pick].sum(axis=1) for pick in picks])
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    """The result of the t-test: a difference of scores, as a fraction, with its 95% interval."""

    mean: float
    low: float
    high: float
    seeds: int  # the smallest number of seeds among the cells
    error: float = math.nan  # the standard error
    freedom: float = math.nan  # the degrees of freedom of the t distribution
    writers_only: bool = False  # whether the noise of seeds is unknown, and so left out of the interval
    unsteady: bool = False  # whether some cell varies far more between seeds than the interval assumes

    @property
    def may_be_chance(self) -> bool:
        """Whether the interval includes zero."""
        return self.low <= 0 <= self.high

    def among(self, tests: int) -> "Difference":
        """Return this difference with its interval widened to hold for `tests` tests at once (Bonferroni)."""
        from scipy import stats

        if math.isnan(self.error):
            return self
        margin = float(stats.t.isf(LEVEL / 2 / tests, self.freedom)) * self.error
        return replace(self, low=self.mean - margin, high=self.mean + margin)

    def p(self, against: float = 0.0, tests: int = 1) -> float:
        """Return the two-sided p value. It is below 0.05 exactly if `among(tests)` excludes `against`."""
        from scipy import stats

        if not self.error:
            return float(self.mean == against)
        tail = stats.t.sf(abs(self.mean - against) / self.error, self.freedom)
        return float(np.minimum(2 * tests * tail, 1))


class SeedNoise(NamedTuple):
    """An estimate of how much a run's mean score varies from seed to seed."""

    variance: float
    by_writer: float  # the part of the variance that is independent between writers
    freedom: int  # the degrees of freedom of the estimate


def seed_noise(cells: Sequence[np.ndarray], queries: np.ndarray) -> SeedNoise | None:
    """Estimate the variance between seeds, pooled over the cells. Return None if no cell has a second seed."""
    freedom = sum(len(cell) - 1 for cell in cells)
    if not freedom:
        return None
    residuals = np.concatenate([cell - cell.mean(0) for cell in cells])
    squares = np.square(residuals.sum(1) / queries.sum()).sum()
    return SeedNoise(float(squares / freedom), _jackknife_variance(residuals, queries) / freedom, freedom)


class Term(NamedTuple):
    """One cell's part in a contrast. "A minus B" has two terms, with the weights 1 and −1."""

    weight: float
    cell: np.ndarray
    noise: SeedNoise | None  # terms that share a pooled estimate must be given the same object


def weighted_sum(terms: Sequence[Term], queries: np.ndarray) -> Difference:
    """Test the contrast Σ weight × (mean score of the cell), allowing for the choice of both writers and seeds.

    Its variance is the jackknife's over writers, plus weight² / seeds × the seed noise of each term. The part of
    that noise which is independent between writers is in the jackknife already, and is not added again.

    The degrees of freedom combine those of the writers and of the seeds by Satterthwaite's formula. Writers are
    counted by Kish's effective number, so the interval widens if a few of them have most of the queries.

    With a single column and each cell's own noise, this is Welch's t-test. Without noise, and with equally many
    queries for each writer, it is the paired t-test on the writers' means.
    """
    # Rounding keeps floating-point error from becoming a significant difference between equal scores.
    sums = np.round(sum(term.weight * term.cell.mean(0) for term in terms), 12)
    variance = _jackknife_variance(sums, queries)
    effective_writers = float(queries.sum() ** 2 / np.square(queries).sum())
    denominator = variance**2 / max(effective_writers - 1, 1)  # of Satterthwaite's formula
    for noise in {id(term.noise): term.noise for term in terms if term.noise}.values():
        share = sum(term.weight**2 / len(term.cell) for term in terms if term.noise is noise)
        if noise.variance > noise.by_writer:
            variance += share * (noise.variance - noise.by_writer)
            denominator += (share * noise.variance) ** 2 / noise.freedom
    seeds, writers_only = [len(term.cell) for term in terms], any(term.noise is None for term in terms)
    error = math.inf if writers_only and len(queries) == 1 else math.sqrt(variance)
    freedom = max(variance**2 / denominator, 1) if denominator else 1
    mean = float(sums.sum() / queries.sum())
    unsteady = any(_is_unsteady(term, queries) for term in terms)
    return Difference(mean, mean, mean, min(seeds), error, freedom, writers_only, unsteady).among(1)


def _is_unsteady(term: Term, queries: np.ndarray) -> bool:
    """Tell whether the cell's own standard deviation over seeds is more than twice the pooled one."""
    scores = term.cell.sum(1) / queries.sum()
    return bool(len(scores) > 1 and term.noise and scores.var(ddof=1) > 4 * term.noise.variance)


def _jackknife_variance(sums: np.ndarray, queries: np.ndarray) -> float:
    """Estimate the variance of the mean score by leaving out one writer at a time. A single writer gives 0.

    If `sums` has several rows, return the total of their variances.
    """
    if len(queries) < 2:
        return 0.0
    total = sums.sum(-1, keepdims=True)
    shifts = (total - sums) / (queries.sum() - queries) - total / queries.sum()
    return float((len(queries) - 1) * np.square(shifts).mean(-1).sum())
