"""A researcher's path: add an aggregator to a study that came with wrlib, and look inside the runs."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.preprocessing import normalize

from wrlib.datasets.writer_sets import load_writer_set
from wrlib.study import runner
from wrlib.study.analysis.differences import compare
from wrlib.study.analysis.show import interval
from wrlib.study.execute import execute_notebook
from wrlib.study.results import open_study
from wrlib.study.shipped import ROOT

SHIPPED = """
title: Their study
grids:
  main: {notebook: aggregator_loss, aggregator: [netvlad, transformer], data: synthetic-tiny, width: 2, steps: 3}
  other: {like: main, steps: 4}
summaries: [summary_claims, summary_aggregators]
"""
GREY = """
class Grey:
    def embed_page(self, page):
        return [1, page.path.stat().st_size / 1e4]
"""
OWN = """
include: shipped
keep: main
display_names: {my_methods:GeM: GeM_3}
grids:
  gem: {like: main, aggregator: my_methods:GeM}
  grey: {notebook: retriever, method: my_methods:Grey, data: synthetic-tiny}
"""


def test_an_own_method_joins_the_shipped_results_and_only_it_is_trained(own_folder, monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    (gem,) = [code for code in re.findall("```python\n(.*?)```", manual, re.S) if "class GeM" in code]
    files = {"my_methods.py": gem + GREY, "shipped.yml": SHIPPED, "own.yml": OWN}
    files["theirs.yml"] = "include: shipped\nkeep: main\nsummaries: [summary_claims]"
    for name, text in files.items():
        (own_folder / name).write_text(text)
    assert runner.run_study("theirs.yml", own_folder / "theirs") == 0
    theirs = open_study("theirs").results
    shutil.copytree(
        "theirs/runs", "results", ignore=shutil.ignore_patterns("*.safetensors", "*.npz", "*.ipynb")
    )
    monkeypatch.setattr(runner, "SHIPPED_RUNS", own_folder / "results")

    assert runner.run_study("own.yml") == 0
    *reused, own, grey = open_study("runs/own").results
    assert [run.scores for run in reused] == [run.scores for run in theirs]
    assert {path.parent.name for path in own_folder.glob("runs/store/*/run.ipynb")} == {own.id, grey.id}
    with pytest.raises(FileNotFoundError, match="reuse: false"):
        reused[0].model()
    again = normalize(own.model("cpu")(load_writer_set("synthetic-tiny").tests[""]))
    assert np.sum(again * normalize(own.embeddings()["embeddings"]), 1).min() > 0.99

    report = (own_folder / "runs/own/report.html").read_text("utf-8")
    assert "Their study" not in report and "not run" not in report and "my_methods:GeM with" not in report
    assert all(interval(compare([own], [other])) in report for other in reused)
    assert "Grey, beside the others" in report
    (latex,) = own_folder.glob("runs/own/report_files/gem-3-with*.tex")
    best = max(run.scores["map"] for run in (own, *reused))
    assert (
        r"GeM\_3 with InfoNCE" in latex.read_text() and rf"\textbf{{{100 * best:.1f}}}" in latex.read_text()
    )

    # The menus of `explore` need no browser, and each kind of aggregator gets the plots that apply to it.
    for run, plots in zip((own, *theirs), (6, 6, 7), strict=True):
        parameters = {"run": str(run.folder), "plugin": "my_methods"}
        assert not execute_notebook(
            ROOT / "notebooks/explore.ipynb", parameters, own_folder / "out.ipynb", {}
        )
        cells = json.loads((own_folder / "out.ipynb").read_bytes())["cells"]
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        assert sum("image/png" in output.get("data", {}) for output in outputs) == plots


def test_a_study_without_reuse_computes_a_result_that_was_only_copied(tmp_path):
    (tmp_path / "result.json").touch()
    assert runner._state(tmp_path, reuse=False) == "finished"
    (tmp_path / "reused.txt").touch()
    assert [runner._state(tmp_path, reuse) for reuse in (True, False)] == ["reused", "not run"]


def test_keep_tolerates_values_for_the_grids_that_it_leaves_out(plan):
    assert {grid for run in plan("include: demo\nkeep: digits") for grid in run.grids} == {"digits"}
    with pytest.raises(ValueError, match="keep: the included grid 'mian' is unknown"):
        plan("include: demo\nkeep: mian")


@pytest.mark.parametrize(
    ("method", "cause"), [("netvlad", "not a method of your own"), ("json:Typo", "imported")]
)
def test_a_display_name_must_be_for_a_plugin_that_exists(plan, method, cause):
    with pytest.raises(ValueError, match=cause):
        plan(f"include: demo\ndisplay_names: {{{method}: Mine}}")


def test_the_shipped_retriever_is_scored_on_every_page_though_one_looks_printed(own_folder, printed):
    pages = load_writer_set("synthetic-tiny")
    for split, own in {"train": pages.train, "test": pages.tests[""]}.items():
        for page in own:
            (folder := own_folder / "pages" / split / page.writer).mkdir(parents=True, exist_ok=True)
            shutil.copy(page.path, folder)
    Image.fromarray(printed).save(folder / "formal.png")
    (own_folder / "own.yml").write_text("grids: {a: {notebook: retriever, method: dense, data: pages}}")
    assert runner.run_study("own.yml") == 0
    assert open_study("runs/own").results[0].scores["pages"] == len(pages.tests[""]) + 1
