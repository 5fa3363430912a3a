"""The claims of Studer et al., each judged from a study's runs.

The paper trains to convergence, and short training favours pre-trained weights. So a lead counts only over runs that
have stopped improving.
"""

from collections.abc import Sequence

from wrlib.study.analysis.convergence import IMPROVING, SETTLED
from wrlib.study.analysis.differences import Side, contrast
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, UNDECIDED, Claim, all_of, better, corrected
from wrlib.study.papers.studer.arms import Arms, all_arms, difference, mean
from wrlib.study.papers.studer.published import DEEP, LOSERS
from wrlib.study.results import Study

SMALL = ("cnn3", "cnn5")
ARMS = {"scratch": "from scratch", "pretrained": "pre-trained"}

Arm = tuple[Arms | None, str]


def pretraining_claims(study: Study) -> list[Claim]:
    everything = all_arms(study)
    full = [arms for arms in everything if arms.share == 1]
    return [
        *(gains_in_general(full, task) for task in ("characters", "script", "date", "writers")),
        sign_varies(full),
        fewer_pages_gain_more(everything),
        deep_beats_small(full),
        gains_by_network(
            full,
            "characters",
            "On KMNIST, VGG, Inception and ResNet gain significantly; DenseNet loses.",
            LOSERS["characters"],
        ),
        gains_by_network(full, "script", "On scripts, each of the four deep networks gains."),
        gains_by_network(full, "date", "On dates, each of the four deep networks gains."),
        gains_by_network(full, "writers", "On writers, all but ResNet152 gain.", LOSERS["writers"]),
        resnet_gains_most(full),
        resnet_is_best(full),
    ]


def gains_in_general(full: list[Arms], task: str) -> Claim:
    """The network that loses in the paper cannot count against it."""
    says = f"Pre-training helps with {task if task.endswith('s') else task + 's'}"
    says += f" (all but {LOSERS[task]})." if task in LOSERS else "."
    tried = [arms for arms in _longest_trained(full) if arms.task == task and arms.gain]
    return all_of(says, [_gains(arms) for arms in tried if arms.network != LOSERS.get(task)])


def gains_by_network(full: list[Arms], task: str, says: str, loser: str = "") -> Claim:
    parts = []
    for network in DEEP:
        arms = _find(full, task, network)
        if network == loser:
            parts.append(_leads(f"{network} loses", (arms, "scratch"), (arms, "pretrained")))
        else:
            parts.append(_leads(f"{network} gains", (arms, "pretrained"), (arms, "scratch")))
    return all_of(says, parts)


def sign_varies(full: list[Arms]) -> Claim:
    says = "In segmentation, pre-training sometimes helps and sometimes harms."
    gains = corrected([_gains(a) for a in _longest_trained(full) if a.task == "segmentation" and a.gain])
    if not gains:
        return Claim(says)
    signs = {gain.verdict for gain in gains}
    # Two or three cases of one sign do not rule out a fourth of the other.
    verdict = HOLDS if {HOLDS, CONTRADICTED} <= signs else UNDECIDED
    return Claim(says, "; ".join(gain.measured for gain in gains), verdict)


def fewer_pages_gain_more(everything: list[Arms]) -> Claim:
    parts = []
    for whole in (a for a in everything if a.task == "segmentation" and a.share == 1):
        fewer = [a for a in everything if _name(a) == _name(whole) and a.share < 1 and a.gain]
        if fewer:
            least = min(fewer, key=lambda arms: arms.share)
            what = f"{_name(whole)}, gain with {least.share:.0%} of the labels − with all"
            parts.append(_gains_more(_name(whole), what, least, whole))
    return all_of("Conjecture: segmentation gains little because labelled pixels are plentiful.", parts)


def deep_beats_small(full: list[Arms]) -> Claim:
    parts, full = [], _longest_trained(full)
    for deep in (arms for arms in full if arms.network not in SMALL):
        for small in (
            a for a in full if (a.notebook, a.data) == (deep.notebook, deep.data) and a.network in SMALL
        ):
            for arm, title in ARMS.items():
                if getattr(deep, arm) and (deep.network, deep.task, arm) != (
                    "inception_v3",
                    "writers",
                    "scratch",
                ):
                    parts.append(
                        _leads(
                            f"{_name(deep)} {title} beats {small.network}", (deep, arm), (small, "scratch")
                        )
                    )
    return all_of(
        "Deep networks beat the small baselines (all but Inception from scratch, on writers).", parts
    )


def resnet_gains_most(full: list[Arms]) -> Claim:
    orders = [("resnet152", other) for other in DEEP if other != "resnet152"]
    orders += [(other, "densenet121") for other in DEEP[:2]]
    parts = [
        _gains_more(
            f"{task}: {more} gains more than {less}",
            f"{task}: gain of {more} − of {less}",
            _find(full, task, more),
            _find(full, task, less),
        )
        for task in ("characters", "script", "date")
        for more, less in orders
    ]
    return all_of("In classification, ResNet152 gains most and DenseNet121 least.", parts)


def resnet_is_best(full: list[Arms]) -> Claim:
    parts = [
        _leads(
            f"{task}: it beats {network} {title}",
            (_find(full, task, "resnet152"), "pretrained"),
            (_find(full, task, network), arm),
        )
        for task in ("characters", "date")
        for network in DEEP
        if network != "resnet152"
        for arm, title in ARMS.items()
    ]
    return all_of("Pre-trained ResNet152 is the best model on KMNIST and on dates.", parts)


def _gains(arms: Arms) -> Claim:
    return _leads(f"{_name(arms)} gains", (arms, "pretrained"), (arms, "scratch"))


def _leads(says: str, first: Arm, second: Arm) -> Claim:
    (a, arm_a), (b, arm_b) = first, second
    if not (a and b and (lead := difference(getattr(a, arm_a), getattr(b, arm_b)))):
        return Claim(says)
    what = f"{_name(a)}, {ARMS[arm_a]} − {ARMS[arm_b] if a is b else f'{b.network} {ARMS[arm_b]}'}"
    ahead, behind = sorted([(a, arm_a), (b, arm_b)], key=lambda arm: -mean(getattr(*arm)))
    return better(says, what, lead, _doubt([behind], ahead))


def _gains_more(says: str, what: str, a: Arms | None, b: Arms | None) -> Claim:
    if not (a and b and a.gain and b.gain):
        return Claim(says)
    sides = [Side(1, a.pretrained), Side(-1, a.scratch), Side(-1, b.pretrained), Side(1, b.scratch)]
    return better(says, what, contrast(sides, a.score), _doubt([(a, "scratch"), (b, "scratch")]))


def _doubt(behind: Sequence[tuple[Arms, str]], *ahead: tuple[Arms, str]) -> str:
    """Those behind must have learned something and have stopped improving, and no others be still at it."""
    for arms, arm in behind:
        if arms.learned_nothing(arm):
            return f"{_arm_name(arms, arm)} does no better than a constant guess"
    unsettled = [(arms, arm) for arms, arm in behind if arms.progress(arm) != SETTLED]
    unsettled += [(arms, arm) for arms, arm in ahead if arms.progress(arm) == IMPROVING]
    return next((f"{_arm_name(arms, arm)} {arms.progress(arm)}" for arms, arm in unsettled), "")


def _longest_trained(full: list[Arms]) -> list[Arms]:
    """On data where some networks were trained to convergence, only those."""
    patient = {(arms.notebook, arms.data) for arms in full if arms.patient and arms.gain}
    return [arms for arms in full if arms.patient == ((arms.notebook, arms.data) in patient)]


def _find(full: list[Arms], task: str, network: str) -> Arms | None:
    found = [arms for arms in full if (arms.task, arms.network) == (task, network)]
    return max(found, key=lambda arms: arms.patient, default=None)


def _name(arms: Arms) -> str:
    return f"{arms.network} on {arms.data}"


def _arm_name(arms: Arms, arm: str) -> str:
    labels = f" with {arms.share:.0%} of the labels" if arms.share < 1 else ""
    return f"{arms.network} {ARMS[arm]}{labels}"
