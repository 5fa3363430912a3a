import numpy as np
import pytest

from wrlib.search import results
from wrlib.search.index import open_index
from wrlib.search.indexing import update_index
from wrlib.search.queries import find_matches, read_query
from wrlib.search.results import export_embeddings


def test_a_bad_output_is_refused_before_the_work(scans, index, wrlib, contents, on_read, fill, monkeypatch):
    monkeypatch.chdir(scans.parent)
    for name in ("catalogue.csv", "mine.csv"):
        (scans.parent / name).write_text("file,shelfmark\nw0/0.png,MS 1\n")
    (scans.parent / "mine.html").write_text("<!doctype html><title>Notes</title>")
    (scans.parent / "link.html").symlink_to(scans / "w1/0.png")
    np.savez("mine.npz", embeddings=[1])
    update_index(scans, index, labels="catalogue.csv")
    (scans.parent / "catalogue.csv").write_text("")  # an empty file may be replaced, unless it is an input
    fill(scans, [10])
    before = contents(scans.parent)
    on_read(lambda page: pytest.fail("the work has started"))
    for name in [
        *("scans/w0/0.png", "scans/w1/1.png", "link.html", "new.JPG", "scans", "index/index.sqlite"),
        *("index/model.safetensors", "index/index.sqlite-journal", "catalogue.csv", "scans/labels.csv"),
        *("mine.csv", "mine.html", "mine.npz", "mine.csv/below"),
    ]:
        assert wrlib("search", "index", "scans/w0/0.png", "--csv", name) == 2, name
        assert wrlib("search", "index", "--html", name, "scans/w0/0.png") == 2, name
        assert wrlib("index", "scans", "--out", "index", "--export", name) == 2, name
    assert wrlib("search", "index", "scans/w0/0.png", "--csv", "both", "--html", "./both") == 2
    assert wrlib("search", "index", *["scans/w0/0.png"] * 201, "--html", "many.html") == 2
    assert wrlib("index", "scans", "--out", "new", "--export", "new") == 2
    assert wrlib("index", "scans", "--out", "new/../scans") == 2
    assert contents(scans.parent) == before


def test_python_replaces_only_an_earlier_output_of_the_same_kind(tmp_path, index):
    opened = open_index(index)
    answers = [find_matches(opened, read_query(opened, opened.pages[:1]), top=1)]
    writers = {
        "table": lambda path: results.write_table(path, answers),
        "page": lambda path: results.write_page(path, opened, answers),
        "export": lambda path: export_embeddings(opened, path),
    }
    for name in [*writers, *writers]:
        writers[name](tmp_path / name)
    for name, write in writers.items():
        for other in [*(writers.keys() - {name}), "scans/w2/0.png", "scans/labels.csv", "index/index.sqlite"]:
            with pytest.raises((ValueError, FileExistsError)):
                write(tmp_path / other)
    # 200 queries have only five matches each in so small an index.
    results.check_outputs(opened, [opened.pages[:1]] * 200, html=tmp_path / "page")
