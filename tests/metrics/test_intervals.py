import numpy as np
import pytest
from scipy import stats

from wrlib.metrics.intervals import Term, seed_noise, weighted_sum, writer_interval
from wrlib.metrics.retrieval import clustered_t_test

ONE = np.ones(1)


def simulated_coverage(writers, seeds, seed_sd, by_writer_sd, top1=False, cells=15, draws=2000):
    """Return how often the interval for two equally good methods covers 0, with seed noise pooled over a grid."""
    rng, covered = np.random.default_rng(0), 0
    for _ in range(draws):
        queries = rng.integers(2, 6, writers)
        level = 0.7 + rng.normal(0, 0.1, writers) + rng.normal(0, 0.06, (cells, 1, writers))
        level = (
            level + rng.normal(0, seed_sd, (cells, 3, 1)) + rng.normal(0, by_writer_sd, (cells, 3, writers))
        )
        grid = rng.binomial(queries, level.clip(0, 1)) if top1 else queries * level
        noise = seed_noise(list(grid), queries)
        found = weighted_sum(
            [Term(1, grid[0, : seeds[0]], noise), Term(-1, grid[1, : seeds[1]], noise)], queries
        )
        covered += found.low < 0 < found.high
    return covered / draws


@pytest.mark.parametrize(
    "case",
    [
        {"writers": 70, "seeds": (3, 3), "seed_sd": 0.01, "by_writer_sd": 0.1},
        {"writers": 70, "seeds": (1, 3), "seed_sd": 0.04, "by_writer_sd": 0.05},
        {"writers": 70, "seeds": (1, 1), "seed_sd": 0, "by_writer_sd": 0.15},
        {"writers": 70, "seeds": (3, 3), "seed_sd": 0.01, "by_writer_sd": 0.05, "top1": True},
        {"writers": 20, "seeds": (3, 3), "seed_sd": 0.03, "by_writer_sd": 0.1, "cells": 2},
    ],
    ids=["like hands", "seeds matter most", "seeds matter by writer only", "top-1", "no grid to pool"],
)
def test_95_percent_intervals_cover_93_to_97_percent(case):
    assert 0.93 <= simulated_coverage(**case) <= 0.97


@pytest.mark.parametrize("pooled", [False, True])
def test_without_writers_it_is_scipys_t_test(pooled):
    a, b = np.random.default_rng(0).normal([[[1]], [[0]]], [[[1]], [[3]]], (2, 5, 1))
    noises = [seed_noise([a, b[:3]], ONE)] * 2 if pooled else [seed_noise([x], ONE) for x in (a, b[:3])]
    found = weighted_sum([Term(1, a, noises[0]), Term(-1, b[:3], noises[1])], ONE)
    expected = stats.ttest_ind(a[:, 0], b[:3, 0], equal_var=pooled)
    assert (found.low, found.high, found.p()) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_where_seeds_change_nothing_it_is_the_test_of_evaluate():
    rng = np.random.default_rng(0)
    sums, queries = rng.normal(size=30), rng.integers(1, 9, 30)
    cell = np.tile(sums, (2, 1))
    found = weighted_sum([Term(1, cell, seed_noise([cell], queries))], queries)
    assert (found.mean, found.low, found.high, found.p()) == pytest.approx(clustered_t_test(sums, queries))


@pytest.mark.parametrize("tests", [1, 8])
def test_p_is_005_at_the_ends_of_the_interval(tests):
    cell = np.random.default_rng(0).normal(size=(3, 20))
    found = weighted_sum([Term(1, cell, seed_noise([cell], np.ones(20)))], np.ones(20)).among(tests)
    assert [found.p(found.low, tests), found.p(found.high, tests)] == pytest.approx([0.05, 0.05])


def a_minus_b(a, b, queries):
    cells = {1: np.atleast_2d(a), -1: np.atleast_2d(b)}
    return weighted_sum(
        [Term(sign, cell, seed_noise([cell], queries)) for sign, cell in cells.items()], queries
    )


def test_welch_by_hand():
    difference = a_minus_b([[3], [5]], [[0], [2]], ONE)  # t = 3 / √2 with 2 degrees of freedom
    assert difference.p() == pytest.approx(1 - (4.5 / 6.5) ** 0.5)
    assert difference.high == pytest.approx(3 + 4.3027 * 2**0.5, abs=1e-3)


@pytest.mark.parametrize(("spread", "unsteady"), [(3.9, False), (4.1, True)])
def test_a_cell_is_unsteady_beyond_twice_the_pooled_deviation(spread, unsteady):
    # Beside four cells of variance 1, a variance v is four times the pooled (v + 4) / 5 at v = 16.
    steady, queries = np.array([[-1.0], [0.0], [1.0]]), np.ones(1)
    noise = seed_noise([spread * steady, *[steady] * 4], queries)
    wide, narrow = Term(1, spread * steady, noise), Term(-1, steady, noise)
    assert weighted_sum([wide, narrow], queries).unsteady == unsteady
    assert not weighted_sum([narrow], queries).unsteady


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
    difference = a_minus_b(sums + 0.04, sums, np.full(50, 4))
    assert (difference.low, difference.high, difference.seeds) == pytest.approx((0.01, 0.01, 1))


def test_seeds_alone_give_the_t_interval():
    gains = np.array([0.01, 0.05, 0.03, 0.07])
    difference = a_minus_b(np.tile(gains[:, None], 30), np.zeros((2, 30)), np.ones(30))
    expected = stats.ttest_1samp(gains, 0).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(tuple(expected))


def test_equal_methods_are_rarely_told_apart():
    rng = np.random.default_rng(0)

    def method():
        return rng.normal(size=30) + rng.normal(size=(3, 1)) / 4 + rng.normal(size=(3, 30))

    differences = [a_minus_b(method(), method(), np.ones(30)) for _ in range(100)]
    assert sum(not found.low < 0 < found.high for found in differences) <= 7
