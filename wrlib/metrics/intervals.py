"""A weighted sum of methods' scores, with an interval that covers both the choice of writers and that of seeds.

A cell holds the runs of one setting: an array (seeds, writers) of each writer's sum of scores. All cells have the same
writers, which are paired. Their seeds are not. A score without writers, such as an accuracy, has one column.

95% confidence intervals of one score, and of the difference between two methods.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """A difference of scores, as a fraction, with its 95% interval. `seeds` is the fewest that a side has."""

    mean: float
    low: float
    high: float
    seeds: int
    against_one: bool = False  # one side has a single seed, and another has more
    error: float = math.nan  # the standard error
    freedom: float = math.nan  # the degrees of freedom of its t distribution
    writers_only: bool = False  # no setting was repeated, so the interval leaves out the noise of seeds

    def among(self, tests: int) -> "Difference":
        """With the interval of Student's t, widened to hold for so many tests at once (Bonferroni)."""
        from scipy import stats

        if math.isnan(self.error):
            return self
        margin = float(stats.t.isf(LEVEL / 2 / tests, self.freedom)) * self.error
        return replace(self, low=self.mean - margin, high=self.mean + margin)

    def p(self, against: float = 0.0, tests: int = 1) -> float:
        """Two-sided, and below 0.05 exactly when the interval of `among(tests)` excludes `against`."""
        from scipy import stats

        if not self.error:
            return float(self.mean == against)
        return float(
            np.minimum(2 * tests * stats.t.sf(abs(self.mean - against) / self.error, self.freedom), 1)
        )


class SeedNoise(NamedTuple):
    variance: float  # of a run's score between seeds
    by_writer: float  # the part of it that differs from writer to writer, which the jackknife counts already
    freedom: int


def seed_noise(cells: Sequence[np.ndarray], queries: np.ndarray) -> SeedNoise | None:
    """Pooled over the cells. None if none of them has a second seed."""
    freedom = sum(len(cell) - 1 for cell in cells)
    if not freedom:
        return None
    residuals = np.concatenate([cell - cell.mean(0) for cell in cells])
    squares = np.square(residuals.sum(1) / queries.sum()).sum()
    return SeedNoise(float(squares / freedom), jackknife_variance(residuals, queries) / freedom, freedom)


class Term(NamedTuple):
    weight: float
    cell: np.ndarray
    noise: SeedNoise | None  # terms that share an estimate are given the same object


def weighted_sum(terms: Sequence[Term], queries: np.ndarray) -> Difference:
    """The variance is the jackknife's over writers plus the seeds', with Satterthwaite's degrees of freedom.

    With one column and each cell's own noise, this is Welch's t-test. Where seeds change nothing, it is
    `clustered_t_test`.
    """
    sums = np.round(sum(term.weight * term.cell.mean(0) for term in terms), 12)
    variance = jackknife_variance(sums, queries)
    spread = variance**2 / max(effective_writers(queries) - 1, 1)
    for noise in {id(term.noise): term.noise for term in terms if term.noise}.values():
        share = sum(term.weight**2 / len(term.cell) for term in terms if term.noise is noise)
        variance += share * max(noise.variance - noise.by_writer, 0)
        spread += (share * noise.variance) ** 2 / noise.freedom * (noise.variance > noise.by_writer)
    seeds, writers_only = [len(term.cell) for term in terms], any(term.noise is None for term in terms)
    error = math.inf if writers_only and len(queries) == 1 else math.sqrt(variance)
    freedom = max(variance**2 / spread, 1) if spread else 1
    mean, against_one = float(sums.sum() / queries.sum()), min(seeds) == 1 < max(seeds)
    return Difference(mean, mean, mean, min(seeds), against_one, error, freedom, writers_only).among(1)


def jackknife_variance(sums: np.ndarray, queries: np.ndarray) -> float:
    """Of a mean over queries, leaving out one writer at a time. A single writer gives 0.

    For several rows of `sums`, it is the sum of their variances.
    """
    if len(queries) < 2:
        return 0.0
    total = sums.sum(-1, keepdims=True)
    shifts = (total - sums) / (queries.sum() - queries) - total / queries.sum()
    return float((len(queries) - 1) * np.square(shifts).mean(-1).sum())


def effective_writers(queries: np.ndarray) -> float:
    return float(queries.sum() ** 2 / np.square(queries).sum())


RESAMPLES = 4000


def writer_interval(sums: np.ndarray, queries: np.ndarray) -> tuple[float, float]:
    """The percentile bootstrap interval of a mean over queries, from each writer's sum and query count.

    A writer's pages are not independent, so writers are resampled.
    """
    rng, batch = np.random.default_rng(0), RESAMPLES // 20
    picks = (rng.integers(len(sums), size=(batch, len(sums))) for _ in range(20))
    means = np.concatenate([sums[pick].sum(axis=1) / queries[pick].sum(axis=1) for pick in picks])
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)


def paired_difference(sums_a: np.ndarray, sums_b: np.ndarray, queries: np.ndarray) -> Difference:
    """A minus B on the same writers, from per-writer sums (seeds, writers), or (writers,) for a single run.

    A side with one seed is taken to be as noisy as the other.
    """
    a, b, queries = np.atleast_2d(sums_a), np.atleast_2d(sums_b), np.asarray(queries)
    if not a.shape[1] == b.shape[1] == len(queries):
        raise ValueError(
            f"cannot pair (seeds, writers) of {a.shape} with {b.shape} on {len(queries)} writers"
        )
    noise_a, noise_b = seed_noise([a], queries), seed_noise([b], queries)
    return weighted_sum([Term(1, a, noise_a or noise_b), Term(-1, b, noise_b or noise_a)], queries)


def welch(a: Sequence[float], b: Sequence[float]) -> tuple[Difference, float]:
    """A minus B from one score a seed, and the two-sided p of Welch's t-test. One seed bounds nothing."""
    one = np.ones(1)
    cells = {1: np.reshape(a, (-1, 1)), -1: np.reshape(b, (-1, 1))}
    found = weighted_sum([Term(sign, cell, seed_noise([cell], one)) for sign, cell in cells.items()], one)
    return found, np.nan if found.writers_only else found.p()
