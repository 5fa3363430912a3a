"""Whether a study's two-stage NetRVLAD is a fair rival of the learned aggregators."""

from statistics import fmean

from wrlib.study.analysis.convergence import SETTLED, progress
from wrlib.study.results import Result, Study

# On Historical-WI, NetRVLAD is about level with RootSIFT-VLAD in Top-1, so that is its yardstick on other data.
FAR_UNDER = 0.05


def two_stage_runs(study: Study) -> list[Result]:
    return study.select(grid="netrvlad") or study.select(grid="netrvlad_brief")


def doubt_about(runs: list[Result], study: Study) -> str:
    """Why these runs of NetRVLAD can decide nothing, or "" if they can."""
    doubts = [f"NetRVLAD {state}"] if (state := progress(runs)) != SETTLED else []
    if sift := study.select(notebook="sift_vlad", pooling="gmp", exemplar_svm=False):
        gap = fmean(run.scores["top1"] for run in sift) - fmean(run.scores["top1"] for run in runs)
        if gap > FAR_UNDER:
            doubts.append(
                f"NetRVLAD is {100 * gap:.1f} points of Top-1 under RootSIFT-VLAD, far from its published strength"
            )
    return ", and ".join(doubts)
