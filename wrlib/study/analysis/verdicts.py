"""A paper's claim, and the rules that turn a measured difference into its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, isnan
from typing import NamedTuple

from wrlib.metrics.intervals import Difference

HOLDS = "holds"
CONTRADICTED = "contradicted"
UNDECIDED = "undecided at this budget"
NOT_RUN = "not run"
UNTESTABLE = "cannot be tested here"
VERDICTS = (HOLDS, CONTRADICTED, UNDECIDED, UNTESTABLE, NOT_RUN)

MARGIN = 0.02  # a gain of less than two points counts as no help
ONE_SEED = "no setting has a second seed"


class Hypothesis(NamedTuple):
    """That the difference, which `what` names, lies above or below `threshold`."""

    what: str
    difference: Difference
    above: bool
    threshold: float
    doubt: str  # why the runs can decide nothing, if they cannot


@dataclass(frozen=True)
class Claim:
    paper_says: str
    measured: str = ""
    verdict: str = NOT_RUN
    parts: tuple["Claim", ...] = ()
    hypothesis: Hypothesis | None = None


def better(paper_says: str, what: str, difference: Difference | None, doubt: str = "") -> Claim:
    """The claim that the difference, which `what` names, is above zero. None stands for missing runs."""
    return judged(paper_says, Hypothesis(what, difference, True, 0, doubt) if difference else None)


def no_better(
    paper_says: str, what: str, difference: Difference | None, margin: float = MARGIN, doubt: str = ""
) -> Claim:
    """The claim of no gain. Including zero does not show that: the interval must end below `margin`."""
    return judged(paper_says, Hypothesis(what, difference, False, margin, doubt) if difference else None)


def judged(paper_says: str, hypothesis: Hypothesis | None, tests: int = 1) -> Claim:
    """The interval and p are corrected for so many `tests`, and p is against the threshold."""
    if hypothesis is None:
        return Claim(paper_says)
    what, difference, above, threshold, doubt = hypothesis
    difference = difference.among(tests)
    measured = f"{what}: {describe(difference)}"
    if doubt := ONE_SEED if difference.writers_only else doubt:
        return Claim(paper_says, f"{measured}. This decides nothing: {doubt}", UNDECIDED, (), hypothesis)
    if not isnan(p := difference.p(threshold, tests)):
        measured += f", {p_value(p)}" + (f" against {points(threshold)}" if threshold else "")
    verdict = UNDECIDED
    if difference.low > threshold or difference.high < threshold:
        verdict = HOLDS if (difference.low > threshold) == above else CONTRADICTED
    return Claim(paper_says, measured, verdict, (), hypothesis)


def corrected(parts: Sequence[Claim]) -> list[Claim]:
    """Each part judged again, as one of several tests."""
    tests = sum(part.hypothesis is not None for part in parts)
    return [judged(part.paper_says, part.hypothesis, tests) if part.hypothesis else part for part in parts]


def all_of(paper_says: str, parts: Sequence[Claim]) -> Claim:
    """One contradicted part contradicts the claim, and it holds only if every part could be tested and holds."""
    whole = Claim(paper_says, parts=tuple(corrected(parts)))
    ran = [part for part in whole.parts if part.verdict != NOT_RUN]
    if not ran:
        return whole
    order = [CONTRADICTED, UNDECIDED, HOLDS, UNTESTABLE]
    deciding = min(ran, key=lambda part: (order.index(part.verdict), -_p_if_it_holds(part)))
    if deciding.verdict == HOLDS and (missing := [part for part in whole.parts if part.verdict != HOLDS]):
        lacking = "; ".join(f"{part.paper_says} ({part.verdict})" for part in missing)
        return replace(
            whole, measured=f"Every part that was tested holds, but not: {lacking}", verdict=UNDECIDED
        )
    return replace(whole, measured=deciding.measured, verdict=deciding.verdict)


def _p_if_it_holds(part: Claim) -> float:
    """Where every part holds, the claim is only as firm as the one with the largest p."""
    if part.verdict != HOLDS or part.hypothesis is None:
        return 0.0
    return part.hypothesis.difference.p(part.hypothesis.threshold)


def describe(difference: Difference) -> str:
    """In points, with its interval and the seeds behind it."""
    covers = f"{difference.seeds} seeds" if difference.seeds > 1 else "one seed"
    covers += " against several" * difference.against_one
    if not isfinite(difference.low):
        return f"{points(difference.mean)}, {covers}"
    interval = f"[{points(difference.low)}, {points(difference.high)}]"
    return f"{points(difference.mean)} {interval}, {covers}" + ", over writers only" * difference.writers_only


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
