import json
from pathlib import Path

import pytest

from wrlib.study.grids import identify_runs, plan_runs
from wrlib.study.runner import check_runs
from wrlib.study.shipped import ROOT, copy_shipped, find_notebook
from wrlib.study.study_files import read_study_file


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yml")), ids=lambda path: path.stem)
def test_every_shipped_study_is_valid(path):
    study = read_study_file(path)
    assert plan_runs(study, path, {}) and all(find_notebook(name) for name in study.summaries)


def test_the_checks_pass_where_a_shipped_study_changes_the_size_of_pictures():
    path = ROOT / "params/pretraining.yml"
    runs = [
        run for run in plan_runs(read_study_file(path), path, {}) if run.notebook.name == "classification"
    ]
    check_runs(runs)
    assert {run.parameters["side"] for run in runs if run.parameters["network"] == "cnn3"} == {32}


def test_notebooks_are_committed_clean():
    for path in ROOT.glob("notebooks/*.ipynb"):
        notebook = json.loads(Path(path).read_bytes())
        assert notebook["metadata"]["kernelspec"]["name"] == "python3"
        assert not any(cell.get("outputs") for cell in notebook["cells"]), path


def test_copy_leaves_a_users_files_and_links_alone(tmp_path):
    (tmp_path / "params").mkdir()
    (tmp_path / "params/demo.yml").write_text("mine")
    (tmp_path / "params/fine-tune.yml").symlink_to(tmp_path / "elsewhere")
    copy_shipped(tmp_path)
    assert (tmp_path / "params/demo.yml").read_text() == "mine" and not (tmp_path / "elsewhere").exists()
    assert (tmp_path / "params/benchmark.yml").read_bytes() == (ROOT / "params/benchmark.yml").read_bytes()


@pytest.mark.parametrize("name", ["hands"])
def test_stored_runs_keep_their_identities(real_data, name):
    path = ROOT / f"params/{name}.yml"
    planned = {run.id for run in identify_runs(plan_runs(read_study_file(path), path, {}))}
    assert {run.name for run in (ROOT / "reports" / name / "runs").iterdir()} <= planned
