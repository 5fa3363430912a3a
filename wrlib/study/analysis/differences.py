"""Differences between the scores of runs, with intervals that cover the noise of both writers and seeds.

Runs that differ only in their seed form a cell. This module finds the cells and their stored scores, and
`wrlib.metrics.intervals` computes the t-test.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wrlib.metrics.intervals import Difference, SeedNoise, Term, seed_noise, weighted_sum
from wrlib.metrics.retrieval import ScoreDifference, clustered_t_test
from wrlib.study.results import Result, cells

ENOUGH_SEEDS = 5  # With fewer seeds than this, a cell pools its estimate of the noise with other cells.
# `matched_runs` ignores these parameters, since they are tuned for each cell or are not part of the method.
UNMATCHED = {"learning_rate", "weight_decay", "precision", "seed"}


class Side(NamedTuple):
    """One term of a weighted sum of scores.

    Its value is `weight` times the mean, over the cells among `runs`, of the score whose name starts with `prefix`.
    """

    weight: float
    runs: Sequence[Result]
    prefix: str = ""


def compare(
    runs_a: Sequence[Result],
    runs_b: Sequence[Result],
    score: str = "map",
    prefix: str = "",
    prefix_b: str | None = None,
) -> Difference:
    """Return A minus B in any score, such as `top1`, `rerank_map` or `accuracy`, with a 95% interval.

    A side may span several cells, which count equally. `prefix_b` is for scores that B stores under another prefix.
    """
    return contrast(
        [Side(1, runs_a, prefix), Side(-1, runs_b, prefix if prefix_b is None else prefix_b)], score
    )


def contrast(sides: Sequence[Side], score: str) -> Difference:
    """Return the weighted sum of the sides, with a 95% interval.

    Writers are always paired. Seeds are paired only between two scores of the same run.
    """
    if not all(side.runs for side in sides):
        raise ValueError("a comparison needs at least one finished run on each side")
    if len({_pages(run, side.prefix) for side in sides for run in side.runs}) > 1:
        raise ValueError("these runs were scored on different writers or pages, so they cannot be paired")
    queries = np.array(sides[0].runs[0].details.get(f"{sides[0].prefix}per_writer", {}).get("queries", [1]))
    compared = [run for side in sides for run in side.runs]
    weights: dict[tuple[Result, ...], dict[str, float]] = {}
    for side in sides:
        for cell in (settings := cells(side.runs)):
            own = weights.setdefault(tuple(cell), {})
            own[side.prefix] = own.get(side.prefix, 0) + side.weight / len(settings)
    noises: dict[tuple, SeedNoise | None] = {}
    terms = []
    for runs, by_prefix in weights.items():
        if len(by_prefix) > 1 and len(runs) > 1:  # Two scores of the same runs are paired by seed.
            sums = np.sum(
                [weight * _sums(runs, prefix, score) for prefix, weight in by_prefix.items()], axis=0
            )
            terms.append(Term(1, sums, seed_noise([sums], queries)))
            continue
        for prefix, weight in by_prefix.items():
            pool = _noise_pool(runs, prefix, score, compared)
            if (key := (prefix, *map(tuple, pool))) not in noises:
                noises[key] = seed_noise([_sums(cell, prefix, score) for cell in pool], queries)
            terms.append(Term(weight, _sums(runs, prefix, score), noises[key]))
    return weighted_sum(terms, queries)


def compare_writers(
    run: Result, other: Result, prefix: str = "", other_prefix: str | None = None
) -> ScoreDifference:
    """Return the mAP of one run minus that of another, by the test of `wrlib evaluate --against`."""
    a = run.details[f"{prefix}per_writer"]
    b = other.details[f"{prefix if other_prefix is None else other_prefix}per_writer"]
    if (a["writers"], a["queries"]) != (b["writers"], b["queries"]):
        raise ValueError("these runs were scored on different writers or pages, so they cannot be paired")
    return clustered_t_test(np.subtract(a["map"], b["map"]), np.array(a["queries"]))


def matched_runs(changed: Sequence[Result], plain: Sequence[Result], *factors: str) -> list[Result]:
    """Return the runs among `plain` that differ from a changed run only in `factors`, or in what is `UNMATCHED`."""

    def match(a: Result, b: Result) -> bool:
        names = (a.parameters.keys() & b.parameters.keys()) - UNMATCHED - set(factors)
        return a.setting != b.setting and all(a.parameters[name] == b.parameters[name] for name in names)

    return [run for run in plain if any(match(other, run) for other in changed)]


def _noise_pool(
    runs: Sequence[Result], prefix: str, score: str, compared: Sequence[Result]
) -> list[list[Result]]:
    """Return the cells from which the noise between seeds is estimated for the cell `runs`.

    That is the cell itself if it has enough seeds. Otherwise it is the cells with several seeds in its grid, or else
    in the whole study. Only cells that were scored on the same pages count.
    """
    if len(runs) >= ENOUGH_SEEDS:
        return [list(runs)]
    first = runs[0]
    alike = [
        run
        for run in first.peers or compared
        if prefix + score in run.scores and _pages(run, prefix) == _pages(first, prefix)
    ]
    repeated = [cell for cell in cells(alike) if len(cell) > 1]
    return [cell for cell in repeated if set(cell[0].grids) & set(first.grids)] or repeated


def _pages(run: Result, prefix: str) -> str:
    """Return a key that is the same for scores that were measured on the same pages."""
    table = run.details.get(f"{prefix}per_writer")
    return table["writers"] if table else run.parameters["data"]


def _sums(runs: Sequence[Result], prefix: str, score: str) -> np.ndarray:
    """Return each run's sum of the score for each writer, (runs, writers). A score without writers has one column."""
    tables = (run.details.get(f"{prefix}per_writer") or {score: [run.scores[prefix + score]]} for run in runs)
    return np.array([table[score] for table in tables])
