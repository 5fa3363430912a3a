"""How the names that a user gives become queries, and what of them reaches the files that the user shares."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wrlib import open_index, search_index, update_index
from wrlib.search import export_embeddings, results


def test_each_page_in_a_folder_is_a_query(tmp_path, index, fill, pictures, search, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(Path("letters/box"), [10])
    pictures[11].save("letters/two.tif", save_all=True, append_images=pictures[12:13])
    Path("letters/notes.txt").write_text("no scan")
    names = ["letters/box/00.png", "letters/two.tif#1", "letters/two.tif#2"]
    found = search(index, "letters/", "--top", 1)
    assert found["query"].tolist() == names
    assert found.equals(search(index, *names, "--top", 1))
    assert search(index, "letters", "--together", "--top", 1)["query"].tolist() == [" + ".join(names)]
    indexed = search(index, "w1", "--top", 1)  # a folder within the indexed one
    assert dict(zip(indexed["query"], indexed["match"], strict=True)) == {
        "w1/0.png": "w1/1.png",
        "w1/1.png": "w1/0.png",
    }


def test_a_bad_file_or_an_empty_folder_costs_only_itself(tmp_path, index, fill, wrlib, capsys):
    (fill(tmp_path / "letters", [10, 11]) / "00.png").write_text("no image")
    (tmp_path / "empty").mkdir()
    assert wrlib("search", index, tmp_path / "empty", "", tmp_path / "letters") == 1
    printed = capsys.readouterr()
    for error in ("empty: the folder holds no images", "query is empty", "00.png: cannot be read"):
        assert error in printed.err
    assert printed.out.count("rank") == 1 and "letters/01.png" in printed.out


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Make the folder that holds `scans` the home folder, and work in an empty one, which must stay empty."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    (tmp_path / "list.csv").write_text("file,shelfmark\nw0/1.png,MS 1\n")
    yield tmp_path
    assert not list((tmp_path / "elsewhere").iterdir())


def test_functions_take_paths_in_the_home_folder(home, scans):
    assert update_index("~/scans", "~/index", labels="~/list.csv").pages == 6
    index = open_index("~/index", "~/index")
    answer = search_index(index, "~/scans/w0/0.png#1")
    assert (answer.query.name, answer.matches[0].page.columns) == ("~/scans/w0/0.png", {"shelfmark": "MS 1"})
    results.write_table("~/found.csv", [answer])
    results.write_page("~/found.html", index, [answer])
    export_embeddings(index, "~/found.npz")
    assert {path.suffix for path in home.glob("found.*")} == {".csv", ".html", ".npz"}
    with pytest.raises(ValueError, match="already used"):
        results.write_table("~/list.csv", [answer])


def test_commands_take_paths_in_the_home_folder_and_their_outputs_do_not_name_it(home, scans, wrlib):
    (scans / "cut.png").write_bytes((scans / "w0/0.png").read_bytes()[:3000])
    for name in ("text.jpg", "text.tif", "text.pdf", "text.jp2", "w0/0.xml"):
        (scans / name).write_text("<not what its name says")
    for name, start in {"head.jpg": b"\xff\xd8\xff", "head.tif": b"II*\0", "head.pdf": b"%PDF-1.4"}.items():
        (scans / name).write_bytes(start + bytes(40))
    Image.new("L", (300, 300), 230).save(scans / "blank.png")
    outputs = "--labels=~/list.csv", "--export=~/out/all.npz", "--html=~/out/read.html"
    assert wrlib("index", "~/scans", "--out=~/index", *outputs) == 0
    (scans / "w2/0.png").unlink()
    outputs = "--model=~/index", "--csv=~/out/found.csv", "--html=~/out/found.html"
    assert wrlib("search", "~/index", "~/scans/w0", "w1/0.png", *outputs) == 0
    assert np.load(home / "out/all.npz")["names"][0] == "w0/0.png"
    assert "\n~/scans/w0/0.png,1,w0/1.png," in (home / "out/found.csv").read_text()
    for name in ("all.npz", "read.html", "found.csv", "found.html"):
        assert home.name.encode() not in (home / "out" / name).read_bytes(), name


def test_the_reason_why_a_page_is_left_out_holds_no_absolute_path(tmp_path, scans, on_read):
    on_read(lambda page: page.path.with_suffix(".txt").read_bytes())
    left_out = update_index(scans, tmp_path / "index").left_out
    assert left_out["w0/0.png"] == "[Errno 2] No such file or directory: 'w0/0.txt'"


def test_importing_the_package_does_not_load_pytorch():
    script = "import sys, wrlib.search; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
