import numpy as np
import pytest
from scipy import stats

from wrlib.metrics.intervals import paired_difference, writer_interval


def test_the_interval_agrees_with_scipy():
    rng = np.random.default_rng(0)
    queries = rng.integers(2, 6, size=80)
    sums = queries * rng.random(80)
    expected = stats.bootstrap(
        (sums, queries),
        lambda s, q, axis: s.sum(axis) / q.sum(axis),
        paired=True,
        method="percentile",
        random_state=rng,
    ).confidence_interval
    assert writer_interval(sums, queries) == pytest.approx(tuple(expected), abs=0.005)


def test_pairing_cancels_how_hard_each_writer_is():
    sums = 4 * np.random.default_rng(0).random(50)
    difference = paired_difference(sums + 0.04, sums, np.full(50, 4))
    assert (difference.low, difference.high, difference.seeds) == pytest.approx((0.01, 0.01, 1))


def test_seeds_alone_give_the_t_interval():
    gains = np.array([0.01, 0.05, 0.03, 0.07])
    difference = paired_difference(np.tile(gains[:, None], 30), np.zeros((2, 30)), np.ones(30))
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(tuple(expected))


def test_equal_methods_are_rarely_told_apart():
    rng = np.random.default_rng(0)

    def method():
        return rng.normal(size=30) + rng.normal(size=(3, 1)) / 4 + rng.normal(size=(3, 30))

    differences = [paired_difference(method(), method(), np.ones(30)) for _ in range(100)]
    assert sum(not found.low < 0 < found.high for found in differences) <= 7


def test_other_writers_cannot_be_paired():
    with pytest.raises(ValueError, match="cannot pair"):
        paired_difference(np.ones(3), np.ones(4), np.ones(3))
