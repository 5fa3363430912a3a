import csv
import io

import pytest
from PIL import Image

from wrlib.cli import main
from wrlib.datasets import benchmark_sets, whole_scans
from wrlib.datasets.benchmark_sets import load_benchmark_set
from wrlib.datasets.fetch import fetch
from wrlib.datasets.hands import CROP_LIST
from wrlib.study.results import open_study


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def github(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WRLIB_GITHUB_URL", server.url)
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path / "data"))
    Image.new("RGB", (3000, 1000), "tan").save(scan := io.BytesIO(), "JPEG")
    server.serve("some/one/raw/abc/a b.jpg", scan.getvalue())
    server.serve("some/one/raw/abc/a.xml", b"<alto/>")
    return scan.getvalue()


def test_a_fetched_set_is_shrunk_and_has_its_strict_labels(github, tmp_path, monkeypatch):
    monkeypatch.setattr(benchmark_sets, "SOURCES", tmp_path)
    (tmp_path / "autographs.csv").write_text(
        "file,writer,document,repo,commit,path,strict_document\nz-1.jpg,z,leaf,some/one,abc,a b.jpg,series\n"
    )
    fetch("autographs")
    (page,) = load_benchmark_set("autographs").pages
    assert (page.writer, page.columns["document"], Image.open(page.path).size) == ("z", "series", (1500, 500))


def test_whole_scans_are_fetched_with_their_layouts(github, tmp_path, monkeypatch):
    monkeypatch.setattr(whole_scans, "SCAN_LIST", tmp_path / "list.csv")
    whole_scans.SCAN_LIST.write_text(
        "file,repo,commit,path,layout\ntrain/7/01.jpg,some/one,abc,a b.jpg,a.xml\n"
    )
    folder = fetch("whole-scans") / "train/7"
    assert [(folder / name).read_bytes() for name in ("01.jpg", "01.xml")] == [github, b"<alto/>"]


def test_no_training_scan_is_of_a_test_hand_or_by_zola():
    training = [row for row in rows_of(whole_scans.SCAN_LIST) if row["file"].startswith("train/")]
    reserved = [row for row in rows_of(CROP_LIST) if row["split"] == "test" or row["hand"] == "220"]
    assert {row["file"].split("/")[1] for row in training}.isdisjoint(row["hand"] for row in reserved)
    paths = {(row["source_repo"], row["source_path"]) for row in reserved}
    assert paths.isdisjoint((row["repo"], row["path"]) for row in training)


def test_a_study_skips_a_missing_set_with_a_note_and_scores_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path))
    (study := tmp_path / "study.yml").write_text(
        "grids: {all: {notebook: benchmark, optional: true, method: sift-vlad, data: [iam, synthetic-tiny]}}"
    )
    assert main(["run", str(study), "--out", str(tmp_path / "out")]) == 0
    opened = open_study(tmp_path / "out")
    ((state, cause),) = opened.unfinished.values()
    assert state == "skipped" and "docs/datasets.md" in cause and opened.results[0].scores["map"] > 0.8


def test_the_protocols_have_their_published_sizes(real_data):
    official = load_benchmark_set("arabic").protocols["official_"]
    wills = load_benchmark_set("hands").protocols["wills_"].gallery
    assert (len(official.gallery), len(official.queries)) == (408, 228)
    assert (len(wills), len({page.writer for page in wills})) == (44, 32)
