"""The claims of Mattick et al. that rest on ablations, timings and curves."""

from statistics import fmean

import numpy as np

from wrlib.metrics.intervals import Difference, Term, seed_noise, weighted_sum
from wrlib.study.analysis.convergence import SETTLED, progress
from wrlib.study.analysis.differences import compare
from wrlib.study.analysis.matched_runs import Measure, Pair, matched_pairs, matched_runs, rates_differ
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
from wrlib.study.papers.mattick.floors import first_does_not_lead, first_gains_more, first_leads
from wrlib.study.results import Result, Study

# An α that ends under the first has stayed near zero; one that ends above the second has left it.
ALPHA_NEAR_ZERO, ALPHA_AWAY = 0.01, 0.05
PAPER_PATCHES = 2000
# A page with fewer keypoints than this gives nearly the same patches however many are asked for.
CLEARLY_MORE_PATCHES = 3000
DIP_WRITERS = 50


def ablated(study: Study, factor: str, **values: object) -> list[Pair]:
    """The runs of the grid named after `factor`, each with its matched run in the main grid."""
    return matched_runs(study.select(grid=factor, **values), study.select(grid="main"), factor)


def _at_one_rate(pairs: list[Pair]) -> list[Pair]:
    """An ablation that also changes the learning rate cannot say which of the two mattered."""
    return [pair for pair in pairs if not rates_differ(pair)]


def three_layers_are_better(study: Study, measure: Measure) -> Claim:
    parts = []
    for layers in (1, 2):
        pairs = [(plain, changed) for changed, plain in _at_one_rate(ablated(study, "layers", layers=layers))]
        what = f"3 layers − {layers}, {losses_of(pairs)}"
        parts.append(first_leads(f"3 layers beat {layers}", what, pairs, study, measure))
    return all_of("One or two layers are worse than three.", parts)


def morphology_does_not_help(study: Study, measure: Measure) -> Claim:
    parts = []
    for factor in ("erosion", "dilation"):
        pairs = _at_one_rate(ablated(study, factor))
        what = f"{factor} − none, {losses_of(pairs)}"
        parts.append(first_does_not_lead(f"{factor} does not help", what, pairs, study, measure))
    pairs = _at_one_rate(
        matched_runs(study.select(grid="dilation"), study.select(grid="erosion"), "erosion", "dilation")
    )
    parts.append(
        first_leads("erosion harms more", f"dilation − erosion, {losses_of(pairs)}", pairs, study, measure)
    )
    for loss in ("infonce", "triplet"):
        other, vicreg = (_at_one_rate(ablated(study, "erosion", loss=name)) for name in (loss, "vicreg"))
        matched = matched_pairs(other, vicreg, "loss")
        what = f"harm of erosion to vicreg − to {loss}"
        parts.append(
            first_gains_more(f"erosion harms vicreg more than {loss}", what, matched, study, measure)
        )
    return all_of(
        "Neither erosion nor dilation helps; erosion harms most, and most of all with VICReg.", parts
    )


def triplet_is_stable(study: Study, measure: Measure) -> list[Claim]:
    """By how much the ablations lose on average."""

    def changes(loss: str) -> list[Pair]:
        factors = ("layers", "erosion", "dilation")
        return _at_one_rate([pair for factor in factors for pair in ablated(study, factor, loss=loss)])

    parts = []
    for loss in ("infonce", "vicreg"):
        matched = matched_pairs(changes("triplet"), changes(loss), "loss")
        what = f"mean harm of an ablation to {loss} − to triplet"
        parts.append(first_gains_more(f"triplet is more stable than {loss}", what, matched, study, measure))
    return parts


def triplet_is_cheap(study: Study) -> Claim:
    says = "triplet takes half of VICReg's time an epoch"
    pairs = matched_runs(
        study.select(grid="main", loss="triplet"), study.select(grid="main", loss="vicreg"), "loss"
    )
    if not pairs:
        return Claim(says)
    measured = "every loss gets the same patches a step here"
    ratios = [a.scores["train_seconds"] / b.scores["train_seconds"] for a, b in pairs if a.device == b.device]
    if ratios:
        measured += f"; time ratio {np.median(ratios):.2f} on the same hardware"
    return Claim(says, measured, UNTESTABLE)


def alpha_curves(run: Result) -> dict[str, list[float]]:
    return {name: values for name, values in run.details["history"].items() if name.endswith("alpha")}


def alpha_leaves_zero(study: Study) -> Claim:
    parts = []
    for decayed, name in ((False, "without weight decay"), (True, "under weight decay")):
        says = f"α leaves zero {name}"
        runs = [run for run in study.select(grid="rezero") if bool(run.parameters["alpha_decay"]) == decayed]
        parts.append(_alpha_grows(says, f"mean final |α| {name}", runs) if runs else Claim(says))
    return all_of("ReZero's α does not stay near zero, even under weight decay.", parts[::-1])


def _alpha_grows(says: str, what: str, runs: list[Result]) -> Claim:
    """Every α starts at zero, so one that is still there tells nothing until training has converged."""
    sizes = np.array([[fmean(abs(curve[-1]) for curve in alpha_curves(run).values())] for run in runs])
    measured = f"{what}: {sizes.mean():.3f}"
    if len(runs) == 1:
        return Claim(
            says, f"{measured}. This decides nothing: it is one run, which {progress(runs)}", UNDECIDED
        )
    # With and without decay are two tests.
    size = weighted_sum([Term(1, sizes, seed_noise([sizes], np.ones(1)))], np.ones(1)).among(2)
    measured += f" [{size.low:.3f}, {size.high:.3f}], {len(runs)} seeds"
    if size.low > ALPHA_AWAY:
        return Claim(says, measured, HOLDS)
    if (state := progress(runs)) != SETTLED:
        return Claim(says, f"{measured}. This decides nothing: the network {state}", UNDECIDED)
    return Claim(says, measured, CONTRADICTED if size.high < ALPHA_NEAR_ZERO else UNDECIDED)


def enough_patches(study: Study, score: str) -> Claim:
    says = "About 2,000 patches a page are enough, and subset ensembles then add little."
    runs = study.select(grid="patch_count")
    if not runs:
        return Claim(says)
    counts, keypoints = sorted(runs[0].parameters["counts"]), runs[0].scores["keypoints"]

    def step(new: str, old: str) -> Difference:
        return compare(runs, runs, score, new, old)

    pages = f"the median page has {keypoints:,.0f} keypoints"
    if min(keypoints, counts[-1]) < CLEARLY_MORE_PATCHES or PAPER_PATCHES not in counts:
        needs = f"needs draws of {PAPER_PATCHES:,} and of at least {CLEARLY_MORE_PATCHES:,} patches a page"
        return Claim(says, f"{needs}: {pages}, and up to {counts[-1]:,} were drawn", UNTESTABLE)
    paper = f"single{PAPER_PATCHES}_"
    more, ensemble = step(f"single{counts[-1]}_", paper), step(f"ensemble{PAPER_PATCHES}_", paper)
    network = "for a {aggregator} trained on views of {patches} patches".format(**runs[0].parameters)
    setting = f"{network}, where {pages}"
    parts = [
        no_better("more patches add little", f"up to {counts[-1]:,} patches − 2,000, {setting}", more),
        no_better("an ensemble adds little", f"ensemble − one subset of 2,000, {setting}", ensemble),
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


def losses_of(pairs: list[Pair]) -> str:
    losses = sorted({run.parameters["loss"] for run, _ in pairs})
    return f"with {losses[0]}" if len(losses) == 1 else f"mean of {len(losses)} losses"
