"""A paper's claim, and the rules that turn a measured interval into its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from wrlib.metrics.intervals import Difference

HOLDS = "holds"
CONTRADICTED = "contradicted"
UNDECIDED = "undecided at this budget"
NOT_RUN = "not run"
UNTESTABLE = "cannot be tested here"

MARGIN = 0.02  # a gain of less than two points counts as no help


@dataclass(frozen=True)
class Claim:
    paper_says: str
    measured: str = ""
    verdict: str = NOT_RUN
    parts: tuple["Claim", ...] = ()


def better(paper_says: str, what: str, difference: Difference | None) -> Claim:
    """The claim that the difference, which `what` names, is above zero. None stands for missing runs."""
    if difference is None:
        return Claim(paper_says)
    verdict = HOLDS if difference.low > 0 else CONTRADICTED if difference.high < 0 else UNDECIDED
    return Claim(paper_says, f"{what}: {describe(difference)}", verdict)


def no_better(paper_says: str, what: str, difference: Difference | None, margin: float = MARGIN) -> Claim:
    """The claim of no gain. Including zero does not show that: the interval must end below `margin`."""
    if difference is None:
        return Claim(paper_says)
    verdict = HOLDS if difference.high < margin else CONTRADICTED if difference.low > margin else UNDECIDED
    return Claim(paper_says, f"{what}: {describe(difference)}", verdict)


def all_of(paper_says: str, parts: Sequence[Claim]) -> Claim:
    """One contradicted part contradicts the claim, and it holds only if every testable part ran and holds."""
    ran = [part for part in parts if part.verdict != NOT_RUN]
    if not ran:
        return Claim(paper_says, parts=tuple(parts))
    order = [CONTRADICTED, UNDECIDED, HOLDS, UNTESTABLE]
    deciding = min(ran, key=lambda part: order.index(part.verdict))
    incomplete = deciding.verdict == HOLDS and len(ran) < len(parts)
    return Claim(paper_says, deciding.measured, UNDECIDED if incomplete else deciding.verdict, tuple(parts))


def describe(difference: Difference) -> str:
    """In points, with what the interval covers."""
    covers = f"{difference.seeds} seeds" if difference.seeds > 1 else "one seed"
    interval = f" [{points(difference.low)}, {points(difference.high)}]" if isfinite(difference.low) else ""
    return f"{points(difference.mean)}{interval}, {covers}" + " against one" * difference.against_one


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")
