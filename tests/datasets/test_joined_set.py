import shutil

import pytest
from PIL import Image

from wrlib.datasets.joined_set import COLLECTION, original_pages
from wrlib.datasets.storage import DataMissing
from wrlib.datasets.writer_sets import load_writer_set, writer_set_fingerprint
from wrlib.pages.scans import read_scan


@pytest.fixture
def collections(tmp_path, monkeypatch):
    """Four tiny collections, which all number their writers from 0."""
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path))
    folders = {f"benchmark/{name}": range(4) for name in ("arabic", "iam", "khatt")}
    for folder, writers in (
        folders | {"hands/binary/train": range(2), "hands/binary/test": range(2, 4)}
    ).items():
        (tmp_path / folder).mkdir(parents=True)
        for writer in writers:
            for page in range(2):
                Image.new("L", (40, 20), 10 * writer + page).save(tmp_path / folder / f"{writer}-{page}.png")
    return tmp_path


def test_half_of_each_collection_is_for_testing_and_two_are_shrunk(collections):
    data = load_writer_set("writers", validation_share=0)
    train, test = ({page.writer for page in pages} for pages in (data.train, data.tests[""]))
    assert not train & test and {"hands/2", "hands/3"} < test
    assert sorted(writer.partition("/")[0] for writer in test) == sorted(
        ["arabic", "hands", "iam", "khatt"] * 2
    )
    sizes = {page.columns[COLLECTION]: read_scan(page).shape for page in data.train}
    assert sizes == {"arabic": (20, 40), "hands": (20, 40), "iam": (10, 20), "khatt": (10, 20)}


def test_the_fingerprint_follows_the_original_pages(collections):
    before = writer_set_fingerprint("writers")
    Image.new("L", (40, 20), 99).save(collections / "benchmark/iam/0-0.png")
    assert writer_set_fingerprint("writers") != before


def test_a_missing_collection_is_named_with_the_way_to_do_without_it(collections):
    shutil.rmtree(collections / "benchmark/khatt")
    with pytest.raises(DataMissing, match=r"lacks \S*khatt \(get the KHATT.*--set data=hands"):
        load_writer_set("writers")


def test_the_real_set_has_a_thousand_writers(real_data):
    assert [len({page.writer for page in half}) for half in original_pages()] == [503, 500]
