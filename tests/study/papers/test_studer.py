from pathlib import Path

import numpy as np
import pytest

from wrlib.study.analysis.convergence import IMPROVING, UNKNOWN
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, NOT_RUN, UNDECIDED
from wrlib.study.papers.studer.arms import all_arms
from wrlib.study.papers.studer.claims import pretraining_claims
from wrlib.study.papers.studer.published import DEEP
from wrlib.study.papers.studer.tables import input_sizes
from wrlib.study.results import Result, Study


def planted_claims(sign, networks=DEEP, seeds=5, converged=1, floor=0.1):
    rng, runs = np.random.default_rng(0), []

    def add(notebook, data, network, gain, share=1.0):
        for seed in range(seeds):
            for weights, level in (("scratch", 0.5), ("imagenet", 0.5 + sign * gain)):
                given = {"data": data, "network": network, "weights": weights, "seed": seed, "stretch": 1}
                scores = dict.fromkeys(["accuracy", "mean_iu"], level + rng.normal(0, 0.005))
                scores |= {"converged": converged, "majority_accuracy": floor}
                runs.append(Result("", notebook, [], given | {"labelled_share": share}, scores, {}))

    for network, gain in zip(networks, (0.1, 0.1, 0.2, 0.05), strict=False):
        add("classification", "kmnist", network, -gain if network == "densenet121" else gain)
        add("classification", "clamm-script", network, gain)
        add("classification", "clamm-date", network, gain)
    add("segmentation", "hisdb-cs18", "deeplabv3", 0.05)
    add("segmentation", "hisdb-cs18", "deeplabv3", 0.2, share=0.1)
    add("segmentation", "hisdb-cs863", "deeplabv3", -sign * 0.05)
    return pretraining_claims(Study(Path(), {}, runs, {}))


def pretraining_verdicts(*arguments, **settings):
    return [claim.verdict for claim in planted_claims(*arguments, **settings)]


@pytest.mark.parametrize(("sign", "verdict"), [(1, HOLDS), (-1, CONTRADICTED)])
def test_planted_gains_from_pretraining(sign, verdict):
    verdicts = pretraining_verdicts(sign)
    assert [verdicts[claim] for claim in (0, 1, 2, 5, 7, 8, 9, 11, 12)] == [verdict] * 9
    assert verdicts[4] == (HOLDS if sign > 0 else UNDECIDED)  # two cases of one sign rule out no third


def test_runs_that_hit_their_cap_decide_nothing():
    assert set(pretraining_verdicts(1, converged=0)) == {UNDECIDED, NOT_RUN}


def test_a_doubt_names_the_share_of_labels_that_it_is_about():
    claims = planted_claims(1, converged=0)
    assert "nothing: deeplabv3 from scratch with 10% of the labels " in claims[5].measured
    assert "of the labels" not in claims[4].measured


@pytest.mark.parametrize(("longer", "state"), [(0.505, UNKNOWN), (0.55, IMPROVING), (None, UNKNOWN)])
def test_a_longer_run_cannot_show_that_a_fixed_budget_was_enough(longer, state):
    def run(weights, level, seed, stretch=1):
        given = {
            "data": "kmnist",
            "network": "resnet18",
            "weights": weights,
            "seed": seed,
            "stretch": stretch,
        }
        scores, details = {"accuracy": level + seed / 1000}, {"validation_by_rate": {"0.001": level}}
        return Result("", "classification", [], given, scores, details)

    runs = [run(*arm, seed) for arm in (("scratch", 0.5), ("imagenet", 0.7)) for seed in range(3)]
    runs += [run("scratch", longer, 0, stretch=4)] if longer else []
    claim = pretraining_claims(Study(Path(), {}, runs, {}))[0]
    assert claim.verdict == UNDECIDED and claim.measured.endswith(state)


def test_a_lead_over_a_constant_guess_decides_nothing():
    verdicts = pretraining_verdicts(1, ["resnet18"], floor=0.5)
    assert verdicts[:3] == [UNDECIDED] * 3


def test_other_networks_cannot_answer_for_the_papers_and_one_seed_decides_nothing():
    verdicts = pretraining_verdicts(1, ["resnet18"])
    assert verdicts[:3] == [HOLDS] * 3 and set(verdicts[7:]) == {NOT_RUN}
    assert set(pretraining_verdicts(1, seeds=1)) == {UNDECIDED, NOT_RUN}


def test_claims_without_runs_say_so():
    assert {claim.verdict for claim in pretraining_claims(Study(Path(), {}, [], {}))} == {NOT_RUN}


def test_a_caption_says_which_network_saw_which_size():
    shared = {"data": "kmnist", "weights": "scratch", "stretch": 1}
    sizes = [("resnet18", 32, 64), ("resnet18", 32, 64), ("inception_v3", 0, 16), ("cnn3", 32, 64)]
    runs = [
        Result(
            "", "classification", [], shared | {"network": name, "side": side, "batch_size": batch}, {}, {}
        )
        for name, side, batch in sizes
    ]
    assert input_sizes(all_arms(Study(Path(), {}, runs, {}))) == (
        "Input: 32 × 32 pixels in batches of 64 for resnet18, cnn3; "
        "the network's usual size in batches of 16 for inception_v3"
    )
