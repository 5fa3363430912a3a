"""Whether a study's two-stage NetRVLAD and its learned aggregators are fair rivals."""

from statistics import fmean

from wrlib.study.analysis.convergence import SETTLED, progress
from wrlib.study.results import Result, Study

# RootSIFT-VLAD is a rough yardstick of NetRVLAD's published strength on other data; docs/methods.md says why.
FAR_UNDER = 0.05


def two_stage_runs(study: Study) -> list[Result]:
    return study.select(grid="netrvlad") or study.select(grid="netrvlad_brief")


def doubt_about(runs: list[Result], study: Study) -> str:
    """Why a lead over these runs of NetRVLAD can decide nothing, or "" if they can."""
    doubts = [f"NetRVLAD {state}"] if (state := progress(runs)) != SETTLED else []
    if sift := study.select(notebook="sift_vlad", pooling="gmp", exemplar_svm=False):
        gap = fmean(run.scores["top1"] for run in sift) - fmean(run.scores["top1"] for run in runs)
        if gap > FAR_UNDER:
            doubts.append(
                f"NetRVLAD is {100 * gap:.1f} points of Top-1 under RootSIFT-VLAD, "
                "so it may be short of its published strength"
            )
    return ", and ".join(doubts)


def doubt_about_rival(runs: list[Result], name: str = "") -> str:
    """Runs that are behind must have stopped improving. Without a `name`, they go by their aggregator's."""
    name, state = name or runs[0].parameters["aggregator"], progress(runs)
    return "" if state == SETTLED else f"{name} {state} at the end of its budget"
