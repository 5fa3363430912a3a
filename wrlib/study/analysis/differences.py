"""Differences between the scores of runs, with intervals that cover the noise of both writers and seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wrlib.metrics.intervals import Difference, SeedNoise, Term, seed_noise, weighted_sum
from wrlib.metrics.retrieval import ScoreDifference, clustered_t_test
from wrlib.study.results import Result, cells

ENOUGH_SEEDS = 5  # for a setting to show its own noise


class Side(NamedTuple):
    """The mean over the settings among `runs`, of the scores under `prefix`."""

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
    """A minus B in any score, such as `top1`, `rerank_map` or `accuracy`, with a 95% interval.

    A side may span several settings, which count equally. `prefix_b` picks other scores of B, such as `untrained_`.
    """
    return contrast(
        [Side(1, runs_a, prefix), Side(-1, runs_b, prefix if prefix_b is None else prefix_b)], score
    )


def contrast(sides: Sequence[Side], score: str) -> Difference:
    """The weighted sum of the sides. Writers are paired, and seeds only between two scores of one run."""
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
        if len(by_prefix) > 1 and len(runs) > 1:  # the scores of one run share their luck
            sums = np.sum(
                [weight * _sums(runs, prefix, score) for prefix, weight in by_prefix.items()], axis=0
            )
            terms.append(Term(1, sums, seed_noise([sums], queries)))
            continue
        for prefix, weight in by_prefix.items():
            pool = _repeated_settings(runs, prefix, score, compared)
            if (key := (prefix, *map(tuple, pool))) not in noises:
                noises[key] = seed_noise([_sums(cell, prefix, score) for cell in pool], queries)
            terms.append(Term(weight, _sums(runs, prefix, score), noises[key]))
    return weighted_sum(terms, queries)


def compare_writers(
    run: Result, other: Result, prefix: str = "", other_prefix: str | None = None
) -> ScoreDifference:
    """The mAP of one run minus that of another, by the test of `wrlib evaluate --against`."""
    a = run.details[f"{prefix}per_writer"]
    b = other.details[f"{prefix if other_prefix is None else other_prefix}per_writer"]
    if (a["writers"], a["queries"]) != (b["writers"], b["queries"]):
        raise ValueError("these runs were scored on different writers or pages, so they cannot be paired")
    return clustered_t_test(np.subtract(a["map"], b["map"]), np.array(a["queries"]))


def _repeated_settings(
    runs: Sequence[Result], prefix: str, score: str, compared: Sequence[Result]
) -> list[list[Result]]:
    """The settings that show how noisy these runs are: their own, those of their grid, or those of their study."""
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
    """What a score was measured on."""
    table = run.details.get(f"{prefix}per_writer")
    return table["writers"] if table else run.parameters["data"]


def _sums(runs: Sequence[Result], prefix: str, score: str) -> np.ndarray:
    tables = (run.details.get(f"{prefix}per_writer") or {score: [run.scores[prefix + score]]} for run in runs)
    return np.array([table[score] for table in tables])
