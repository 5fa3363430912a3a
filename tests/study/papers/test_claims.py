from pathlib import Path

import numpy as np
import pytest

from wrlib.metrics.intervals import Difference, welch
from wrlib.metrics.top4 import top4_map
from wrlib.study.analysis.matched_runs import Measure
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, NOT_RUN, UNDECIDED, UNTESTABLE, no_better
from wrlib.study.papers.mattick.claims import LOSSES, aggregator_claims
from wrlib.study.papers.studer.claims import pretraining_claims
from wrlib.study.papers.studer.published import DEEP
from wrlib.study.results import Result, Study, told_apart

PLAIN = {"aggregator": "transformer", "layers": 3, "erosion": 0, "dilation": 0, "data": "hands", "seed": 0}


def planted(grid, level, rng, noise, **parameters):
    sums = level + rng.normal(0, noise, 100)
    table = {"writers": "x", "queries": [1] * 100, "map": sums}
    details = {"per_writer": table, "mean_per_writer": table, "scaling": {"writers": [10]}}
    details["history"] = {"layers.0.alpha": [0, level]}
    scores = {"map": sums.mean(), "val_map": sums.mean(), "train_seconds": 1}
    return Result("", "aggregator_loss", [grid], PLAIN | parameters, scores, details)


def aggregator_verdicts(sign, noise=0.01):
    """With a `sign` of 1 every effect is as the paper says, and with -1 it is the opposite."""
    rng, runs = np.random.default_rng(0), []
    by_loss = {"vicreg": 0.1, "infonce": 0.05, "mixed_infonce": 0.02, "cross_entropy": 0, "triplet": -0.1}

    def add(grid, effect, **parameters):
        runs.append(planted(grid, 0.5 + sign * effect, rng, noise, **parameters))

    for aggregator, effect in {"mean": 0.1, "transformer": 0, "netvlad": -0.1}.items():
        for loss in LOSSES:
            add("main", effect + by_loss[loss], aggregator=aggregator, loss=loss)
    add("netrvlad", 0.3)
    for loss, harm in {"vicreg": 0.2, "infonce": 0.1, "triplet": 0.02}.items():
        for factor, value, share in (
            ("layers", 1, 0.5),
            ("layers", 2, 0.3),
            ("erosion", 0.1, 1),
            ("dilation", 0.1, 0.2),
        ):
            add(factor, by_loss[loss] - share * harm, loss=loss, **{factor: value})
    runs += [planted("rezero", 0.2 * (sign > 0), rng, 0, alpha_decay=decay) for decay in (0, 1)]
    return [claim.verdict for claim in aggregator_claims(Study(Path(), {}, runs, {}), Measure())]


def test_planted_effects_hold_and_their_opposites_contradict():
    assert aggregator_verdicts(1) == [HOLDS] * 8 + [NOT_RUN, UNTESTABLE]
    assert aggregator_verdicts(-1) == [CONTRADICTED] * 8 + [NOT_RUN, UNTESTABLE]


def test_noise_decides_nothing_not_even_that_something_does_not_help():
    assert aggregator_verdicts(0.01, noise=0.5)[1:5] == [UNDECIDED] * 4


def test_claims_without_runs_say_so():
    empty = Study(Path(), {}, [], {})
    assert {c.verdict for c in aggregator_claims(empty, Measure()) + pretraining_claims(empty)} == {NOT_RUN}


def pretraining_verdicts(sign, networks=DEEP, seeds=5):
    rng, runs = np.random.default_rng(0), []

    def add(notebook, data, network, gain, share=1.0):
        for seed in range(seeds):
            for weights, level in (("scratch", 0.5), ("imagenet", 0.5 + sign * gain)):
                given = {"data": data, "network": network, "weights": weights, "seed": seed, "stretch": 1}
                scores = dict.fromkeys(["accuracy", "mean_iu"], level + rng.normal(0, 0.005))
                runs.append(Result("", notebook, [], given | {"labelled_share": share}, scores, {}))

    for network, gain in zip(networks, (0.1, 0.1, 0.2, 0.05), strict=False):
        add("classification", "kmnist", network, -gain if network == "densenet121" else gain)
        add("classification", "clamm-script", network, gain)
        add("classification", "clamm-date", network, gain)
    add("segmentation", "hisdb-cs18", "deeplabv3", 0.05)
    add("segmentation", "hisdb-cs18", "deeplabv3", 0.2, share=0.1)
    add("segmentation", "hisdb-cs863", "deeplabv3", -sign * 0.05)
    return [claim.verdict for claim in pretraining_claims(Study(Path(), {}, runs, {}))]


@pytest.mark.parametrize(("sign", "verdict"), [(1, HOLDS), (-1, CONTRADICTED)])
def test_planted_gains_from_pretraining(sign, verdict):
    verdicts = pretraining_verdicts(sign)
    assert [verdicts[claim] for claim in (1, 2, 4, 5, 7, 8, 9, 11, 12)] == [verdict] * 9


def test_other_networks_cannot_answer_for_the_papers_and_one_seed_decides_nothing():
    verdicts = pretraining_verdicts(1, ["resnet18"])
    assert verdicts[:3] == [HOLDS] * 3 and set(verdicts[7:]) == {NOT_RUN}
    assert set(pretraining_verdicts(1, seeds=1)) == {UNDECIDED, NOT_RUN}


def test_a_gain_that_may_lie_under_the_margin_contradicts_nothing():
    assert no_better("", "", Difference(0.005, 0.001, 0.025, 1)).verdict == UNDECIDED


def test_other_settings_are_not_taken_for_seeds():
    runs = [Result("", "", [], {"loss": "a", "steps": steps, "seed": 0}, {}, {}) for steps in (1, 2)]
    assert [run.parameters["loss"] for run in told_apart(runs, "loss")] == ["a, steps 1", "a, steps 2"]


def test_welch_by_hand():
    difference, p = welch([3, 5], [0, 2])  # t = 3 / √2 with 2 degrees of freedom
    assert p == pytest.approx(1 - (4.5 / 6.5) ** 0.5)
    assert difference.high == pytest.approx(3 + 4.3027 * 2**0.5, abs=1e-3)


def test_the_top4_variant_by_hand():
    angles = np.radians([0, 10, 25, 60, 80])
    # Of writer a, the first two find each other first; b's two pages find each other second and third.
    assert top4_map(np.c_[np.cos(angles), np.sin(angles)], list("aabcb")) == pytest.approx(0.5)
