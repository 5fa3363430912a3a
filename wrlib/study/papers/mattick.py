"""Mattick et al. (2024), on learned patch aggregators: its ten claims, and the figures that its text gives.

The claims find their runs by the grid names of params/study.yml. The paper's figures are for Historical-WI. The
available copy of the paper lacks its tables, so most claims come without an effect size.
"""

from statistics import fmean
from typing import Any

from wrlib.study.analysis.verdicts import Claim, JudgedClaim, Part, Runs, judge, with_scores
from wrlib.study.results import Result, Study

TOP1 = {  # In percent. The paper calls Top-1 precision.
    "transformer": "about 83",
    "netvlad": "nearly 20 under the best",
    "netrvlad": "87.6 to 88.5",
}
ABLATION_TABLES = {"triplet": 2, "vicreg": 3, "infonce": 4}
PARAMETERS = {
    "patches": "about 2,000",
    "test_patches": "about 2,000",
    "features": 64,
    "clusters": 100,
    "layers": 3,
}
NAMES = {
    "mean": "mean pooling",
    "netvlad": "NetVLAD",
    "transformer": "the Transformer",
    "cross_entropy": "cross-entropy",
    "vicreg": "VICReg",
    "infonce": "InfoNCE",
    "mixed_infonce": "mixed InfoNCE",
    "triplet": "triplet",
}
LEARNED = ["netvlad", "transformer"]
LOSSES = ["cross_entropy", "vicreg", "infonce", "mixed_infonce", "triplet"]
ABLATIONS = ["layers", "erosion", "dilation"]
NEAR_ZERO = 0.03  # ReZero's α counts as near zero while a layer adds less than this share of its output.
DIP_WRITERS = 50  # The gallery size at which the paper's scaling curves dip.
SORTED_BY_SOURCE = ["writers", "historical-wi"]  # The data sets whose order of writers follows their sources.


def _main(**where: Any) -> Runs:
    return Runs({"grid": "main", **where})


def _change(grid: str | list[str], loss: str) -> Runs:
    """Select the gain of these grids' ablations over the plain Transformer with the same loss."""
    return Runs({"grid": grid, "loss": loss}, minus=_main(aggregator="transformer", loss=loss))


def _patches(prefix: str) -> Runs:
    return Runs({"grid": "patch_count"}, prefix)


_PLAIN, _BY_LOSS = _main(aggregator="transformer"), ("loss",)
CLAIMS = [
    Claim(
        "learned aggregators do not win",
        "No learned aggregator beats mean pooling, or two-stage NetRVLAD.",
        [
            *(
                Part(
                    f"{NAMES[name]} does not beat mean pooling",
                    _main(aggregator=name),
                    _main(aggregator="mean"),
                    better=False,
                    over=_BY_LOSS,
                )
                for name in LEARNED
            ),
            *(
                Part(
                    f"{NAMES[name]}, with its best loss, does not beat NetRVLAD",
                    Runs({"grid": "main", "aggregator": name}, best_loss=True),
                    Runs({"grid": "netrvlad"}),
                    better=False,
                    size=size,
                )
                for name, size in (("netvlad", -20), ("transformer", -5))
            ),
        ],
    ),
    Claim(
        "Transformer beats NetVLAD",
        "The Transformer beats NetVLAD.",
        [Part("the Transformer beats NetVLAD", _PLAIN, _main(aggregator="netvlad"), size=15, over=_BY_LOSS)],
    ),
    Claim(
        "VICReg is best",
        "VICReg is the best loss.",
        [
            Part(
                f"with {NAMES[name]}, VICReg beats {NAMES[loss]}",
                _main(aggregator=name, loss="vicreg"),
                _main(aggregator=name, loss=loss),
                size=size,
            )
            for name, size in (("netvlad", 4), ("transformer", None))
            for loss in LOSSES
            if loss != "vicreg"
        ],
    ),
    Claim(
        "mixing does not help",
        "Mixing writers does not help InfoNCE.",
        [
            Part(
                f"with {NAMES[name]}, mixing writers does not help",
                _main(aggregator=name, loss="mixed_infonce"),
                _main(aggregator=name, loss="infonce"),
                better=False,
            )
            for name in LEARNED
        ],
    ),
    Claim(
        "three layers are best",
        "Three Transformer layers beat one or two.",
        [
            Part(
                f"3 Transformer layers beat {layers}",
                _PLAIN,
                Runs({"grid": "layers", "layers": layers}),
                over=_BY_LOSS,
            )
            for layers in (1, 2)
        ],
    ),
    Claim(
        "erosion, dilation do not help",
        "Neither erosion nor dilation helps. Erosion harms more, and most with VICReg.",
        [
            *(
                Part(f"{change} does not help", Runs({"grid": change}), _PLAIN, better=False, over=_BY_LOSS)
                for change in ("erosion", "dilation")
            ),
            Part(
                "dilation beats erosion", Runs({"grid": "dilation"}), Runs({"grid": "erosion"}), over=_BY_LOSS
            ),
            *(
                Part(
                    f"erosion harms VICReg more than {NAMES[loss]}",
                    _change("erosion", loss),
                    _change("erosion", "vicreg"),
                )
                for loss in ("infonce", "triplet")
            ),
        ],
    ),
    Claim(
        "triplet is worst, but stable",
        "Triplet is the worst loss, and loses least in the ablations.",
        [
            *(
                Part(
                    f"{NAMES[loss]} beats triplet",
                    _main(aggregator=LEARNED, loss=loss),
                    _main(aggregator=LEARNED, loss="triplet"),
                    over=("aggregator",),
                )
                for loss in LOSSES
                if loss != "triplet"
            ),
            *(
                Part(
                    f"the ablations harm triplet less than {NAMES[loss]}",
                    _change(ABLATIONS, "triplet"),
                    _change(ABLATIONS, loss),
                )
                for loss in ("infonce", "vicreg")
            ),
        ],
        "The losses are averaged over NetVLAD and the Transformer, so one of them alone may have another worst loss. "
        "The paper also finds triplet the cheapest, which we cannot test: all losses see as many patches per step.",
    ),
    Claim(
        "α leaves zero",
        "ReZero's α does not stay near zero, even under weight decay.",
        [
            Part(
                f"the mean |α| ends above {NEAR_ZERO} {when} weight decay",
                Runs({"grid": "rezero"}, prefix),
                None,
                score="excess",
            )
            for when, prefix in (("under", "decayed_alpha_"), ("without", "free_alpha_"))
        ],
        "The difference is in hundredths of α.",
    ),
    Claim(
        "2,000 patches suffice",
        "About 2,000 patches a page are enough, and ensembles then add little.",
        [
            Part(
                "4,000 patches do not beat 2,000",
                _patches("single4000_"),
                _patches("single2000_"),
                better=False,
            ),
            Part(
                "an ensemble does not beat one subset of 2,000",
                _patches("ensemble2000_"),
                _patches("single2000_"),
                better=False,
            ),
        ],
        "A page with under 2,000 keypoints gives the same patches to both sides.",
    ),
    Claim(
        "order bends the curve",
        "The order of the writers bends the scaling curve near 50 writers.",
        [
            Part(
                "at 50 writers, the sources' order scores outside the range of 20 shuffled orders",
                Runs({"grid": "main", "data": SORTED_BY_SOURCE}, "order_"),
                None,
                score="excess",
            )
        ],
        "It is the mean over all aggregators and losses, and takes the order of the writers as fixed.",
    ),
]


def judged_claims(study: Study) -> list[JudgedClaim]:
    study = with_scores(study, [_scores_from_curves(run) for run in study.results])
    return [judge(claim, study) for claim in CLAIMS]


def main_findings(grid: str) -> list[Part]:
    """Return the comparisons behind the main findings, for one of the grids with a larger training budget."""

    def cell(aggregator: str, loss: str = "infonce") -> Runs:
        return Runs({"grid": grid, "aggregator": aggregator, "loss": loss, "weights": "scratch"})

    return [
        *(
            Part(f"with InfoNCE, {NAMES[name]} does not beat mean pooling", cell(name), cell("mean"), False)
            for name in LEARNED
        ),
        Part("with InfoNCE, the Transformer beats NetVLAD", cell("transformer"), cell("netvlad")),
        *(
            Part(f"with {NAMES[name]}, VICReg beats InfoNCE", cell(name, "vicreg"), cell(name))
            for name in LEARNED
        ),
    ]


def alpha_curves(run: Result) -> list[list[float]]:
    """Return the course of ReZero's α during training, for each layer that has one."""
    return [values for name, values in run.details.get("history", {}).items() if name.endswith("alpha")]


def _scores_from_curves(run: Result) -> dict[str, float]:
    """Score how far α ends above `NEAR_ZERO`, and how far the scaling curve lies outside its shuffled range."""
    scores = {}
    if alphas := alpha_curves(run):
        kind = "decayed" if run.parameters["alpha_decay"] else "free"
        scores[f"{kind}_alpha_excess"] = fmean(abs(curve[-1]) for curve in alphas) - NEAR_ZERO
    curve = run.details.get("scaling", {"writers": []})
    if DIP_WRITERS in curve["writers"][:-1]:
        ordered, low, high = (
            curve[name][curve["writers"].index(DIP_WRITERS)] for name in ("map", "map_low", "map_high")
        )
        scores["order_excess"] = max(ordered - high, low - ordered)
    return scores
