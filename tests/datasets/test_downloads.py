import csv
import gzip
import hashlib
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from wrlib.datasets import clamm, hands, hisdb, historical_wi, kmnist
from wrlib.datasets.class_sets import load_class_set
from wrlib.datasets.fetch import fetch
from wrlib.datasets.layout_sets import load_layout_set
from wrlib.datasets.writer_sets import load_writer_set
from wrlib.io.download import download
from wrlib.pages.scans import read_scan


@pytest.fixture
def root(tmp_path, monkeypatch, request):
    if "real_data" in request.fixturenames:
        request.getfixturevalue("real_data")
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def picture(kind="PNG", colour=(0, 0, 1)):
    Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), kind)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def serve(server, name, content):
    (server.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (server.folder / name).write_bytes(content)
    return hashlib.md5(content).hexdigest()


def test_a_broken_download_resumes_and_a_wrong_one_is_discarded(server, tmp_path):
    md5, target = serve(server, "a", content := np.random.default_rng(0).bytes(300_000)), tmp_path / "a"
    server.breaks_after = 2**16
    with pytest.raises(OSError, match="Run the command again to resume"):
        download(f"{server.url}/a", target, md5)
    assert not target.exists()
    assert download(f"{server.url}/a", target, md5).read_bytes() == content
    assert server.starts == [n * 2**16 for n in range(5)]
    server.breaks_after = None
    with pytest.raises(ValueError, match="was discarded"):
        download(f"{server.url}/a", tmp_path / "b", "0" * 32)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("name", ["historical-wi", "historical-wi-colour"])
def test_historical_wi(server, root, monkeypatch, name):
    files = []
    for part in historical_wi.PARTS["colour" in name]:
        pages = {f"{part.folder}/{w}-IMG_MAX_{p}.jpg": picture("JPEG") for w in range(1, 7) for p in range(3)}
        files.append(
            {"key": part.archive, "checksum": f"md5:{serve(server, f'files/{part.archive}', zipped(pages))}"}
        )
    serve(server, "api", json.dumps({"files": files}).encode())
    monkeypatch.setattr(historical_wi, "RECORD_URL", server.url)
    monkeypatch.setattr(historical_wi, "API_URL", f"{server.url}/api")
    with pytest.raises(FileNotFoundError, match=f"wrlib fetch {name}"):
        load_writer_set(name)
    fetch(name)
    assert load_writer_set(name).description.endswith("18 test pages by 6 writers")


def test_the_official_file_names_give_the_official_counts(real_data, root):
    content = picture()
    for part, split in zip(historical_wi.PARTS[False], ("train", "test"), strict=True):
        (root / part.folder).mkdir(parents=True)
        for line in (real_data / "historical-wi-labels" / f"{split}.txt").read_text().splitlines():
            (root / part.folder / f"{line.split()[0]}.png").write_bytes(content)
    assert load_writer_set("historical-wi", 0).description == (
        "historical-wi: 1182 training pages by 394 writers, 3600 test pages by 720 writers"
    )


def test_a_truncated_archive_is_named(root):
    root.mkdir()
    (root / historical_wi.PARTS[False][0].archive).write_bytes(zipped({"a.png": picture()})[:-30])
    with pytest.raises(ValueError, match=r"binarized\.zip: damaged archive"):
        load_writer_set("historical-wi")


def test_kmnist(server, root, monkeypatch):
    images, labels = (
        np.arange(50 * 784).reshape(50, 28, 28).astype(np.uint8),
        np.arange(50, dtype=np.uint8) % 10,
    )
    sums = {}
    for name in kmnist.MD5:
        array = images if "images" in name else labels
        header = np.array([2048 + array.ndim, *array.shape], ">u4").tobytes()
        sums[name] = serve(server, name, gzip.compress(header + array.tobytes()))
    with monkeypatch.context() as patch:
        patch.setattr(kmnist, "URL", server.url)
        patch.setattr(kmnist, "MD5", sums)
        fetch("kmnist")
    with pytest.warns(match="not the official file"):
        data = load_class_set("kmnist")
    assert np.array_equal(data.test.images, images) and np.array_equal(data.test.labels, labels)
    assert np.bincount(data.validation.labels).tolist() == [1] * 10


def test_clamm_goes_on_past_a_row_without_an_image_and_the_reverse(server, root, monkeypatch):
    headers = "FILENAME;SCRIPT_TYPE;DATE_TYPE", "task;FILE_NAME;Script_type_ICDAR2017;DATE_ICDAR"
    for part, header, tag in zip(clamm.PARTS, headers, ("", "1;"), strict=True):
        rows = [header, *(f"{tag}P_{n}.tif;{2 + 8 * (n % 2)};{n % 3 + 1}" for n in range(13))]
        files = {f"{part}/P_{n}.TIF": picture("TIFF") for n in range(1, 14)}
        files |= {f"{part}/@{part}.csv": "\r\n".join(rows), f"{part}/Thumbs.db": "x"}
        serve(server, f"{part}.zip", zipped(files))
    monkeypatch.setattr(clamm, "URL", server.url)
    fetch("clamm")
    with pytest.warns() as caught:
        scripts, dates = load_class_set("clamm-script"), load_class_set("clamm-date")
    assert "no image (P_0.tif); 12 are used" in str(caught[0].message)
    assert "no label (P_13.TIF)" in str(caught[1].message)
    assert (scripts.classes, dates.classes, len(dates.test.labels)) == (["2", "10"], ["1", "2", "3"], 12)


def test_hisdb(server, root, monkeypatch):
    public, private = {}, {}
    for name in hisdb.MANUSCRIPTS:
        for kind, suffix, mark in (("img", "jpg", ""), ("pixel-level-gt", "png", "_gt")):
            splits = "training", "validation", "public-test"
            public[f"{kind}-{name}.zip"] = zipped({f"{kind}/{s}/{s}.{suffix}": picture() for s in splits})
            other = name.replace("CS", "CSG")
            private[f"{kind}-{other}-privateTest.zip"] = zipped({f"{other}/p{mark}.{suffix}": picture()})
    serve(server, "all.zip", zipped(public))
    serve(server, "private-test/all-privateTest.zip", zipped(private))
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


def test_hands_are_cut_as_the_benchmark_has_them(real_data, server, root, monkeypatch):
    scans = {f"{path.parent.name}/{path.name}": path for path in (real_data / "scans").glob("*/*.jp*g")}
    with hands.CROP_LIST.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if "/".join(row["source_path"].split("/")[-2:]) in scans]
    assert len(rows) >= 9
    for row in rows:
        scan = scans["/".join(row["source_path"].split("/")[-2:])]
        serve(server, f"{row['source_repo']}/raw/{row['commit']}/{row['source_path']}", scan.read_bytes())
    monkeypatch.setenv("WRLIB_GITHUB_URL", server.url)
    monkeypatch.setattr(hands, "_crop_list", lambda: rows)
    cut = list(fetch("hands").glob("*/test/*"))
    assert len(cut) == 3 * len(rows)
    for path in cut:
        ours, theirs = read_scan(path), read_scan(real_data / path.relative_to(root))
        assert np.abs(ours.astype(int) - theirs).mean() < 1, path


def test_no_hand_is_in_two_splits_of_the_dating_task(real_data):
    splits = hands.hands_by_century(real_data)
    writers = [{page.writer for page in split} for split in splits.values()]
    assert sum(map(len, writers)) == len(set.union(*writers))
    assert all(len(set(split.values())) == 6 for split in splits.values())
