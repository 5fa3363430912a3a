"""95% confidence intervals of one score, and of the difference between two methods."""

from collections.abc import Sequence

import numpy as np

from wrlib.metrics.contrasts import Difference, Term, seed_noise, weighted_sum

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
