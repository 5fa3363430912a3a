from pathlib import Path

from wrlib.study.results import Result, Study, grouped, told_apart


def test_other_settings_are_not_taken_for_seeds():
    runs = [Result("", "", [], {"loss": "a", "steps": steps, "seed": 0}, {}, {}) for steps in (1, 2)]
    assert [run.parameters["loss"] for run in told_apart(runs, "loss")] == ["a, steps 1", "a, steps 2"]


def test_another_encoder_or_setting_is_another_method():
    plain = {"aggregator": "mean", "loss": "triplet", "encoder": ""}
    changes = [
        {"seed": 0},
        {"seed": 1},
        {"encoder": "resnet50"},
        {"encoder": "my:Net", "encoder.depth": 2},
        {"loss.margin": 0.5},
    ]
    study = Study(Path(), {}, [Result("", "", [], plain | change, {}, {}) for change in changes], {})
    assert {
        names: len(runs) for names, runs in grouped(study.labelled().results, "aggregator", "loss").items()
    } == {
        ("mean", "triplet"): 2,
        ("mean on resnet50", "triplet"): 1,
        ("mean on my:Net (depth 2)", "triplet"): 1,
        ("mean", "triplet (margin 0.5)"): 1,
    }
