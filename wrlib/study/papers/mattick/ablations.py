"""The claims of Mattick et al. that rest on ablations, timings and curves."""

from statistics import fmean

import numpy as np

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.matched_runs import Measure, Pair, extra_gain, gain, matched_pairs, matched_runs
from wrlib.study.analysis.verdicts import (
    CONTRADICTED,
    HOLDS,
    UNDECIDED,
    UNTESTABLE,
    Claim,
    all_of,
    better,
    no_better,
)
from wrlib.study.results import Result, Study
from wrlib.study.steps.scoring import compare

# An α that never reaches the first has stayed near zero; one that ends above the second has left it.
ALPHA_NEAR_ZERO, ALPHA_AWAY = 0.01, 0.05
PAPER_PATCHES = 2000
DIP_WRITERS = 50


def ablated(study: Study, factor: str, **values: object) -> list[Pair]:
    """The runs of the grid named after `factor`, each with its matched run in the main grid."""
    return matched_runs(study.select(grid=factor, **values), study.select(grid="main"), factor)


def three_layers_are_better(study: Study, measure: Measure) -> Claim:
    parts = []
    for layers in (1, 2):
        pairs = [(plain, changed) for changed, plain in ablated(study, "layers", layers=layers)]
        what = f"3 layers − {layers}, {_losses(pairs)}"
        parts.append(better(f"3 layers beat {layers}", what, gain(pairs, measure)))
    return all_of("One or two layers are worse than three.", parts)


def morphology_does_not_help(study: Study, measure: Measure) -> Claim:
    parts = []
    for factor in ("erosion", "dilation"):
        pairs = ablated(study, factor)
        what = f"{factor} − none, {_losses(pairs)}"
        parts.append(no_better(f"{factor} does not help", what, gain(pairs, measure)))
    pairs = matched_runs(study.select(grid="dilation"), study.select(grid="erosion"), "erosion", "dilation")
    parts.append(better("erosion harms more", f"dilation − erosion, {_losses(pairs)}", gain(pairs, measure)))
    for loss in ("infonce", "triplet"):
        matched = matched_pairs(
            ablated(study, "erosion", loss=loss), ablated(study, "erosion", loss="vicreg"), "loss"
        )
        what = f"harm of erosion to vicreg − to {loss}"
        parts.append(better(f"erosion harms vicreg more than {loss}", what, extra_gain(matched, measure)))
    return all_of(
        "Neither erosion nor dilation helps; erosion harms most, and most of all with VICReg.", parts
    )


def triplet_is_stable(study: Study, measure: Measure) -> list[Claim]:
    """By the mean size of the change that an ablation makes, whichever its direction."""

    def changes(loss: str) -> list[Pair]:
        return [
            pair for name in ("layers", "erosion", "dilation") for pair in ablated(study, name, loss=loss)
        ]

    def upwards(pair: Pair) -> Pair:
        return pair if measure.of(pair[0]) >= measure.of(pair[1]) else pair[::-1]

    parts = []
    for loss in ("infonce", "vicreg"):
        matched = [
            (upwards(p), upwards(q)) for p, q in matched_pairs(changes(loss), changes("triplet"), "loss")
        ]
        what = f"mean change under ablation, {loss} − triplet"
        parts.append(better(f"triplet is more stable than {loss}", what, extra_gain(matched, measure)))
    return parts


def triplet_is_cheap(study: Study) -> Claim:
    says = "triplet takes half of VICReg's time an epoch"
    pairs = matched_runs(
        study.select(grid="main", loss="triplet"), study.select(grid="main", loss="vicreg"), "loss"
    )
    if not pairs:
        return Claim(says)
    ratio = np.median([a.scores["train_seconds"] / b.scores["train_seconds"] for a, b in pairs])
    return Claim(says, f"every loss gets the same patches a step here; time ratio {ratio:.2f}", UNTESTABLE)


def alpha_curves(run: Result) -> dict[str, list[float]]:
    return {name: values for name, values in run.details["history"].items() if name.endswith("alpha")}


def alpha_leaves_zero(study: Study) -> Claim:
    parts = []
    for decayed, name in ((False, "without weight decay"), (True, "under weight decay")):
        says = f"α leaves zero {name}"
        runs = [run for run in study.select(grid="rezero") if bool(run.parameters["alpha_decay"]) == decayed]
        sizes = [fmean(abs(curve[-1]) for curve in alpha_curves(run).values()) for run in runs]
        if not sizes:
            parts.append(Claim(says))
            continue
        low, high = min(sizes), max(sizes)
        peak = max(abs(alpha) for run in runs for curve in alpha_curves(run).values() for alpha in curve)
        verdict = HOLDS if low > ALPHA_AWAY else CONTRADICTED if peak < ALPHA_NEAR_ZERO else UNDECIDED
        spread = f"{low:.3f} to {high:.3f} in {len(sizes)} runs" if len(sizes) > 1 else "one run"
        parts.append(
            Claim(says, f"mean final |α| {name}: {fmean(sizes):.3f} (peak {peak:.3f}), {spread}", verdict)
        )
    return all_of("ReZero's α does not stay near zero, even under weight decay.", parts[::-1])


def enough_patches(study: Study, score: str) -> Claim:
    says = "About 2,000 patches a page are enough, and subset ensembles then add little."
    runs = study.select(grid="patch_count")
    if not runs:
        return Claim(says)
    counts, keypoints = sorted(runs[0].parameters["counts"]), runs[0].scores["keypoints"]

    def step(new: str, old: str) -> Difference:
        return compare(runs, runs, score, new, old)

    # A page with fewer keypoints gives nearly the same patches however many are asked for.
    if keypoints < 2 * PAPER_PATCHES or PAPER_PATCHES not in counts[:-1]:
        why = f"the median page has {keypoints:,.0f} keypoints, and up to {counts[-1]:,} were drawn"
        return Claim(says, f"needs {2 * PAPER_PATCHES:,} patches a page: {why}", UNTESTABLE)
    paper = f"single{PAPER_PATCHES}_"
    more, ensemble = step(f"single{counts[-1]}_", paper), step(f"ensemble{PAPER_PATCHES}_", paper)
    parts = [
        no_better("more patches add little", f"{counts[-1]:,} patches − 2,000, on pages", more),
        no_better("an ensemble adds little", "ensemble − one subset of 2,000, on pages", ensemble),
    ]
    return all_of(says, parts)


def dip_comes_from_order(study: Study, score: str) -> Claim:
    says = "The dip of the scaling curve near 50 writers comes from the order of the writers."
    runs = study.select(grid="main")
    if not runs:
        return Claim(says)
    curves = [run.details["scaling"] for run in runs]
    if not runs[0].parameters["data"].startswith("historical-wi") or DIP_WRITERS not in curves[0]["writers"]:
        return Claim(says, "the order is Historical-WI's; these writers' ids are arbitrary", UNTESTABLE)
    at = curves[0]["writers"].index(DIP_WRITERS)
    mean, low, high = (
        fmean(curve[score + band][at] - curve[score][at] for curve in curves)
        for band in ("_mean", "_low", "_high")
    )
    seeds = len({run.parameters["seed"] for run in runs})
    what = "shuffled − canonical order at 50 writers, with the range of the shuffles"
    return better(says, what, Difference(mean, low, high, seeds))


def _losses(pairs: list[Pair]) -> str:
    losses = sorted({run.parameters["loss"] for run, _ in pairs})
    return f"with {losses[0]}" if len(losses) == 1 else f"mean of {len(losses)} losses"
