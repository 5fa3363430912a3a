"""Pair each run with a matched run, which differs in one factor, and measure what that factor changes."""

from collections.abc import Sequence
from typing import NamedTuple

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.differences import Side, contrast
from wrlib.study.results import Result, cells

Pair = tuple[Result, Result]

# Tuned for each aggregator and loss, or no part of the experiment.
_FREE = {"learning_rate", "weight_decay", "device", "precision", "out"}


class Measure(NamedTuple):
    prefix: str = ""
    score: str = "map"

    def __str__(self) -> str:
        pages = "fragments" if self.prefix == "fragments_" else "pages"
        return f"{'mAP' if self.score == 'map' else 'Top-1'} on {pages}"

    def of(self, run: Result) -> float:
        return run.scores[self.prefix + self.score]


def measures(runs: Sequence[Result], scores: Sequence[str] = ("top1", "map")) -> list[Measure]:
    """The page sets and scores that all these runs have. The first is the main one of Mattick et al."""
    fragments = runs and all({"fragments_map", "val_fragments_map"} & run.scores.keys() for run in runs)
    return [Measure(prefix, score) for prefix in [""] + ["fragments_"] * bool(fragments) for score in scores]


def matched_runs(changed: Sequence[Result], plain: Sequence[Result], *factors: str) -> list[Pair]:
    """Runs that agree in every parameter but `factors`, so in their data, budget and seed too."""
    return [(a, b) for a in changed for b in plain if a is not b and _agree(a, b, factors)]


def rates_differ(pair: Pair) -> bool:
    """Runs are matched whatever their learning rates, so a difference between them may come from those."""
    first, second = (run.parameters.get("learning_rate") for run in pair)
    return first != second


def with_all_seeds(runs: Sequence[Result]) -> list[Result]:
    """Every run of their study that has the settings of one of these."""
    settings = {run.setting for run in runs}
    return [run for run in runs[0].peers or dict.fromkeys(runs) if run.setting in settings] if runs else []


def gain(pairs: Sequence[Pair], measure: Measure) -> Difference | None:
    """The first setting of a pair minus the second, each with all its seeds, averaged over the pairs."""
    return _mean_of(pairs, (1, -1), measure)


def matched_pairs(first: Sequence[Pair], second: Sequence[Pair], *factors: str) -> list[tuple[Pair, Pair]]:
    """Pairs that make the same change to runs that differ only in `factors`."""
    return [(p, q) for p in first for q in second if _agree(p[0], q[0], factors)]


def extra_gain(matched: Sequence[tuple[Pair, Pair]], measure: Measure) -> Difference | None:
    """The gain within the first pair minus that within the second."""
    return _mean_of([(*first, *second) for first, second in matched], (1, -1, -1, 1), measure)


def _mean_of(
    groups: Sequence[tuple[Result, ...]], signs: Sequence[int], measure: Measure
) -> Difference | None:
    if not groups:
        return None
    runs = {
        cell[0].setting: cell for cell in cells(with_all_seeds([run for group in groups for run in group]))
    }
    distinct = dict.fromkeys(tuple(run.setting for run in group) for group in groups)
    sides = [
        Side(sign / len(distinct), runs[setting], measure.prefix)
        for group in distinct
        for sign, setting in zip(signs, group, strict=True)
    ]
    return contrast(sides, measure.score)


def _agree(a: Result, b: Result, factors: Sequence[str]) -> bool:
    names = (a.parameters.keys() & b.parameters.keys()) - _FREE - set(factors)
    return all(a.parameters[name] == b.parameters[name] for name in names)
