import gzip
import json

import numpy as np
import pytest

from wrlib.datasets import official_sets
from wrlib.datasets.class_sets import load_class_set, read_clamm
from wrlib.datasets.fetch import fetch
from wrlib.datasets.official_sets import (
    CLAMM,
    CLAMM_RECORD,
    HISTORICAL_WI,
    HISTORICAL_WI_RECORD,
    historical_wi_folders,
)
from wrlib.datasets.writer_sets import load_writer_set


@pytest.fixture
def zenodo(server, monkeypatch):
    """Stand in for Zenodo. `zenodo(record, archives)` serves the archives and the list of their checksums."""
    monkeypatch.setattr(official_sets, "ZENODO_URL", server.url)

    def publish(record, archives):
        sums = {name: server.serve(f"records/{record}/files/{name}", data) for name, data in archives.items()}
        files = [{"key": name, "checksum": f"md5:{md5}"} for name, md5 in sums.items()]
        server.serve(f"api/records/{record}", json.dumps({"files": files}).encode())

    return publish


@pytest.mark.parametrize("name", ["historical-wi", "historical-wi-colour"])
def test_historical_wi(server, root, name, picture, zipped, zenodo):
    pages = [f"{writer}-IMG_MAX_{page}.jpg" for writer in range(1, 7) for page in range(3)]
    parts = HISTORICAL_WI[name]
    zenodo(
        HISTORICAL_WI_RECORD,
        {p.name: zipped({f"{p.folder}/{page}": picture("JPEG") for page in pages}) for p in parts},
    )
    server.refusals = [(429, "0")]
    with pytest.raises(FileNotFoundError, match=f"wrlib fetch {name}"):
        load_writer_set(name)
    fetch(name)
    assert load_writer_set(name).description.endswith("18 test pages by 6 writers")


def test_the_official_file_names_give_the_official_counts(real_data, root, picture):
    content = picture()
    for part, split in zip(HISTORICAL_WI["historical-wi"], ("train", "test"), strict=True):
        (root / part.folder).mkdir(parents=True)
        for line in (real_data / "historical-wi-labels" / f"{split}.txt").read_text().splitlines():
            (root / part.folder / f"{line.split()[0]}.png").write_bytes(content)
    assert load_writer_set("historical-wi", 0).description == (
        "historical-wi: 1182 training pages by 394 writers, 3600 test pages by 720 writers"
    )


def test_a_truncated_archive_is_named(root, picture, zipped):
    root.mkdir()
    (root / HISTORICAL_WI["historical-wi"][0].name).write_bytes(zipped({"a.png": picture()})[:-30])
    with pytest.raises(ValueError, match=r"binarized\.zip: damaged archive"):
        load_writer_set("historical-wi")


def test_read_only_archives_are_unpacked_into_the_cache(root, read_only, picture, zipped):
    root.mkdir()
    for part in HISTORICAL_WI["historical-wi"]:
        (root / part.name).write_bytes(zipped({f"{part.folder}/1-1.png": picture()}))
    read_only()
    assert [(folder / "1-1.png").read_bytes() for folder in historical_wi_folders("historical-wi", root)] == [
        picture()
    ] * 2


def test_clamm_goes_on_past_a_row_without_an_image_and_the_reverse(server, root, picture, zipped, zenodo):
    headers = "FILENAME;SCRIPT_TYPE;DATE_TYPE", "task;FILE_NAME;Script_type_ICDAR2017;DATE_ICDAR"
    archives = {}
    for part, header, tag in zip((archive.folder for archive in CLAMM), headers, ("", "1;"), strict=True):
        rows = [header, *(f"{tag}P_{n}.tif;{2 + 8 * (n % 2)};{n % 3 + 1}" for n in range(13))]
        files = {f"{part}/P_{n}.TIF": picture("TIFF") for n in range(1, 14)}
        files |= {f"{part}/@{part}.csv": "\r\n".join(rows), f"{part}/Thumbs.db": "x"}
        archives[f"{part}.zip"] = zipped(files)
    zenodo(CLAMM_RECORD, archives)
    name, content = next(iter(archives.items()))
    server.serve(f"records/{CLAMM_RECORD}/files/{name}", content + b"!")
    with pytest.raises(ValueError, match="was discarded"):
        fetch("clamm")
    zenodo(CLAMM_RECORD, archives)
    fetch("clamm")
    with pytest.warns() as caught:
        scripts, dates = load_class_set("clamm-script"), load_class_set("clamm-date")
    assert "no image (P_0.tif); 12 are used" in str(caught[0].message)
    assert "no label (P_13.TIF)" in str(caught[1].message)
    assert (scripts.classes, dates.classes, len(dates.test.labels)) == (["2", "10"], ["1", "2", "3"], 12)


@pytest.mark.filterwarnings("error")
def test_the_mistyped_row_finds_its_image(root, read_only, picture):
    for part in (archive.folder for archive in CLAMM):
        (root / part).mkdir(parents=True)
        (root / part / "IRHT_P_009793.tif").write_bytes(picture("TIFF"))
        (root / part / f"@{part}.csv").write_text("FILE_NAME;DATE_ICDAR\nIRHT_P_009783.tif;11\n")
    read_only()
    assert {page.name: date for page, date in read_clamm("date")["test"].items()} == {
        "IRHT_P_009793.tif": "11"
    }


def test_kmnist(server, root, monkeypatch):
    images, labels = (
        np.arange(50 * 784).reshape(50, 28, 28).astype(np.uint8),
        np.arange(50, dtype=np.uint8) % 10,
    )
    sums = {}
    for name in official_sets.KMNIST_MD5:
        array = images if "images" in name else labels
        header = np.array([2048 + array.ndim, *array.shape], ">u4").tobytes()
        sums[name] = server.serve(name, gzip.compress(header + array.tobytes()))
    with monkeypatch.context() as patch:
        patch.setattr(official_sets, "KMNIST_URL", server.url)
        patch.setattr(official_sets, "KMNIST_MD5", sums)
        fetch("kmnist")
    with pytest.warns(match="not the official file"):
        data = load_class_set("kmnist")
    assert np.array_equal(data.test.images, images) and np.array_equal(data.test.labels, labels)
    assert np.bincount(data.validation.labels).tolist() == [1] * 10
