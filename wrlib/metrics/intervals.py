"""95% confidence intervals. A writer's pages are not independent, so retrieval scores get a cluster bootstrap."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RESAMPLES = 4000


@dataclass(frozen=True)
class Difference:
    """A difference of scores, as a fraction. With one seed the interval covers writers only."""

    mean: float
    low: float
    high: float
    seeds: int
    against_one: bool = False  # one side has a single seed, whose luck the interval leaves out


def writer_interval(sums: np.ndarray, queries: np.ndarray) -> tuple[float, float]:
    """The percentile bootstrap interval of a mean over queries, from each writer's sum and query count."""
    low, high = np.quantile(_resampled_means(sums, queries, np.random.default_rng(0)), [0.025, 0.975])
    return float(low), float(high)


def paired_difference(sums_a: np.ndarray, sums_b: np.ndarray, queries: np.ndarray) -> Difference:
    """Paired bootstrap of A minus B, from per-writer sums (seeds, writers), or (writers,) for a single run.

    Both sides see the same resampled writers. Seeds are paired row by row, and a single run is paired with
    every seed of the other side. Resampling three seeds would understate their spread, so the error of
    their mean is drawn from Student's t instead, and added to each resample.
    """
    a, b, queries = np.atleast_2d(sums_a), np.atleast_2d(sums_b), np.asarray(queries)
    if not a.shape[1] == b.shape[1] == len(queries) or (len(a) != len(b) and min(len(a), len(b)) != 1):
        raise ValueError(
            f"cannot pair (seeds, writers) of {a.shape} with {b.shape} on {len(queries)} writers"
        )
    differences, rng = a - b, np.random.default_rng(0)
    by_seed = differences.sum(axis=1) / queries.sum()
    seeds = len(by_seed)
    draws = _resampled_means(differences.mean(axis=0), queries, rng)
    if seeds > 1:
        draws += rng.standard_t(seeds - 1, RESAMPLES) * by_seed.std(ddof=1) / np.sqrt(seeds)
    low, high = np.quantile(draws, [0.025, 0.975])
    return Difference(float(by_seed.mean()), float(low), float(high), seeds, len(a) != len(b))


def welch(a: Sequence[float], b: Sequence[float]) -> tuple[Difference, float]:
    """A minus B from one score a seed, and the two-sided p of Welch's t-test. One seed bounds nothing."""
    from scipy import stats

    mean, seeds = float(np.mean(a) - np.mean(b)), min(len(a), len(b))
    if seeds < 2:
        return Difference(mean, -np.inf, np.inf, seeds), np.nan
    with warnings.catch_warnings(action="ignore"):  # about seeds that all score the same
        test = stats.ttest_ind(a, b, equal_var=False)
    low, high = np.nan_to_num(test.confidence_interval(), nan=mean)
    return Difference(mean, float(low), float(high), seeds), float(test.pvalue)


def _resampled_means(sums: np.ndarray, queries: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    batch = RESAMPLES // 20
    picks = (rng.integers(len(sums), size=(batch, len(sums))) for _ in range(20))
    return np.concatenate([sums[pick].sum(axis=1) / queries[pick].sum(axis=1) for pick in picks])
