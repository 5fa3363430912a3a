import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from wrlib.cli import main
from wrlib.retrieval.dense import load_dense
from wrlib.search import indexing, open_index, update_index


@pytest.fixture
def scans(tmp_path, handwriting):
    for writer in range(3):
        (tmp_path / "scans" / f"w{writer}").mkdir(parents=True)
        for text in range(2):
            Image.fromarray(handwriting(writer, text)).save(tmp_path / "scans" / f"w{writer}" / f"{text}.png")
    return tmp_path / "scans"


@pytest.fixture
def index(scans):
    update_index(scans, scans.parent / "index")
    return scans.parent / "index"


def search(index, *arguments):
    assert main(["search", str(index), *map(str, arguments), "--csv", str(index.parent / "found.csv")]) == 0
    return pd.read_csv(index.parent / "found.csv", dtype=str, keep_default_na=False)


def test_a_page_finds_its_hand_and_not_itself(scans, index):
    found = search(index, scans / "w1/0.png", scans / "w2/1.png", "--top", 2)
    assert list(found.columns[:4]) == ["query", "rank", "match", "similarity"]
    assert found["match"][::2].tolist() == ["w1/1.png", "w2/0.png"]
    assert float(found["expected_strangers"][0]) < float(found["expected_strangers"][1])
    assert not search(index, scans / "w1/0.png", "--other-folders")["match"].str.startswith("w1").any()
    together = search(index, scans / "w1/0.png", scans / "w1/1.png", "--together")
    assert together["query"].nunique() == 1 and len(together) == 4


def test_a_small_rectangle_draws_a_warning(scans, index):
    assert "too little writing" in search(index, scans / "w1/0.png", "--region", "20,20,160,60")["warning"][0]
    assert search(index, scans / "w1/0.png")["warning"][0] == ""


def test_a_bad_query_does_not_stop_the_others(scans, index, capsys):
    arguments = ["search", index, scans / "gone.png", scans / "w0/0.png", "--region", "0,30,380,7"]
    assert main(list(map(str, arguments))) == 1
    printed = capsys.readouterr()
    assert "gone.png: no such file" in printed.err and "w0/1.png" in printed.out


def test_a_sheet_without_lines_gets_no_estimate(scans, index):
    sheet = np.full((1200, 900), 220, np.uint8)
    sheet[np.random.default_rng(0).random(sheet.shape) < 0.01] = 0
    Image.fromarray(sheet).save(scans / "specks.png")
    first = search(index, scans / "specks.png").iloc[0]
    assert "no even lines" in first["warning"] and first["expected_strangers"] == ""


def test_a_stray_label_file_only_draws_a_warning(scans, index):
    (scans / "labels.txt").write_text("notes on the boxes")
    with pytest.warns(match="keeps the labels"):
        assert update_index(scans, index).pages == 6


def test_indexing_again_reads_only_what_changed(scans, index, handwriting, monkeypatch):
    moved = scans.rename(scans.with_name("moved"))
    (moved / "w0/0.png").unlink()
    os.utime(moved / "w0/1.png", (1, 1))
    Image.fromarray(handwriting(7)).save(moved / "w1/0.png")
    pages = [Image.fromarray(handwriting(8, text)) for text in range(2)]
    pages[0].save(moved / "book.pdf", save_all=True, append_images=pages[1:])
    read, original = [], indexing.read_writing
    monkeypatch.setattr(indexing, "read_writing", lambda page: read.append(page.name) or original(page))
    update = update_index(moved, index)
    assert sorted(read) == ["book.pdf#1", "book.pdf#2", "w1/0.png"]
    assert (update.pages, update.dropped) == (7, 1)
    assert search(index, f"{moved}/book.pdf#2")["match"][0] == "book.pdf#1"


def test_bad_files_are_listed_and_the_rest_is_indexed(scans, tmp_path, capsys):
    (scans / "cut.png").write_bytes((scans / "w0/0.png").read_bytes()[:3000])
    (scans / "empty.jpg").touch()
    Image.new("L", (500, 500), 230).save(scans / "blank.png")
    Image.new("1", (20000, 20000)).save(scans / "huge.png")
    for _ in range(2):
        assert (
            main(["index", str(scans), "--out", str(tmp_path / "index"), "--export", str(tmp_path / "e.npz")])
            == 0
        )
        errors = capsys.readouterr().err
        for line in (
            "cut.png: cannot",
            "empty.jpg: cannot",
            "blank.png: the page is blank",
            "huge.png: larger",
        ):
            assert line in errors
    exported = np.load(tmp_path / "e.npz")
    assert len(exported["names"]) == 6
    assert np.linalg.norm(exported["embeddings"], axis=1) == pytest.approx(1, abs=1e-3)


def test_names_and_labels_stay_text(scans, tmp_path):
    (scans / "w0/1.png").rename(scans / "=<i>#1.png")
    shutil.copy(scans / "w2/0.png", scans / os.fsdecode(b"K\xf6ln.png"))
    labels = tmp_path / "shelf.csv"
    labels.write_text("Catalogue\n\nFile;Shelfmark;rank\n=<i>#1.png;<script>x</script>;007\n", "utf-16")
    update_index(scans, tmp_path / "index", labels=labels)
    update_index(scans, tmp_path / "index")
    first = search(tmp_path / "index", scans / "w0/0.png", "--html", tmp_path / "found.html").iloc[0]
    assert first[["match", "rank", "Shelfmark", "label rank"]].tolist() == [
        "'=<i>#1.png",
        "1",
        "<script>x</script>",
        "007",
    ]
    page = (tmp_path / "found.html").read_text()
    assert "<script>" not in page and "<i>" not in page and "&lt;script&gt;" in page
    assert "never proof of authorship" in page and page.count("A piece of the match") == 4 * 6


def test_what_would_spoil_an_index_is_refused(scans, index, tmp_path):
    other = load_dense()
    other.network.conv1.weight.data *= 2
    other.save(tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="another model"):
        update_index(scans, index, tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="lacks most of its files"):
        update_index(scans / "w0", index)
    with pytest.raises(FileExistsError, match="is not an index"):
        update_index(scans, scans)
    assert len(open_index(index).pages) == 6
    with closing(sqlite3.connect(index / "index.sqlite")) as database, database:
        database.execute("UPDATE about SET format_version = 99")
    with pytest.raises(ValueError, match="upgrade wrlib"):
        open_index(index)
    (index / "index.sqlite").write_bytes(b"x" * 9000)
    with pytest.raises(ValueError, match="is damaged"):
        open_index(index)


def test_indexing_survives_being_killed(scans, tmp_path):
    for copy in range(15):
        shutil.copytree(scans / "w0", scans / f"copy{copy}")
    process = subprocess.Popen([sys.executable, "-m", "wrlib", "index", scans, "--out", tmp_path / "killed"])
    database = tmp_path / "killed" / "index.sqlite"
    while process.poll() is None and not (database.exists() and database.stat().st_size > 60_000):
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert 0 < update_index(scans, tmp_path / "killed").encoded < 36
    update_index(scans, tmp_path / "whole")
    assert torch.equal(open_index(tmp_path / "killed").embeddings, open_index(tmp_path / "whole").embeddings)
