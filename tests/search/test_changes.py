import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wrlib.search.index import open_index
from wrlib.search.indexing import update_index

pytestmark = pytest.mark.filterwarnings("ignore:.*broken link")


@pytest.mark.parametrize(("pages", "allowed"), [(8, 5), (28, 7)])
def test_a_large_loss_takes_prune(tmp_path, fill, wrlib, contents, capsys, pages, allowed):
    folder, index = fill(tmp_path / "scans", range(pages)), tmp_path / "index"
    update_index(folder, index)
    before, spare = contents(index), shutil.copytree(index, tmp_path / "spare")
    fill(folder, [30, 31])  # two are replaced, and the others deleted
    for number in range(2, allowed):
        (folder / f"{number:02}.png").unlink()
    assert update_index(folder, spare).pages == pages - allowed + 2
    (folder / f"{allowed:02}.png").unlink()
    assert wrlib("index", folder, "--out", index) == 2 and contents(index) == before
    assert f"{allowed + 1} of its {pages} pages" in capsys.readouterr().err
    assert wrlib("index", folder, "--out", index, "--prune", "--device", "cpu") == 0
    assert len(open_index(index).pages) == pages - allowed + 1


def test_the_loss_is_counted_in_pages(scans, index, pictures):
    pictures[10].save(scans / "book.tif", save_all=True, append_images=pictures[11:16])
    update_index(scans, index)
    (scans / "book.tif").unlink()
    with pytest.raises(ValueError, match="6 of its 12 pages"):
        update_index(scans, index)


def test_another_manuscript_with_the_same_names_is_refused(tmp_path, fill):
    update_index(fill(tmp_path / "msX", range(3)), tmp_path / "index")
    with pytest.raises(ValueError, match=r"the index of .*msX"):
        update_index(fill(tmp_path / "msY", range(3, 6)), tmp_path / "index")


@pytest.mark.parametrize("how", ["broken link", "link to an empty folder", "empty mount point", "00.png"])
def test_pages_on_an_unmounted_disk_are_kept(tmp_path, scans, index, fill, how):
    disk = fill(scans / "disk" if "mount" in how else tmp_path / "disk", range(10, 16))
    if "link" in how:
        (scans / "disk").symlink_to(disk)
    elif how == "00.png":
        for file in disk.iterdir():
            (scans / file.name).symlink_to(file)
    update_index(scans, index)
    disk.rename(tmp_path / "away")
    if "empty" in how:
        disk.mkdir()
        os.utime(disk, (1, 1))
    with pytest.raises(ValueError, match=f"6 indexed pages cannot be reached.*{how}"):
        update_index(scans, index)
    with pytest.warns(match="are kept"):
        assert update_index(scans, index, prune=True).pages == 12
    (tmp_path / "away").rename(disk)
    assert update_index(scans, index).encoded == 0


def test_a_broken_link_is_named_though_nothing_behind_it_is_indexed(scans, index):
    (scans / "disk").symlink_to("nowhere")
    with pytest.warns(match=r"1 broken link\(s\) \(disk\)"):
        assert update_index(scans, index).pages == 6


def test_an_emptied_folder_is_no_mount_point(scans, index):
    for file in (scans / "w0").iterdir():
        file.unlink()
    assert update_index(scans, index).dropped == 2


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(["a", "b", "c", "d/a", "d/b"]), st.integers(0, 3), min_size=1))
def test_an_updated_index_equals_a_new_one(tmp_path, pictures, files):
    """Each example updates the index of the one before. All files have one size and date, to invite confusion."""
    shutil.rmtree(tmp_path / "scans", ignore_errors=True)
    shutil.rmtree(tmp_path / "new", ignore_errors=True)
    (tmp_path / "scans/d").mkdir(parents=True)
    for name, number in files.items():
        pictures[number].save(tmp_path / f"scans/{name}.bmp")
        os.utime(tmp_path / f"scans/{name}.bmp", (1, 1))
    for name in ("updated", "new"):
        update_index(tmp_path / "scans", tmp_path / name)
    updated, new = open_index(tmp_path / "updated"), open_index(tmp_path / "new")
    assert updated.pages == new.pages and torch.equal(updated.embeddings, new.embeddings)


def test_renamed_and_renumbered_files_keep_their_embeddings(tmp_path, fill):
    update_index(fill(tmp_path / "scans/old", range(8)).parent, tmp_path / "index")
    before = open_index(tmp_path / "index").embeddings
    (tmp_path / "scans/old").rename(tmp_path / "scans/new")
    update = update_index(tmp_path / "scans", tmp_path / "index")
    assert (update.encoded, update.dropped, update.moved) == (0, 0, 8)
    fill(tmp_path / "scans/new", reversed(range(8)))
    assert update_index(tmp_path / "scans", tmp_path / "index").encoded == 0
    assert torch.equal(open_index(tmp_path / "index").embeddings, before.flip(0))


def test_new_layout_files_are_no_loss(scans, index):
    for scan in list(scans.rglob("*.png")):
        scan.with_suffix(".xml").write_text("<notes/>")
    assert update_index(scans, index).encoded == 6
