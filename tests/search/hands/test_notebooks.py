"""Run the parts of the notebooks `benchmark` and `group` that their default parameters skip."""

import json
import shutil
from pathlib import Path

import pandas as pd
import papermill

from wrlib.datasets.synthetic.sets import BOOK_FOLIOS, BOOK_HANDS

NOTEBOOKS = Path(__file__).parents[3] / "notebooks"


def execute(name, tmp_path, **parameters):
    notebook = NOTEBOOKS / f"{name}.ipynb"
    papermill.execute_notebook(
        notebook, tmp_path / notebook.name, parameters, progress_bar=False, cwd=tmp_path
    )


def test_the_benchmark_measures_grouping(book, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    scans = shutil.copytree(book.with_name("scans"), tmp_path / "scans")
    labels = pd.DataFrame({"file": [f"{folio}.png" for folio in BOOK_FOLIOS], "writer": list(BOOK_HANDS)})
    labels.to_csv(scans / "labels.csv", index=False)
    execute("benchmark", tmp_path, data="~/scans", measure="grouping", book=True, splices=1, out="~/run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    scores = result["scores"]
    assert scores["in_order_ari"] == 1 and scores["changes_found"] == scores["changes"] == 3
    assert len(result["details"]["splice_errors"]) == 1 and "map" not in scores


def test_group_fetches_a_manifest_first(book, iiif_library, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    manifest = iiif_library(sorted(book.with_name("scans").glob("*.png"))[:3], "MS 1")
    execute("group", tmp_path, manifest=manifest, folder="~/book", pages=[1, 2], out="~/kept")
    assert pd.read_csv(tmp_path / "kept/hands.csv")["folio"].tolist() == ["1r", "1v"]
