import shutil
import sqlite3
from contextlib import closing

import pytest
import torch

from wrlib.dense.retriever import DenseRetriever, load_dense
from wrlib.pages.ink import BlankPage
from wrlib.search import open_index, update_index, upgrading


def as_format_1(index):
    with closing(sqlite3.connect(index / "index.sqlite")) as database, database:
        database.execute("ALTER TABLE about DROP COLUMN preparation")
        database.execute("UPDATE about SET format_version = 1")


def version(index):
    with closing(sqlite3.connect(index / "index.sqlite")) as database:
        return database.execute("SELECT format_version FROM about").fetchone()[0]


def interrupt(*_):
    raise KeyboardInterrupt


def test_two_preparations_are_never_mixed(scans, index, monkeypatch):
    monkeypatch.setattr(DenseRetriever, "preparation", "another")
    for call in (lambda: open_index(index), lambda: update_index(scans, index)):
        with pytest.raises(ValueError, match="prepares them as 'another'"):
            call()
    assert update_index(scans, index, upgrade=True).encoded == 6
    assert len(open_index(index).pages) == 6


def test_format_1_stays_until_it_is_upgraded(tmp_path, scans, tiny, monkeypatch, fill, wrlib):
    monkeypatch.setattr(DenseRetriever, "preparation", "line-pitch")
    update_index(scans, index := tmp_path / "index")
    as_format_1(index)
    fill(scans, [10])
    assert update_index(scans, index).encoded == 1 and version(index) == 1
    assert wrlib("index", scans, "--out", index, "--upgrade") == 0 and version(index) == 2
    assert update_index(scans, index, upgrade=True).encoded == 0


def test_an_interrupted_upgrade_leaves_the_old_index_and_resumes(
    tmp_path, scans, index, tiny_models, on_read
):
    (tmp_path / "usb").mkdir()
    (tmp_path / "usb/list.csv").write_text("file,shelfmark\nw0/0.png,MS 1\n")
    update_index(scans, index, labels=tmp_path / "usb/list.csv")
    shutil.rmtree(tmp_path / "usb")
    before = open_index(index)
    on_read(lambda page: page.name == "w2/0.png" and interrupt())
    with pytest.raises(KeyboardInterrupt):
        update_index(scans, index, tiny_models[1], upgrade=True)
    assert torch.equal(open_index(index).embeddings, before.embeddings)
    on_read(lambda page: None)
    with pytest.warns(match="keeps the labels"):
        assert update_index(scans, index, tiny_models[1], upgrade=True).encoded == 2
    update_index(scans, tmp_path / "new", tiny_models[1])
    after = open_index(index)
    assert torch.equal(after.embeddings, open_index(tmp_path / "new").embeddings)
    assert after.pages == before.pages and after.pages[0].columns == {"shelfmark": "MS 1"}
    assert sorted(path.name for path in index.iterdir()) == sorted(
        p.name for p in (tmp_path / "new").iterdir()
    )


def test_an_upgrade_killed_between_database_and_model_is_whole(scans, index, tiny_models, monkeypatch):
    monkeypatch.setattr(upgrading, "settle_upgrade", interrupt)
    with pytest.raises(KeyboardInterrupt):
        update_index(scans, index, tiny_models[1], upgrade=True)
    assert open_index(index).retriever.fingerprint == load_dense(tiny_models[1]).fingerprint
    assert update_index(scans, index).encoded == 0
    assert (index / "model.safetensors").read_bytes() == tiny_models[1].read_bytes()


@pytest.mark.filterwarnings("ignore:.*broken link")
def test_an_upgrade_that_would_lose_pages_is_refused(tmp_path, scans, index, tiny_models, fill, on_read):
    def blank(page):
        raise BlankPage("nothing here")

    (scans / "disk").symlink_to(fill(tmp_path / "disk", [10]))
    update_index(scans, index)
    (tmp_path / "disk").rename(tmp_path / "away")
    with pytest.raises(ValueError, match="cannot be upgraded while 1 indexed"):
        update_index(scans, index, tiny_models[1], upgrade=True, prune=True)
    (tmp_path / "away").rename(tmp_path / "disk")
    on_read(blank)
    with pytest.raises(ValueError, match="no writing in 7 of its pages"):
        update_index(scans, index, tiny_models[1], upgrade=True)
    assert len(open_index(index, tiny_models[0]).pages) == 7
