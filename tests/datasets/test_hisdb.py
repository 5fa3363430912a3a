import io
import zipfile

import pytest

from wrlib.datasets import hisdb
from wrlib.datasets.fetch import fetch
from wrlib.datasets.layout_sets import load_layout_set


@pytest.fixture
def archives(picture, zipped):
    """The inner archives of all.zip, and those of all-privateTest.zip."""
    public, private = {}, {}
    for name in hisdb.MANUSCRIPTS:
        for kind, suffix, mark in (("img", "jpg", ""), ("pixel-level-gt", "png", "_gt")):
            splits = "training", "validation", "public-test"
            public[f"{kind}-{name}.zip"] = zipped({f"{kind}/{s}/{s}.{suffix}": picture() for s in splits})
            other = name.replace("CS", "CSG")
            private[f"{kind}-{other}-privateTest.zip"] = zipped({f"{other}/p{mark}.{suffix}": picture()})
    return public, private


def test_hisdb(server, root, monkeypatch, archives, picture, zipped):
    public, private = archives
    server.serve("all.zip", zipped(public))
    server.serve("private-test/all-privateTest.zip", zipped(private))
    monkeypatch.setattr(hisdb, "URL", server.url)
    fetch("hisdb")
    (page,) = load_layout_set("hisdb-cs18", "private-test").test
    assert (page.image.name, page.labels.name, page.read()[1].shape) == ("p.jpg", "p_gt.png", (8, 8, 3))
    page.labels.write_bytes(picture(colour=(200, 180, 150)))
    with pytest.raises(ValueError, match=r"p_gt\.png is not a label image"):
        page.read()
    page.labels.rename(page.labels.with_name("q.png"))
    with pytest.raises(ValueError, match=r"p\.jpg has no partner"):
        load_layout_set("hisdb-cs18", "private-test")


@pytest.mark.parametrize("form", ["outer archives", "inner archives", "folders"])
def test_a_read_only_copy_as_users_have_it(root, read_only, archives, form, zipped):
    for outer, files in zip(("all", "all-privateTest"), archives, strict=True):
        (folder := root / "hisdb" / outer).mkdir(parents=True)
        if form == "outer archives":
            folder.with_suffix(".zip").write_bytes(zipped(files))
        for name, content in files.items():
            if form == "inner archives":
                (folder / name).write_bytes(content)
            elif form == "folders":
                zipfile.ZipFile(io.BytesIO(content)).extractall(folder / name.removesuffix(".zip"))
    read_only()
    data = load_layout_set("hisdb-cs18", "private-test")
    assert [page.labels.name for page in data.train + data.test] == ["training.png", "p_gt.png"]
    assert data.test[0].read()[0].shape == (8, 8, 3)
    assert len(list(hisdb.hisdb_folder(root, "CS18").rglob("*.*g"))) == 8
