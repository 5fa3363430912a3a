import json

import pytest

from wrlib.io.model_files import save_model
from wrlib.study.runs import Run
from wrlib.training.state import STATE_FILE


@pytest.mark.parametrize(("seed", "hours"), [(0, 7), (1, 0)])
def test_a_resumed_run_counts_the_time_of_its_own_saved_steps(tmp_path, seed, hours):
    checkpoints = Run("sift_vlad", {"out": str(tmp_path), "seed": 0}).checkpoints
    for stage, step_hours in {"": [1, 2], "second": [4]}.items():
        history = [{"seconds": 3600 * spent} for spent in step_hours]
        save_model(checkpoints / stage / STATE_FILE, {}, {"history": history})
    (checkpoints / "damaged").mkdir()
    (checkpoints / "damaged" / STATE_FILE).write_text("cut short")

    Run("sift_vlad", {"out": str(tmp_path), "seed": seed}).finish("no data")

    assert json.loads((tmp_path / "result.json").read_text())["seconds"] // 3600 == hours


def test_a_notebook_leaves_a_users_checkpoints_alone(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/mine.pt").touch()
    with pytest.raises(FileExistsError, match="checkpoints"):
        Run("sift_vlad", {"out": str(tmp_path)})


def test_runs_that_differ_only_in_ignored_parameters_share_a_file(tmp_path, monkeypatch):
    def shared(**given):
        return Run("sift_vlad", {"out": str(tmp_path / "run"), "seed": 0, "clusters": 2} | given).shared_file(
            "clusters"
        )

    assert shared() is None
    monkeypatch.setenv("WRLIB_RESULT_FILE", "pending.json")
    assert shared() == shared(clusters=3) != shared(seed=1)
    assert shared().parent == tmp_path / "trained"
