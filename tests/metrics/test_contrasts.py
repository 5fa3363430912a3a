import numpy as np
import pytest
from scipy import stats

from wrlib.metrics.intervals import Term, seed_noise, weighted_sum
from wrlib.metrics.retrieval import clustered_t_test

ONE = np.ones(1)


def simulated_coverage(writers, seeds, seed_sd, by_writer_sd, top1=False, cells=15, draws=2000):
    """Of the difference between two equally good methods, with the noise of a grid of three seeds a cell."""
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
