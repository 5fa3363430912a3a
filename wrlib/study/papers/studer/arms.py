"""The runs of the pre-training study, paired into its two arms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.captions import trained_for
from wrlib.study.analysis.convergence import SMALL_GAIN, progress
from wrlib.study.analysis.differences import compare
from wrlib.study.results import Result, Study

SCORES = {"classification": "accuracy", "segmentation": "mean_iu", "crop_retrieval": "map"}
FLOORS = {"classification": "majority_accuracy", "segmentation": "floor_mean_iu"}  # of a constant guess
TRIPLET_MARGIN = 2.0  # the default of `crop_retrieval`
TASKS = {
    "kmnist": "characters",
    "kmnist-test": "characters",
    "digits": "characters",
    "clamm-script": "script",
    "synthetic-scripts": "script",
    "clamm-date": "date",
    "hands-century": "date",
}


@dataclass(frozen=True)
class Arms:
    notebook: str
    data: str
    network: str
    share: float  # of the labelled data
    scratch: list[Result]
    pretrained: list[Result]
    long: list[Result]  # from scratch, for longer
    patient: bool = False  # trained until validation stopped improving, not for a fixed budget

    @property
    def task(self) -> str:
        other = {"segmentation": "segmentation", "crop_retrieval": "writers"}
        return other.get(self.notebook) or TASKS.get(self.data, "classes")

    @property
    def runs(self) -> list[Result]:
        return self.scratch + self.pretrained + self.long

    @property
    def score(self) -> str:
        return SCORES[self.notebook]

    @property
    def trained(self) -> str:
        """For how long, in words."""
        return trained_for(self.runs[0])

    @cached_property
    def gain(self) -> Difference | None:
        return difference(self.pretrained, self.scratch)

    @property
    def p(self) -> float:
        """Of the test that gives `gain` its interval."""
        return self.gain.p() if self.gain and not self.gain.writers_only else math.nan

    def progress(self, arm: str) -> str:
        """Whether `scratch` or `pretrained` had stopped improving."""
        return progress(getattr(self, arm), self.long if arm == "scratch" else ())

    def learned_nothing(self, arm: str) -> bool:
        """Whether `scratch` or `pretrained` is within a point of always giving one answer."""
        runs = getattr(self, arm)
        floor = runs[0].scores.get(FLOORS.get(self.notebook))
        return floor is not None and mean(runs) < floor + SMALL_GAIN


def all_arms(study: Study) -> list[Arms]:
    found: dict[tuple, Arms] = {}
    for run in study.select(notebook=list(SCORES)):
        given = run.parameters
        network = " on ".join(filter(None, [given["network"], given.get("encoder")]))
        if given.get("triplet_margin", TRIPLET_MARGIN) != TRIPLET_MARGIN:
            network += f" (margin {given['triplet_margin']:g})"
        key = run.notebook, given["data"], network, given.get("labelled_share", 1.0)
        patient = bool(given.get("patience"))
        arms = found.setdefault((*key, patient), Arms(*key, [], [], [], patient))
        if given["weights"] != "scratch":
            arms.pretrained.append(run)
        else:
            (arms.long if given["stretch"] > 1 else arms.scratch).append(run)
    return list(found.values())


def values(runs: Sequence[Result]) -> list[float]:
    return [run.scores[SCORES[run.notebook]] for run in runs]


def mean(runs: Sequence[Result]) -> float:
    return fmean(values(runs))


def difference(a: Sequence[Result], b: Sequence[Result]) -> Difference | None:
    """A minus B. The interval covers the seeds, and for retrieval the writers too."""
    return compare(a, b, SCORES[a[0].notebook]) if a and b else None
