"""Pair each run with a matched run, which differs in one factor, and measure what that factor changes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from wrlib.metrics.intervals import Difference
from wrlib.study.results import Result
from wrlib.study.steps.scoring import compare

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


def measures(runs: Sequence[Result], scores: Sequence[str] = ("map", "top1")) -> list[Measure]:
    """The page sets and scores that all these runs have. Any fragments come first: they tell methods apart."""
    fragments = runs and all({"fragments_map", "val_fragments_map"} & run.scores.keys() for run in runs)
    return [Measure(prefix, score) for prefix in ["fragments_"] * bool(fragments) + [""] for score in scores]


def matched_runs(changed: Sequence[Result], plain: Sequence[Result], *factors: str) -> list[Pair]:
    """Runs that agree in every parameter but `factors`, so in their data, budget and seed too."""
    return [(a, b) for a in changed for b in plain if a is not b and _agree(a, b, factors)]


def gain(pairs: Sequence[Pair], measure: Measure) -> Difference | None:
    """The first run of a pair minus the second, averaged over the pairs."""
    if not pairs:
        return None
    return compare([a for a, _ in pairs], [b for _, b in pairs], measure.score, measure.prefix)


def matched_pairs(first: Sequence[Pair], second: Sequence[Pair], *factors: str) -> list[tuple[Pair, Pair]]:
    """Pairs that make the same change to runs that differ only in `factors`."""
    return [(p, q) for p in first for q in second if _agree(p[0], q[0], factors)]


def extra_gain(matched: Sequence[tuple[Pair, Pair]], measure: Measure) -> Difference | None:
    """The gain within the first pair minus that within the second."""
    half = gain([pair for first, second in matched for pair in (first, second[::-1])], measure)
    return half and replace(half, mean=2 * half.mean, low=2 * half.low, high=2 * half.high)


def _agree(a: Result, b: Result, factors: Sequence[str]) -> bool:
    names = (a.parameters.keys() & b.parameters.keys()) - _FREE - set(factors)
    return all(a.parameters[name] == b.parameters[name] for name in names)
