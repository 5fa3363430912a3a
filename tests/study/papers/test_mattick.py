from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from wrlib.study.analysis import show
from wrlib.study.analysis.matched_runs import Measure
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, NOT_RUN, UNDECIDED, UNTESTABLE, Claim
from wrlib.study.papers.mattick.ablations import (
    alpha_leaves_zero,
    enough_patches,
    three_layers_are_better,
    triplet_is_cheap,
)
from wrlib.study.papers.mattick.claims import (
    LOSSES,
    aggregator_claims,
    simple_pipelines_win,
    transformer_beats_netvlad,
)
from wrlib.study.papers.mattick.floors import gain_from_training
from wrlib.study.results import Result, Study

PLAIN = {"aggregator": "transformer", "layers": 3, "erosion": 0, "dilation": 0, "data": "hands", "seed": 0}


def planted(grid, level, rng, noise, converged=1, notebook="aggregator_loss", **parameters):
    sums = level + rng.normal(0, noise, 100)
    details = {
        "per_writer": {"writers": "x", "queries": [1] * 100, "map": sums},
        "scaling": {"writers": [10]},
    }
    details["history"] = {"layers.0.alpha": [0, level]}
    scores = dict.fromkeys(["map", "top1", "val_map"], sums.mean()) | {
        "train_seconds": 1,
        "converged": converged,
    }
    return Result("", notebook, [grid], PLAIN | parameters, scores, details)


def aggregator_verdicts(sign, noise=0.01, seeds=3, draw=0, floor=0.0, converged=1):
    """With a `sign` of 1 every effect is as the paper says, and with -1 it is the opposite."""
    rng, runs = np.random.default_rng(draw), []
    by_loss = {"vicreg": 0.1, "infonce": 0.05, "mixed_infonce": 0.02, "cross_entropy": 0, "triplet": -0.1}

    def add(grid, effect, **parameters):
        runs.extend(
            planted(grid, 0.5 + sign * effect, rng, noise, converged, seed=seed, **parameters)
            for seed in range(seeds)
        )

    for aggregator, effect in {"mean": 0.1, "transformer": 0, "netvlad": -0.1}.items():
        runs.append(planted("untrained", floor, rng, 0, notebook="untrained", aggregator=aggregator))
        for loss in LOSSES:
            add("main", effect + by_loss[loss], aggregator=aggregator, loss=loss)
    add("netrvlad", 0.3, notebook="netrvlad")
    for loss, harm in {"vicreg": 0.2, "infonce": 0.1, "triplet": 0.02}.items():
        for factor, value, share in (
            ("layers", 1, 0.5),
            ("layers", 2, 0.3),
            ("erosion", 0.1, 1),
            ("dilation", 0.1, 0.2),
        ):
            add(factor, by_loss[loss] - share * harm, loss=loss, **{factor: value})
    runs += [
        planted("rezero", 0.2 * (sign > 0), rng, 0, alpha_decay=decay, seed=seed)
        for decay in (0, 1)
        for seed in range(seeds)
    ]
    return [claim.verdict for claim in aggregator_claims(Study(Path(), {}, runs, {}), Measure())]


def test_planted_effects_hold_and_their_opposites_contradict():
    # The seventh claim has a part that cannot be tested, so it can fall but not hold.
    assert aggregator_verdicts(1) == [HOLDS] * 6 + [UNDECIDED, HOLDS, NOT_RUN, UNTESTABLE]
    assert aggregator_verdicts(-1) == [CONTRADICTED] * 8 + [NOT_RUN, UNTESTABLE]


@pytest.mark.parametrize("sign", [1, -1])
def test_networks_that_are_worse_than_untrained_ones_decide_nothing(sign):
    verdicts = aggregator_verdicts(sign, floor=0.9)
    assert verdicts[1:7] == [UNDECIDED] * 6
    # NetVLAD averages 0.41 and the Transformer 0.51, so only the side that is behind is under this floor.
    assert aggregator_verdicts(1, floor=0.45)[1] == UNDECIDED


@pytest.mark.parametrize("sign", [1, -1])
def test_networks_that_are_still_improving_decide_nothing(sign):
    assert aggregator_verdicts(sign, converged=0)[:7] == [UNDECIDED] * 7


@pytest.mark.parametrize(("fixed", "verdict"), [("netvlad", UNDECIDED), ("transformer", HOLDS)])
def test_a_fixed_budget_casts_doubt_only_on_the_side_behind(fixed, verdict):
    rng, runs = np.random.default_rng(0), []
    for aggregator, level in {"transformer": 0.6, "netvlad": 0.4}.items():
        for seed in range(3):
            runs.append(planted("main", level, rng, 0.01, aggregator=aggregator, loss="vicreg", seed=seed))
            if aggregator == fixed:
                del runs[-1].scores["converged"]
    claim = transformer_beats_netvlad(Study(Path(), {}, runs, {}), Measure())
    assert claim.verdict == verdict
    assert ("netvlad with vicreg may still be improving" in claim.measured) == (verdict == UNDECIDED)


def test_noise_rarely_decides_not_even_that_something_does_not_help():
    verdicts = [verdict for draw in range(20) for verdict in aggregator_verdicts(0, 0.5, draw=draw)[1:5]]
    assert verdicts.count(UNDECIDED) >= 0.9 * len(verdicts)


def test_claims_without_runs_say_so():
    assert {claim.verdict for claim in aggregator_claims(Study(Path(), {}, [], {}), Measure())} == {NOT_RUN}


def test_without_a_second_seed_nothing_is_decided():
    assert aggregator_verdicts(-1, seeds=1)[:8] == [UNDECIDED] * 8


@pytest.mark.parametrize(
    ("converged", "sift", "verdict"), [(1, 0.52, CONTRADICTED), (0, 0.52, UNDECIDED), (1, 0.6, UNDECIDED)]
)
def test_netrvlad_decides_only_when_it_has_converged_and_is_at_its_strength(converged, sift, verdict):
    rng = np.random.default_rng(0)
    runs = [planted("sift", sift, rng, 0, notebook="sift_vlad", pooling="gmp", exemplar_svm=False)]
    for seed in range(3):
        runs.append(planted("main", 0.8, rng, 0.01, loss="vicreg", seed=seed))
        runs.append(planted("netrvlad", 0.5, rng, 0.01, converged, "netrvlad", seed=seed))
    assert simple_pipelines_win(Study(Path(), {}, runs, {}), Measure()).verdict == verdict


@pytest.mark.parametrize(
    ("converged", "floor", "verdict"), [(1, 0.4, HOLDS), (0, 0.4, UNDECIDED), (1, 0.6, UNDECIDED)]
)
def test_netrvlad_beats_only_an_aggregator_that_has_converged_above_its_floor(converged, floor, verdict):
    rng = np.random.default_rng(0)
    runs = [planted("untrained", floor, rng, 0, notebook="untrained")]
    for seed in range(3):
        runs.append(planted("main", 0.5, rng, 0.01, converged, loss="vicreg", seed=seed))
        runs.append(planted("netrvlad", 0.8, rng, 0.01, notebook="netrvlad", seed=seed))
    assert simple_pipelines_win(Study(Path(), {}, runs, {}), Measure()).parts[-1].verdict == verdict


def test_an_alpha_near_zero_says_nothing_while_the_network_improves():
    runs = [
        planted("rezero", 0, np.random.default_rng(0), 0, 0, alpha_decay=0, seed=seed) for seed in range(3)
    ]
    assert alpha_leaves_zero(Study(Path(), {}, runs, {})).verdict == UNDECIDED


@pytest.mark.parametrize(
    ("keypoints", "counts", "more", "ensemble", "verdict"),
    [
        (3700, [2000, 4000], 0, 0, HOLDS),
        (3700, [2000, 4000], 0.1, 0, CONTRADICTED),
        (3700, [2000, 4000], 0, 0.1, CONTRADICTED),
        (3700, [2000, 4000], 0.02, 0, UNDECIDED),
        (2100, [2000, 4000], 0, 0, UNTESTABLE),
        (9000, [2000, 2100], 0, 0, UNTESTABLE),
        (9000, [1000, 4000], 0, 0, UNTESTABLE),
    ],
)
def test_the_number_of_patches_is_judged_only_where_pages_give_clearly_more(
    keypoints, counts, more, ensemble, verdict
):
    rng, runs = np.random.default_rng(0), []
    gains = {f"single{counts[0]}_": 0, f"single{counts[1]}_": more, f"ensemble{counts[0]}_": ensemble}
    for seed in range(3):
        run = planted("patch_count", 0.5, rng, 0, counts=counts, patches=16, seed=seed)
        run.scores["keypoints"] = keypoints
        for prefix, gain in gains.items():
            part = planted("patch_count", 0.5 + gain, rng, 0.01)
            run.scores[f"{prefix}map"] = part.scores["map"]
            run.details[f"{prefix}per_writer"] = part.details["per_writer"]
        runs.append(run)
    claim = enough_patches(Study(Path(), {}, runs, {}), "map")
    assert claim.verdict == verdict and f"{keypoints:,} keypoints" in claim.measured


@pytest.mark.parametrize(
    ("devices", "ending"),
    [(["GPU", "CPU", "CPU"], "time ratio 0.50 on the same hardware"), (["CPU"] * 3, "a step here")],
)
def test_training_times_are_compared_only_on_the_same_hardware(devices, ending):
    rng, runs = np.random.default_rng(0), []
    for seed, triplet_device in enumerate(devices):
        for loss, device in (("vicreg", "GPU"), ("triplet", triplet_device)):
            run = replace(planted("main", 0.5, rng, 0, loss=loss, seed=seed), device=device)
            run.scores["train_seconds"] = (2 if loss == "vicreg" else 1) * (50 if device == "CPU" else 1)
            runs.append(run)
    assert triplet_is_cheap(Study(Path(), {}, runs, {})).measured.endswith(ending)


def test_a_change_says_when_its_learning_rate_differs_too(monkeypatch):
    rng, rows = np.random.default_rng(0), []
    plain, same, slower = (planted("", 0.5, rng, 0.01, learning_rate=rate) for rate in (0.002, 0.002, 0.001))
    monkeypatch.setattr(show, "table", lambda shown, *_: rows.extend(shown))
    show.changes({"same": [(same, plain)], "slower": [(slower, plain)]}, Measure())
    assert "rate" not in rows[0]["difference"]
    assert rows[1]["difference"].endswith("the learning rate differs too: 0.001 against 0.002")


def test_other_measures_agree_only_about_a_claim_that_was_run(monkeypatch):
    rows = []
    monkeypatch.setattr(show, "table", lambda shown, *_, **__: rows.extend(shown))
    held, missing, untestable = Claim("a", verdict=HOLDS), Claim("b"), Claim("c", verdict=UNTESTABLE)
    show.claims([held, missing, missing, untestable], beside={"mAP": [held, missing, held, untestable]})
    beside = [row["by the other measures"] for row in rows[:4]]
    assert beside == ["the same verdict by every measure", "", f"mAP: {HOLDS}", ""]


@pytest.mark.parametrize(("rate", "verdict"), [(0.002, HOLDS), (0.001, NOT_RUN)])
def test_an_ablation_at_another_learning_rate_gives_no_verdict(rate, verdict):
    rng = np.random.default_rng(0)
    runs = [planted("main", 0.8, rng, 0.01, loss="infonce", learning_rate=0.002, seed=s) for s in range(3)]
    runs += [
        planted("layers", 0.5, rng, 0.01, loss="infonce", learning_rate=rate, layers=layers, seed=seed)
        for layers in (1, 2)
        for seed in range(3)
    ]
    runs.append(planted("untrained", 0.1, rng, 0, notebook="untrained"))
    assert three_layers_are_better(Study(Path(), {}, runs, {}), Measure()).verdict == verdict


def test_a_gain_from_training_is_counted_only_where_the_noise_of_seeds_is_known():
    rng = np.random.default_rng(0)

    def runs(level, seeds):
        return [planted("main", level, rng, 0.01, seed=seed, loss=str(level)) for seed in range(seeds)]

    floors = {"mean": runs(0.5, 3), "max": runs(0.5, 1), "netvlad": []}
    lone = {("max", "triplet"): runs(0.9, 1)}
    cells = {("mean", "infonce"): runs(0.7, 3), ("mean", "vicreg"): runs(0.4, 3)} | lone
    assert "in 1 of 2 cases; not for mean with vicreg. " in gain_from_training(cells, floors, "map")
    assert gain_from_training(lone, floors, "map").endswith("is not judged.")
    assert gain_from_training({("netvlad", "triplet"): runs(0.9, 3)}, floors, "map") == ""
