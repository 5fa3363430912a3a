"""The claims of Studer et al., each judged from a study's runs."""

from dataclasses import replace

from wrlib.metrics.intervals import Difference, welch
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, UNDECIDED, Claim, all_of, better, describe
from wrlib.study.papers.studer.arms import Arms, all_arms, difference, values
from wrlib.study.papers.studer.published import DEEP
from wrlib.study.results import Study

SMALL = ("cnn3", "cnn5")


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
            DEEP[3],
        ),
        gains_by_network(full, "script", "On scripts, each of the four deep networks gains."),
        gains_by_network(full, "date", "On dates, each of the four deep networks gains."),
        gains_by_network(full, "writers", "On writers, all but ResNet152 gain.", "resnet152"),
        resnet_gains_most(full),
        resnet_is_best(full),
    ]


def gains_in_general(full: list[Arms], task: str) -> Claim:
    says = f"Pre-training helps with {task if task.endswith('s') else task + 's'}."
    return all_of(says, [better(_name(a), _name(a), a.gain) for a in full if a.task == task and a.gain])


def gains_by_network(full: list[Arms], task: str, says: str, loser: str = "") -> Claim:
    parts = []
    for network in DEEP:
        arms = _find(full, task, network)
        if network == loser:
            loss = difference(arms.scratch, arms.pretrained) if arms else None
            parts.append(better(f"{network} loses", f"{network}, scratch − pre-trained", loss))
        else:
            parts.append(better(f"{network} gains", network, arms.gain if arms else None))
    return all_of(says, parts)


def sign_varies(full: list[Arms]) -> Claim:
    says = "In segmentation, pre-training sometimes helps and sometimes harms."
    gains = {_name(a): gain for a in full if a.task == "segmentation" and (gain := a.gain)}
    if not gains:
        return Claim(says)
    signs = {(gain.low > 0) - (gain.high < 0) for gain in gains.values()}
    verdict = HOLDS if {1, -1} <= signs else UNDECIDED if 0 in signs or len(gains) < 2 else CONTRADICTED
    return Claim(says, "; ".join(f"{name}: {describe(gain)}" for name, gain in gains.items()), verdict)


def fewer_pages_gain_more(everything: list[Arms]) -> Claim:
    parts = []
    for whole in (a for a in everything if a.task == "segmentation" and a.share == 1):
        fewer = [a for a in everything if _name(a) == _name(whole) and a.share < 1 and a.gain]
        if fewer:
            least = min(fewer, key=lambda arms: arms.share)
            what = f"{_name(whole)}, gain with {least.share:.0%} of the labels − with all"
            parts.append(better(_name(whole), what, _extra_gain(least, whole)))
    return all_of("Conjecture: segmentation gains little because labelled pixels are plentiful.", parts)


def deep_beats_small(full: list[Arms]) -> Claim:
    parts = []
    for deep in (arms for arms in full if arms.network not in SMALL):
        for small in (
            a for a in full if (a.notebook, a.data) == (deep.notebook, deep.data) and a.network in SMALL
        ):
            for arm, runs in (("from scratch", deep.scratch), ("pre-trained", deep.pretrained)):
                if runs and (deep.network, deep.task, arm) != ("inception_v3", "writers", "from scratch"):
                    what = f"{_name(deep)} {arm} − {small.network}"
                    parts.append(better(f"{_name(deep)} {arm}", what, difference(runs, small.scratch)))
    return all_of(
        "Deep networks beat the small baselines (all but Inception from scratch, on writers).", parts
    )


def resnet_gains_most(full: list[Arms]) -> Claim:
    orders = [("resnet152", other) for other in DEEP if other != "resnet152"]
    orders += [(other, "densenet121") for other in DEEP[:2]]
    parts = []
    for task in ("characters", "script", "date"):
        for more, less in orders:
            extra = _extra_gain(_find(full, task, more), _find(full, task, less))
            parts.append(better(f"{task}: {more} gains more than {less}", f"{task}: {more} − {less}", extra))
    return all_of("In classification, ResNet152 gains most and DenseNet121 least.", parts)


def resnet_is_best(full: list[Arms]) -> Claim:
    parts = []
    for task in ("characters", "date"):
        best = _find(full, task, "resnet152")
        for network in (network for network in DEEP if network != "resnet152"):
            other = _find(full, task, network)
            for arm in ("scratch", "pretrained"):
                lead = difference(best.pretrained, getattr(other, arm)) if best and other else None
                parts.append(
                    better(f"{task}: it beats {network}, {arm}", f"{task}: − {network}, {arm}", lead)
                )
    return all_of("Pre-trained ResNet152 is the best model on KMNIST and on dates.", parts)


def _extra_gain(a: Arms | None, b: Arms | None) -> Difference | None:
    if not (a and b and a.gain and b.gain):
        return None
    by_seed = [
        [
            pretrained - scratch
            for pretrained, scratch in zip(values(x.pretrained), values(x.scratch), strict=False)
        ]
        for x in (a, b)
    ]
    return replace(welch(*by_seed)[0], mean=a.gain.mean - b.gain.mean)


def _find(full: list[Arms], task: str, network: str) -> Arms | None:
    return next((arms for arms in full if (arms.task, arms.network) == (task, network)), None)


def _name(arms: Arms) -> str:
    return f"{arms.network} on {arms.data}"
