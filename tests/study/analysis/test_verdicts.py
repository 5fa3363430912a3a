from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.verdicts import (
    AGREES,
    DISAGREES,
    Claim,
    JudgedPart,
    Part,
    Runs,
    judge,
    margin_of,
    verdict_of,
)
from wrlib.study.papers import mattick, studer
from wrlib.study.results import Result, Study

NOISE = (-0.001, 0, 0.001)  # of the three seeds


def study_of(*cells):
    """Each cell is (grid, parameters, scores, details), and gets three seeds that differ by `NOISE`."""
    runs = []
    for grid, given, scores, *details in cells:
        given = {"data": "writers", "steps": 1, "notebook": "aggregator_loss"} | given
        notebook = given.pop("notebook")
        for seed, noise in enumerate(NOISE):
            own = {name: value + noise * (name != "converged") for name, value in scores.items()}
            runs.append(Result("", notebook, [grid], given | {"seed": seed}, own, dict(*details), peers=runs))
    return Study(Path(), {}, runs, {})


def verdicts(claims):
    return {number: claim.verdict for number, claim in enumerate(claims, 1) if claim.tested}


@pytest.mark.parametrize(
    ("low", "high", "if_better", "if_no_help"),
    [
        (0.01, 0.05, "agrees", "disagrees"),
        (0.001, 0.01, "agrees", "disagrees"),  # real, but small
        (-0.01, 0.01, "disagrees", "agrees"),
        (-0.09, -0.05, "disagrees", "agrees"),
        (-0.01, 0.03, "too close to call", "too close to call"),
        (0, 0.02, "too close to call", "too close to call"),
        (-np.inf, np.inf, "too close to call", "too close to call"),
    ],
)
def test_the_rule(low, high, if_better, if_no_help):
    difference = Difference(0, low, high, 3)
    assert (verdict_of(difference, True), verdict_of(difference, False)) == (if_better, if_no_help)


def test_the_margin_is_two_points_or_half_of_the_papers_effect():
    margins = [margin_of(Part("", Runs({}), None, size=size)) for size in (None, 15, 1, -1)]
    assert margins == [0.02, 0.02, 0.005, 0.005]


def beats(first, second, **more):
    return Part(f"{first} beats {second}", Runs({"grid": first}), Runs({"grid": second}), **more)


def test_a_claim_goes_by_its_decided_parts_and_corrects_for_those_that_ran():
    study = study_of(
        *(
            (name, {"method": name}, {"map": score})
            for name, score in zip("abc", (0.8, 0.7, 0.8), strict=True)
        )
    )
    agrees, disagrees, unrun, close = (
        beats("a", "b"),
        beats("b", "a"),
        beats("a", "x"),
        beats("a", "c", size=0.1),
    )
    for parts, verdict in [
        ([agrees, unrun, close], "agrees"),
        ([close, disagrees], "disagrees"),
        ([agrees, disagrees], "in part"),
        ([close, unrun], "too close to call"),
        ([unrun], "not run"),
    ]:
        assert judge(Claim("", "", parts), study).verdict == verdict
    judged = judge(Claim("", "", [close, unrun, agrees]), study)
    seeds = np.add.outer([0.8, 0.7], NOISE)
    expected = stats.ttest_ind(*seeds).confidence_interval(1 - 0.05 / 2)
    assert judged.shown.part is agrees and judged.caveat == "Of 3 parts, 2 ran and 1 could be decided."
    assert (judged.shown.difference.low, judged.shown.difference.high) == pytest.approx(expected)
    assert not judge(Claim("", "", [agrees, disagrees]), study).caveat


def test_a_doubt_is_a_caveat_and_vetoes_nothing():
    study = study_of(
        ("a", {"m": 1}, {"map": 0.81, "converged": 1}), ("b", {"m": 2}, {"map": 0.8, "converged": 0})
    )
    judged = judge(Claim("", "", [beats("a", "b")]), study)
    assert judged.verdict == "agrees"
    assert "still improving" in judged.caveat and "real, but under 2 points" in judged.caveat


def test_a_setting_whose_seeds_spread_far_more_than_its_grid_gets_a_caveat():
    study = study_of(*(("grid", {"m": m}, {"map": 0.5 + m / 10}) for m in range(5)))
    study.results[0].scores["map"] -= 0.1  # One seed of the first setting goes badly.
    unsteady, steady = (
        judge(Claim("", "", [Part("", Runs({"m": 4}), Runs({"m": m}))]), study) for m in (0, 1)
    )
    assert unsteady.verdict == "agrees" and "may be too narrow" in unsteady.caveat
    assert unsteady.shown.difference.unsteady and not steady.shown.difference.unsteady and not steady.caveat


def test_a_part_knows_if_one_of_its_settings_has_a_single_seed():
    study, claim = (
        study_of(("a", {"m": 1}, {"map": 0.9}), ("b", {"m": 2}, {"map": 0.8})),
        Claim("", "", [beats("a", "b")]),
    )
    assert not judge(claim, study).shown.one_seed
    del study.results[-2:]
    assert judge(claim, study).shown.one_seed and "one seed" in judge(claim, study).caveat


def test_a_half_run_grid_is_compared_only_where_both_sides_have_runs():
    study = study_of(
        ("a", {"m": 1, "loss": "x"}, {"map": 0.7}),
        ("a", {"m": 1, "loss": "y"}, {"map": 0.1}),
        ("a", {"m": 1, "loss": "x", "data": "other"}, {"map": 0.1}),
        ("b", {"m": 2, "loss": "x"}, {"map": 0.6}),
    )
    judged = judge(Claim("", "", [beats("a", "b", over=("loss",))]), study)
    assert judged.shown.difference.mean == pytest.approx(0.1)


def mattick_study(sign):
    """Runs that show every effect of the paper or, with a `sign` of -1, its opposite."""
    by_loss = {"cross_entropy": 0, "vicreg": 0.1, "infonce": 0, "mixed_infonce": -0.05, "triplet": -0.1}
    harms = {"triplet": 0.02, "infonce": 0.06, "vicreg": 0.1}

    def score(aggregator, loss, change=0):
        effect = {"mean": 0.1, "transformer": 0, "netvlad": -0.1}[aggregator] + by_loss[loss] + change
        return {"map": 0.5 + sign * effect, "val_map": 0.5 + sign * effect}

    curve = {
        "writers": [50, 60],
        "map": [0.5 - 0.2 * (sign > 0), 0],
        "map_low": [0.4, 0],
        "map_high": [0.6, 0],
    }
    cells = [
        ("main", {"aggregator": name, "loss": loss}, score(name, loss), {"scaling": curve})
        for name in ("mean", "netvlad", "transformer")
        for loss in by_loss
    ]
    for loss, harm in harms.items():
        for grid, value, times in (
            ("layers", 1, 1),
            ("layers", 2, 1),
            ("dilation", 0.1, 1),
            ("erosion", 0.1, 2),
        ):
            given = {"aggregator": "transformer", "loss": loss, grid: value}
            cells.append((grid, given, score("transformer", loss, -harm * times)))
    for decay in (0, 1):
        cells.append(("rezero", {"alpha_decay": decay}, {}, {"history": {"0.alpha": [0, -0.2 * (sign > 0)]}}))
    more = 0.5 - sign * 0.05
    cells.append(
        ("patch_count", {}, {"single2000_map": 0.5, "single4000_map": more, "ensemble2000_map": more})
    )
    cells.append(("netrvlad", {"notebook": "netrvlad"}, {"map": 0.5 + sign * 0.3}))
    return study_of(*cells)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "agrees"), (-1, "disagrees")])
def test_matticks_claims_follow_the_runs(sign, verdict):
    assert verdicts(mattick.judged_claims(mattick_study(sign))) == dict.fromkeys(range(1, 11), verdict)


def studer_cell(task, network, weights, score, **given):
    own = studer.TASKS[task]
    given |= {"notebook": own.notebook, "data": [*own.data, "own"][0], "network": network, "weights": weights}
    return "", {"labelled_share": 1.0, "stretch": 1, "patience": 3} | given, {own.score: score / 100}


def test_studers_own_figures_agree_with_the_claims_that_are_read_from_them(monkeypatch):
    monkeypatch.setitem(globals(), "NOISE", (-1e-5, 0, 1e-5))
    cells = [
        studer_cell(name, network, weights, score)
        for name, task in studer.TASKS.items()
        for network, scores in task.figures.items()
        for weights, score in zip(("scratch", "imagenet"), scores, strict=False)
    ]
    judged = studer.judged_claims(study_of(*cells))
    assert verdicts(judged) == {number: "agrees" for number in range(1, 14) if number != 6}
    assert all(
        part.difference.mean == pytest.approx(part.part.size / 100) for c in judged for part in c.tested
    )


def test_a_network_that_was_trained_to_convergence_is_judged_by_those_runs():
    cells = [studer_cell("dates", "resnet18", "scratch", 20, patience=0)]
    cells += [studer_cell("dates", "resnet18", "imagenet", 50, patience=0)]
    brief = studer.judged_claims(study_of(*cells))[2]
    assert (
        brief.verdict == "agrees"
        and "Judged on ResNet-18. Some runs of ResNet-18 had a fixed" in brief.caveat
    )
    cells += [studer_cell("dates", "resnet18", weights, 60) for weights in ("scratch", "imagenet")]
    converged = studer.judged_claims(study_of(*cells))[2]
    assert converged.verdict == "disagrees" and "fixed" not in converged.caveat


def test_a_part_that_disagrees_is_reported_as_its_opposite():
    parts = [part for claim in mattick.CLAIMS + studer.CLAIMS for part in claim.parts]
    opposite = {part.says: JudgedPart(part, DISAGREES).finding for part in parts}
    assert all(JudgedPart(part, AGREES).finding == part.says != opposite[part.says] for part in parts)
    assert opposite["erosion does not help"] == "erosion helps"
    assert opposite["3 Transformer layers beat 1"] == "3 Transformer layers do not beat 1"
    assert opposite["4,000 patches do not beat 2,000"] == "4,000 patches beat 2,000"
    assert opposite["DenseNet121 loses on characters"] == "DenseNet121 does not lose on characters"
