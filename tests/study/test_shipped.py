import json
from pathlib import Path

import pandas as pd
import pytest

from wrlib.cli import main
from wrlib.study.grids import plan_runs
from wrlib.study.runner import check_runs
from wrlib.study.shipped import ROOT, copy_shipped, find_notebook
from wrlib.study.study_files import read_study_file


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yml")), ids=lambda path: path.stem)
def test_every_shipped_study_is_valid(path):
    study = read_study_file(path)
    assert plan_runs(study, path, {}) and all(find_notebook(name) for name in study.summaries)


def planned(name, **settings):
    path = ROOT / f"params/{name}.yml"
    return plan_runs(read_study_file(path), path, settings)


def test_the_checks_pass_for_the_networks_and_picture_sizes_of_the_study():
    runs = [run for run in planned("study") if run.notebook.name == "classification"]
    check_runs(runs)
    assert {run.parameters["side"] for run in runs if run.parameters["network"] == "cnn3"} == {32}


@pytest.mark.parametrize(("name", "data"), [("aggregators", "writers"), ("historical-wi", "historical-wi")])
def test_the_aggregator_part_needs_only_its_own_data(name, data):
    runs = planned(name)
    assert {run.parameters["data"] for run in runs} == {data}
    assert not any(run.parameters.get("unlabelled") for run in runs)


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


def test_the_demo_cut_short_writes_a_report_with_every_part(tmp_path):
    (tmp_path / "short.yml").write_text(
        "include: demo\nshared: {data: synthetic-tiny, test_patches: 32}\n"
        "grids: {main: {steps: 2, loss: infonce}, digits: {steps: 2}}"
    )
    assert main(["run", str(tmp_path / "short.yml"), "--out", str(tmp_path / "out")]) == 0
    report = (tmp_path / "out/report.html").read_text("utf-8")
    for heading in (
        "Findings",
        "Table 1",
        "Table 4",
        "Poolings that learn",
        "Table II",
        "The shipped retriever",
    ):
        assert heading in report
    assert "<strong>synthetic</strong>" in report and str(tmp_path) not in report
    claims = pd.read_csv(tmp_path / "out/claims.csv")
    assert list(claims)[:7] == ["paper", "claim", "verdict", "difference", "low", "high", "caveat"]
    results = pd.read_csv(tmp_path / "out/results.csv").query("grids.str.contains('main', na=False)")
    by_aggregator = results.set_index("aggregator")["map"]
    lead = claims.set_index("claim").loc["The Transformer beats NetVLAD.", "difference"]
    assert lead == pytest.approx(100 * (by_aggregator["transformer"] - by_aggregator["netvlad"]), abs=0.02)
