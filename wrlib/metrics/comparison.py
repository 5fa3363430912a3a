"""Whether one method beats another on the same queries: a paired t-test with writers as clusters."""

from typing import NamedTuple

import numpy as np

from wrlib.metrics.contrasts import effective_writers, jackknife_variance
from wrlib.metrics.retrieval import RetrievalScores


class Comparison(NamedTuple):
    """A difference of scores, its 95% interval, and the two-sided p: below 0.05 when the interval excludes 0."""

    difference: float
    low: float
    high: float
    p: float


def compare_scores(a: RetrievalScores, b: RetrievalScores, score: str = "map") -> Comparison:
    """A minus B. Both must have been scored on the same pages, under the same protocol."""
    if a.pages != b.pages or not (
        np.array_equal(a.query_pages, b.query_pages) and np.array_equal(a.query_writers, b.query_writers)
    ):
        raise ValueError("these scores come from different pages or protocols, so they cannot be paired")
    (sums_a, queries), (sums_b, _) = a.writer_sums(score), b.writer_sums(score)
    return clustered_t_test(sums_a - sums_b, queries)


def clustered_t_test(sums: np.ndarray, queries: np.ndarray) -> Comparison:
    """Test a mean over queries against 0, from each writer's sum of differences and number of queries.

    The standard error is the leave-one-writer-out jackknife's. The degrees of freedom come from Kish's effective
    number of writers, so that a few writers with most of the queries widen the interval. Where all writers have
    equally many queries, this is the paired t-test on their means.
    """
    from scipy import stats

    sums = np.round(sums, 12)  # rounding error alone must not make a difference
    mean = float(sums.sum() / queries.sum())
    if len(queries) < 2:
        return Comparison(mean, -1.0, 1.0, 1.0)
    error = jackknife_variance(sums, queries) ** 0.5
    if not error:
        return Comparison(mean, mean, mean, float(mean == 0))
    t = stats.t(max(effective_writers(queries) - 1, 1))
    margin = float(t.ppf(0.975)) * error
    return Comparison(
        mean, max(mean - margin, -1.0), min(mean + margin, 1.0), float(2 * t.sf(abs(mean) / error))
    )
