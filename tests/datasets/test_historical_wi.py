import pytest

from wrlib.datasets import historical_wi
from wrlib.datasets.fetch import fetch
from wrlib.datasets.writer_sets import load_writer_set


@pytest.mark.parametrize("name", ["historical-wi", "historical-wi-colour"])
def test_historical_wi(server, root, monkeypatch, name, picture, zipped, zenodo):
    pages = [f"{writer}-IMG_MAX_{page}.jpg" for writer in range(1, 7) for page in range(3)]
    parts = historical_wi.PARTS["colour" in name]
    zenodo({p.archive: zipped({f"{p.folder}/{page}": picture("JPEG") for page in pages}) for p in parts})
    server.refusals = [(429, "0")]
    monkeypatch.setattr(historical_wi, "RECORD_URL", server.url)
    monkeypatch.setattr(historical_wi, "API_URL", f"{server.url}/api")
    with pytest.raises(FileNotFoundError, match=f"wrlib fetch {name}"):
        load_writer_set(name)
    fetch(name)
    assert load_writer_set(name).description.endswith("18 test pages by 6 writers")


def test_the_official_file_names_give_the_official_counts(real_data, root, picture):
    content = picture()
    for part, split in zip(historical_wi.PARTS[False], ("train", "test"), strict=True):
        (root / part.folder).mkdir(parents=True)
        for line in (real_data / "historical-wi-labels" / f"{split}.txt").read_text().splitlines():
            (root / part.folder / f"{line.split()[0]}.png").write_bytes(content)
    assert load_writer_set("historical-wi", 0).description == (
        "historical-wi: 1182 training pages by 394 writers, 3600 test pages by 720 writers"
    )


def test_a_truncated_archive_is_named(root, picture, zipped):
    root.mkdir()
    (root / historical_wi.PARTS[False][0].archive).write_bytes(zipped({"a.png": picture()})[:-30])
    with pytest.raises(ValueError, match=r"binarized\.zip: damaged archive"):
        load_writer_set("historical-wi")


def test_read_only_archives_are_unpacked_into_the_cache(root, read_only, picture, zipped):
    root.mkdir()
    for part in historical_wi.PARTS[False]:
        (root / part.archive).write_bytes(zipped({f"{part.folder}/1-1.png": picture()}))
    read_only()
    assert [(folder / "1-1.png").read_bytes() for folder in historical_wi.historical_wi_folders(root)] == [
        picture()
    ] * 2
