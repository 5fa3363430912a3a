"""Represent a paper's claims as data, and give each claim a verdict by a common rule.

A claim has one or more parts. Each part compares two sets of runs, and the rule reads the 95% interval of that
difference, first minus second:

    the paper says           agrees                      disagrees
    the first is better      the interval starts above 0  it ends under the margin
    the first does not help  it ends under the margin     it starts above 0

Any other interval is too close to call. An interval that lies wholly between 0 and the margin shows an effect that
is real but small, which counts as "better". The margin is 2 points, or half of the paper's own effect if that is less.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.differences import Side, contrast
from wrlib.study.results import Result, Study, best_by_validation, cells

AGREES, DISAGREES, IN_PART = "agrees", "disagrees", "in part"
TOO_CLOSE, NOT_RUN = "too close to call", "not run"
VERDICTS = (AGREES, DISAGREES, IN_PART, TOO_CLOSE, NOT_RUN)
MARGIN = 0.02  # A gain of less than two points counts as no help.
# Each part is worded with one of these verbs, so that the report can say its opposite where the study disagrees.
OPPOSITES = {
    "does not help": "helps",
    "does not beat": "beats",
    "do not beat": "beat",
    **{f"{verb}s": f"does not {verb}" for verb in ("beat", "gain", "lose", "harm", "end", "score")},
    **{verb: f"do not {verb}" for verb in ("beat", "harm")},
}


@dataclass(frozen=True)
class Runs:
    """One side of a comparison: the runs that `Study.select(**where)` finds, and their scores under `prefix`.

    With `minus`, the side is itself a difference, such as the gain from pre-training. With `best_loss`, only the
    loss that scored best on validation writers counts.
    """

    where: Mapping[str, Any]
    prefix: str = ""
    minus: Runs | None = None
    best_loss: bool = False


class Part(NamedTuple):
    """One comparison. If `second` is None, the first side's score is compared with zero."""

    says: str
    first: Runs
    second: Runs | None
    better: bool = True  # True if the paper says that the first side is better, false if it is no better.
    size: float | None = None  # The paper's own difference, in points.
    over: tuple[str, ...] = ()  # Both sides are averaged over these parameters, at the values that both have.
    score: str = "map"
    case: str = ""  # Set if the claim is general and this part is one case of it, such as a network's name.
    sign: int = 1  # -1 if the part speaks of a loss, so that first minus second is the opposite of a gain.


class Claim(NamedTuple):
    title: str  # A few words, for the axis of a figure.
    says: str
    parts: Sequence[Part]
    caveat: str = ""


class JudgedPart(NamedTuple):
    part: Part
    verdict: str = NOT_RUN
    difference: Difference | None = None
    top1: Difference | None = None  # In retrieval, the same difference in Top-1.
    caveats: tuple[str, ...] = ()
    one_seed: bool = False  # True if some trained setting among its runs has only one seed.

    @property
    def finding(self) -> str:
        """What a decided part found: the paper's words, or their opposite."""
        if self.verdict != DISAGREES:
            return self.part.says
        return re.sub(
            rf"\b({'|'.join(OPPOSITES)})\b", lambda verb: OPPOSITES[verb[0]], self.part.says, count=1
        )


class JudgedClaim(NamedTuple):
    claim: Claim
    verdict: str
    parts: list[JudgedPart]

    @property
    def tested(self) -> list[JudgedPart]:
        return [part for part in self.parts if part.difference]

    @property
    def decided(self) -> list[JudgedPart]:
        return [part for part in self.tested if part.verdict != TOO_CLOSE]

    @property
    def shown(self) -> JudgedPart | None:
        """The part that stands for the claim in a table: the first with a clear verdict, or else the first that ran."""
        return next(iter(self.decided + self.tested), None)

    @property
    def caveat(self) -> str:
        if not self.tested:
            return ""
        notes = [
            f"Of {len(self.parts)} parts, {len(self.tested)} ran and {len(self.decided)} could be decided."
        ]
        notes *= len(self.parts) > max(1, len(self.decided))
        notes += [caveat for part in self.tested for caveat in part.caveats]
        return " ".join(dict.fromkeys(filter(None, [*notes, self.claim.caveat])))


def judge(claim: Claim, study: Study) -> JudgedClaim:
    """Judge each part, with its interval corrected for the number of parts that ran (Bonferroni).

    Parts that are too close to call are ignored. If all other parts have the same verdict, that is the claim's
    verdict. If they differ, it is "in part".
    """
    sides = [_sides(part, study) for part in claim.parts]
    tests = sum(map(bool, sides))
    parts = [_judge_part(part, own, tests) for part, own in zip(claim.parts, sides, strict=True)]
    decided = {part.verdict for part in parts} & {AGREES, DISAGREES}
    if len(decided) == 1:
        return JudgedClaim(claim, decided.pop(), parts)
    return JudgedClaim(claim, IN_PART if decided else TOO_CLOSE if tests else NOT_RUN, parts)


def verdict_of(difference: Difference, better: bool, margin: float = MARGIN) -> str:
    """Apply the rule in this module's docstring to one interval."""
    if difference.low > 0:
        return AGREES if better else DISAGREES
    if difference.high < margin:
        return DISAGREES if better else AGREES
    return TOO_CLOSE


def margin_of(part: Part) -> float:
    return MARGIN if part.size is None else min(MARGIN, abs(part.size) / 100 / 2)


def _judge_part(part: Part, sides: list[Side], tests: int) -> JudgedPart:
    if not sides:
        return JudgedPart(part)
    difference, margin = contrast(sides, part.score).among(tests), margin_of(part)
    is_retrieval = part.score == "map" and all(f"{s.prefix}top1" in s.runs[0].scores for s in sides)
    runs = [run for side in sides for run in side.runs]
    one_seed = any(len(cell) == 1 and _is_trained(cell[0]) for cell in cells(runs))
    doubts = {
        f"The effect is real, but under {100 * margin:.2g} points: {part.says}.": (
            difference.low > 0 and difference.high < margin
        ),
        "Where no run has a second seed, the noise of training is unknown.": difference.writers_only,
        "A setting with one seed takes its noise from the others.": one_seed and not difference.writers_only,
        "One setting varies far more between seeds than the others, so the intervals may be too narrow.": (
            difference.unsteady
        ),
        "Some runs were still improving when they reached their cap.": (
            any(run.scores.get("converged") == 0 for run in runs)
        ),
    }
    return JudgedPart(
        part,
        verdict_of(difference, part.better, margin),
        difference,
        contrast(sides, "top1").among(tests) if is_retrieval else None,
        tuple(doubt for doubt, applies in doubts.items() if applies),
        one_seed,
    )


def _is_trained(run: Result) -> bool:
    return bool(run.parameters.get("steps"))


def _sides(part: Part, study: Study) -> list[Side]:
    """Find the part's runs, as weighted sides for `contrast`. Return [] if the study lacks any side."""
    sides = [*_signed(part.first, 1, part, study), *_signed(part.second, -1, part, study)]

    def values(run: Result) -> tuple:
        return tuple(run.parameters[name] for name in ("data", *part.over))

    shared = set.intersection(*(set(map(values, side.runs)) for side in sides))
    # Scores on different data sets cannot be averaged, so use the first data set that all sides have.
    data = next((run.parameters["data"] for run in sides[0].runs if values(run) in shared), None)
    kept = {value for value in shared if value[0] == data}
    return [side._replace(runs=[r for r in side.runs if values(r) in kept]) for side in sides if kept]


def _signed(runs: Runs | None, sign: int, part: Part, study: Study) -> list[Side]:
    if runs is None:
        return []
    found = [run for run in study.select(**runs.where) if runs.prefix + part.score in run.scores]
    if found and runs.best_loss:
        found = best_by_validation(found, "loss", "val_map")
    return [Side(sign, found, runs.prefix), *_signed(runs.minus, -sign, part, study)]


def with_scores(study: Study, scores: Sequence[Mapping[str, float]]) -> Study:
    """Return the study with further scores for each of its runs, such as those that a claim derives from a curve."""
    results: list[Result] = []
    for run, more in zip(study.results, scores, strict=True):
        results.append(replace(run, scores={**run.scores, **more}, peers=results))
    return replace(study, results=results)
