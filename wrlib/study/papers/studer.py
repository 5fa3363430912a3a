"""Studer et al. (2019), on ImageNet pre-training: its tables II to IV, and the claims that follow from them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from wrlib.study.analysis.verdicts import AGREES, Claim, JudgedClaim, Part, Runs, judge
from wrlib.study.results import Result, Study


class Task(NamedTuple):
    """A table of the paper, and which of our runs correspond to it."""

    title: str  # The paper's data set.
    notebook: str
    score: str
    data: list[str]  # Our data sets for this task. If empty, any that the notebook is run on.
    figures: dict[str, tuple[float, ...]]  # Each network's score in percent: from scratch, then pre-trained.

    @property
    def gains(self) -> dict[str, float]:
        """The paper's gain for each network. Its small baselines have none, since it does not pre-train them."""
        return {name: pair[1] - pair[0] for name, pair in self.figures.items() if len(pair) == 2}

    def gain(self, network: str) -> float:
        """Return the paper's gain from pre-training. For a network that it did not try, return its mean gain."""
        return round(self.gains.get(network, fmean(self.gains.values())), 2)


def _classes(title: str, data: list[str], **figures: tuple[float, ...]) -> Task:
    return Task(title, "classification", "accuracy", data, figures)


def _layout(title: str, data: str, **figures: tuple[float, ...]) -> Task:
    return Task(f"DIVA-HisDB {title}", "segmentation", "mean_iu", [data], figures)


TASKS = {
    "characters": _classes(
        "KMNIST", ["kmnist", "kmnist-test", "digits"], cnn3=(92.98,),
        vgg19_bn=(98.17, 98.35), inception_v3=(97.82, 98.51), resnet152=(97.27, 98.69), densenet121=(98.64, 98.56),
    ),
    "scripts": _classes(
        "CLaMM scripts", ["clamm-script", "hands-script"], cnn3=(12.4,),
        vgg19_bn=(42.5, 52.1), inception_v3=(46.5, 55.5), resnet152=(39.1, 49.3), densenet121=(47.3, 50.9),
    ),
    "dates": _classes(
        "CLaMM dates", ["clamm-date", "hands-century"], cnn3=(11.7,),
        vgg19_bn=(24.0, 36.1), inception_v3=(24.8, 35.4), resnet152=(20.6, 37.9), densenet121=(30.7, 36.4),
    ),
    "CB55": _layout("CB55", "hisdb-cb55", cnn5=(55.7,), segnet=(86.9, 72.9), deeplabv3=(92.9, 91.4)),
    "CSG18": _layout("CSG18", "hisdb-cs18", cnn5=(56.8,), segnet=(73.0, 75.3), deeplabv3=(69.8, 73.1)),
    "CSG863": _layout("CSG863", "hisdb-cs863", cnn5=(45.6,), segnet=(81.6, 61.9), deeplabv3=(85.5, 86.7)),
    "writers": Task(
        "Historical-WI", "crop_retrieval", "map", [],
        {"cnn3": (11.4,), "vgg19_bn": (14.6, 24.0), "inception_v3": (9.1, 26.1), "resnet152": (24.7, 22.1),
         "densenet121": (27.2, 34.6)},
    ),
}  # fmt: skip
NOTEBOOKS = list(dict.fromkeys(task.notebook for task in TASKS.values()))
MANUSCRIPTS = ["CB55", "CSG18", "CSG863"]
DEEP = ["vgg19_bn", "inception_v3", "resnet152", "densenet121"]
STAND_INS = ["resnet18", "resnet50"]  # Smaller networks that a laptop can train, which the paper did not try.
NAMES = {
    "vgg19_bn": "VGG19", "inception_v3": "InceptionV3", "resnet152": "ResNet-152", "densenet121": "DenseNet121",
    "resnet18": "ResNet-18", "resnet50": "ResNet-50", "deeplabv3": "DeepLabV3", "segnet": "SegNet",
    "cnn3": "the 3-layer CNN", "cnn5": "the 5-layer CNN",
}  # fmt: skip
FEWER_LABELS = 0.2  # The share of the labelled pages at which the paper's conjecture is tested.


def where(task: str, network: str, **more: Any) -> dict[str, Any]:
    """Return the arguments of `Study.select` for a network on a task, with all labels unless `more` says otherwise."""
    notebook, data = TASKS[task].notebook, TASKS[task].data
    selection = {"notebook": notebook, "network": network} | ({"data": data} if data else {})
    return selection | ({} if notebook == "crop_retrieval" else {"labelled_share": 1.0}) | more


def _arm(task: str, network: str, weights: str, **more: Any) -> Runs:
    return Runs(where(task, network, weights=weights, **more))


def _gain(task: str, network: str, **more: Any) -> Runs:
    return replace(_arm(task, network, "imagenet", **more), minus=_arm(task, network, "scratch", **more))


def _as_published(task: str, network: str) -> Part:
    """Build the part of a claim that says that pre-training moves a network's score as it does in the paper."""
    size, arms = TASKS[task].gain(network), [_arm(task, network, "imagenet"), _arm(task, network, "scratch")]
    sign, verb = (1, "gains") if size > 0 else (-1, "loses")
    first, second = arms[::sign]
    says = f"{NAMES[network]} {verb} on {task}"
    return Part(says, first, second, size=abs(size), score=TASKS[task].score, sign=sign)


def _helps(task: str) -> Claim:
    """Build the claim that pre-training helps with a task, leaving out the networks that lose in the paper."""
    losers = [network for network in DEEP if TASKS[task].gain(network) < 0]
    winners = [network for network in STAND_INS + DEEP if network not in losers]
    parts = [_as_published(task, network)._replace(case=NAMES[network]) for network in winners]
    exception = " ".join(f"The paper excepts {NAMES[network]}." for network in losers)
    return Claim(f"helps with {task}", f"Pre-training helps with {task}.", parts, exception)


def _beats(says: str, task: str, first: tuple[str, str], second: tuple[str, str]) -> Part:
    """Build the part of a claim that says that one network, with its weights, scores above another."""
    figures = TASKS[task].figures
    known = [figures[name][weights == "imagenet"] for name, weights in (first, second) if name in figures]
    size = round(known[0] - known[1], 2) if len(known) == 2 else None
    return Part(says, _arm(task, *first), _arm(task, *second), size=size, score=TASKS[task].score)


_WEIGHTS = {"scratch": "from scratch", "imagenet": "pre-trained"}
CLAIMS = [
    *map(_helps, ("characters", "scripts", "dates", "writers")),
    Claim(
        "segmentation, by network",
        "In segmentation, pre-training mostly helps DeepLabV3 a little, and mostly harms SegNet.",
        [_as_published(task, network) for task in MANUSCRIPTS for network in ("deeplabv3", "segnet")],
    ),
    Claim(
        "fewer labels gain more",
        "Segmentation gains little because labelled pixels are plentiful (a conjecture).",
        [
            Part(
                f"on {task}, DeepLabV3 gains more with {FEWER_LABELS:.0%} of the labels than with all",
                _gain(task, "deeplabv3", labelled_share=FEWER_LABELS),
                _gain(task, "deeplabv3"),
                score="mean_iu",
            )
            for task in MANUSCRIPTS
        ],
    ),
    Claim(
        "deep beats small",
        "Deep networks beat the small baselines.",
        [
            _beats(
                f"on {task}, {NAMES[network]} {words} beats {NAMES[small]}",
                task,
                (network, weights),
                (small, "scratch"),
            )
            for task in TASKS
            for small, *deep in [[*TASKS[task].figures, *STAND_INS * (task not in MANUSCRIPTS)]]
            for network in deep
            for weights, words in _WEIGHTS.items()
            if (task, network, weights)
            != ("writers", "inception_v3", "scratch")  # In the paper, this loses to cnn3.
        ],
        "A win also counts if the baseline learned nothing, which the task's table then says.",
    ),
    *(
        Claim(f"{task}, by network", says, [_as_published(task, network) for network in DEEP])
        for task, says in {
            "characters": "On characters, VGG, Inception and ResNet-152 gain, and DenseNet loses.",
            "scripts": "On scripts, each of the four deep networks gains.",
            "dates": "On dates, each of the four deep networks gains.",
            "writers": "On writers, VGG, Inception and DenseNet gain, and ResNet-152 loses.",
        }.items()
    ),
    Claim(
        "who gains most",
        "In classification, ResNet-152 gains most and DenseNet121 least.",
        [
            Part(
                f"on {task}, {NAMES[more]} gains more than {NAMES[less]}",
                _gain(task, more),
                _gain(task, less),
                size=round(TASKS[task].gain(more) - TASKS[task].gain(less), 2),
                score="accuracy",
            )
            for task in ("characters", "scripts", "dates")
            for more in DEEP
            for less in DEEP
            if more != less and (more == "resnet152" or less == "densenet121")
        ],
    ),
    Claim(
        "ResNet-152 is best",
        "Pre-trained ResNet-152 is the best model on characters and on dates.",
        [
            _beats(
                f"on {task}, pre-trained ResNet-152 beats {NAMES[network]} {words}",
                task,
                ("resnet152", "imagenet"),
                (network, weights),
            )
            for task in ("characters", "dates")
            for network in DEEP
            for weights, words in _WEIGHTS.items()
            if network != "resnet152"
        ],
    ),
]


def judged_claims(study: Study) -> list[JudgedClaim]:
    study = longest_trained(study)
    return [_with_caveat(judge(claim, study), study) for claim in CLAIMS]


def untried_networks(study: Study) -> list[str]:
    """Name the networks that the paper pre-trains, but that have no run in the study."""
    networks = dict.fromkeys(network for task in TASKS.values() for network in task.gains)
    return [NAMES[network] for network in networks if not study.select(notebook=NOTEBOOKS, network=network)]


def learned_nothing(runs: Sequence[Result]) -> bool:
    """Tell whether these are runs of segmentation, and all score no more than calling every pixel background."""
    return bool(runs) and all(
        run.notebook == "segmentation" and run.scores["mean_iu"] - run.scores["floor_mean_iu"] < 0.001
        for run in runs
    )


def wins_by_default(judged: JudgedClaim, study: Study) -> int:
    """Count the parts of a claim that hold against a network that learned nothing."""
    study = longest_trained(study)
    losers = [own.part.second for own in judged.tested if own.verdict == AGREES and own.part.second]
    return sum(learned_nothing(study.select(**loser.where)) for loser in losers)


def longest_trained(study: Study) -> Study:
    """Keep the runs of this paper's tasks. If a network was trained to convergence, drop its fixed-budget runs.

    The paper trains to convergence, and a short budget favours pre-trained weights. Runs whose training is
    lengthened by `stretch` have no pre-trained counterpart, and are left out.
    """

    def setting(run: Result) -> tuple:
        return run.notebook, *map(run.parameters.get, ("data", "network", "labelled_share"))

    runs = study.select(notebook=NOTEBOOKS, stretch=1)
    patient = {setting(run) for run in runs if run.parameters.get("patience")}
    return replace(
        study, results=[r for r in runs if r.parameters.get("patience") or setting(r) not in patient]
    )


def _with_caveat(judged: JudgedClaim, study: Study) -> JudgedClaim:
    """Name the networks on which a claim was judged, and those among them that had a fixed budget."""
    sides = [side for tested in judged.tested for side in (tested.part.first, tested.part.second) if side]
    runs = [run.parameters for side in sides for run in study.select(**side.where)]
    caveat = f"Judged on {', '.join(dict.fromkeys(NAMES[run['network']] for run in runs))}."
    if fixed := dict.fromkeys(NAMES[run["network"]] for run in runs if not run.get("patience")):
        caveat += f" Some runs of {', '.join(fixed)} had a fixed budget, which favours pre-training."
    return judged._replace(claim=judged.claim._replace(caveat=f"{caveat} {judged.claim.caveat}".strip()))
