"""Leads between trained networks. None counts over one that is worse than untrained, or is still improving."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from wrlib.study.analysis.differences import compare
from wrlib.study.analysis.matched_runs import Measure, Pair, extra_gain, gain, with_all_seeds
from wrlib.study.analysis.verdicts import Claim, better, no_better
from wrlib.study.papers.mattick.baseline import doubt_about_rival
from wrlib.study.results import Result, Study


def first_leads(says: str, what: str, pairs: Sequence[Pair], study: Study, measure: Measure) -> Claim:
    return better(says, what, gain(pairs, measure), _doubt_about_loser(pairs, study, measure))


def first_does_not_lead(says: str, what: str, pairs: Sequence[Pair], study: Study, measure: Measure) -> Claim:
    return no_better(says, what, gain(pairs, measure), doubt=_doubt_about_loser(pairs, study, measure))


def first_gains_more(
    says: str, what: str, matched: Sequence[tuple[Pair, Pair]], study: Study, measure: Measure
) -> Claim:
    """From one change to two networks, both of which must have learned something before it."""
    unchanged = [(first[1], second[1]) for first, second in matched]
    return better(says, what, extra_gain(matched, measure), _doubt_about_loser(unchanged, study, measure))


def gain_from_training(
    cells: Mapping[tuple, Sequence[Result]], floors: Mapping[str, Sequence[Result]], score: str
) -> str:
    """In words, which cells (aggregator, loss) beat their aggregator's floor; "" if none has a floor."""
    gains = {
        " with ".join(cell): compare(own, floors[cell[0]], score).among(len(cells))
        for cell, own in cells.items()
        if floors[cell[0]]
    }
    judged = {name: found for name, found in gains.items() if not found.writers_only}
    if not judged:
        return "With one seed for each setting, the gain from training is not judged." if gains else ""
    unhelped = [name for name, found in judged.items() if found.low <= 0]
    helped = f"{len(judged) - len(unhelped)} of {len(judged)} cases"
    exceptions = f"; not for {', '.join(unhelped)}" if 0 < len(unhelped) < len(judged) else ""
    return (
        f"Training clearly beats the strongest untrained network in {helped}{exceptions}. "
        "The intervals are corrected for the number of cases. "
        "The untrained network has its normalisation and whitening chosen on validation, and a trained run does not."
    )


def doubt_about_network(behind: list[Result], study: Study, measure: Measure) -> str:
    """Why a lead over these runs can decide nothing, or "" if it can."""
    name = " with ".join(filter(None, (_shared(behind, "aggregator"), _shared(behind, "loss"))))
    floors = [study.select(notebook="untrained", aggregator=run.parameters["aggregator"]) for run in behind]
    if all(floors) and (gap := fmean(_mean(own, measure) for own in floors) - _mean(behind, measure)) > 0:
        return f"{name} scores {100 * gap:.1f} points under its strongest untrained network"
    return doubt_about_rival(behind, name)


def _doubt_about_loser(pairs: Sequence[Pair], study: Study, measure: Measure) -> str:
    sides = [with_all_seeds(side) for side in zip(*pairs, strict=True)]
    behind = min(sides, key=lambda runs: _mean(runs, measure), default=[])
    return doubt_about_network(behind, study, measure) if behind else ""


def _mean(runs: Sequence[Result], measure: Measure) -> float:
    return fmean(map(measure.of, runs))


def _shared(runs: Sequence[Result], parameter: str) -> str:
    values = {run.parameters[parameter] for run in runs}
    return values.pop() if len(values) == 1 else ""
