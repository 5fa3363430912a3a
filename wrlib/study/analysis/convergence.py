"""Whether runs had stopped improving, as far as their validation scores show."""

from collections.abc import Sequence
from statistics import fmean

from wrlib.study.results import Result

SETTLED, IMPROVING, UNKNOWN = "has stopped improving", "is still improving", "may still be improving"
SMALL_GAIN = 0.01  # on validation
LEAST_VALIDATIONS = 8  # for a curve to show its end
VALIDATION_PATCHES = 128  # of a page while training, where more would take longer than the steps between


def progress(runs: Sequence[Result], longer: Sequence[Result] = ()) -> str:
    """By the runs' patience, else by the last quarter of their curves.

    `longer` runs of the same kind can show a gain. One score of each is too noisy to show that there is none.
    """
    if all("converged" in run.scores for run in runs):
        return SETTLED if all(run.scores["converged"] for run in runs) else IMPROVING
    curves = [run.details.get("validation", {}).get("score", []) for run in runs]
    if min(map(len, curves)) >= LEAST_VALIDATIONS:
        gain = fmean(max(curve) - max(curve[: len(curve) * 3 // 4]) for curve in curves)
        return IMPROVING if gain > SMALL_GAIN else SETTLED
    gain = fmean(map(best_validation, longer)) - fmean(map(best_validation, runs)) if longer else 0
    return IMPROVING if gain > SMALL_GAIN else UNKNOWN


def best_validation(run: Result) -> float:
    return max(run.details["validation_by_rate"].values())
