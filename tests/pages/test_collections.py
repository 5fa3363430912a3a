import pytest
from PIL import Image

from wrlib.datasets.writer_sets import load_writer_set, writer_set_fingerprint
from wrlib.pages.collections import (
    broken_links,
    check_writer_names,
    describe_writers,
    natural_key,
    read_collection,
    split_by_writer,
    writers_of,
)
from wrlib.pages.scans import Page


def collection(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(folder / name)
    return folder


def test_the_writer_is_the_labels_then_the_subfolders_then_the_file_names(tmp_path):
    collection(tmp_path, "7-a-b.png", "bede/1-x.png", "bede/2.png", "._7-a-b.png")
    assert writers_of(read_collection(tmp_path)) == ["7", "bede", "bede"]
    (tmp_path / "labels.csv").write_text("file,writer,folio\nBEDE\\2,007,1r\n")
    with pytest.warns(match="no writer for 2 of 3"):
        pages = read_collection(tmp_path)
    assert writers_of(pages) == ["7", "bede", "007"]
    assert pages[2].columns == {"folio": "1r"}


def test_an_empty_folder_and_shared_writers_are_refused(tmp_path):
    with pytest.raises(ValueError, match="holds no images"):
        read_collection(tmp_path)
    collection(tmp_path, "train/a-1.png", "train/b-1.png", "test/b-2.png", "test/c-1.png")
    with pytest.raises(ValueError, match=r"both train and test.*: b$"):
        load_writer_set(str(tmp_path))


def test_held_out_writers_depend_on_their_names_alone(tmp_path):
    pages = [Page(tmp_path / f"{w}-{p}", writer=str(w)) for w in range(20) for p in range(3)]
    rest, held_out = split_by_writer(pages, 0.2)
    assert len(held_out) == 12 and not set(writers_of(rest)) & set(writers_of(held_out))
    assert set(split_by_writer(pages[::-1], 0.2)[1]) == set(held_out)


def test_pages_of_unknown_writers_are_held_out_one_by_one(tmp_path):
    pages = read_collection(collection(tmp_path, *(f"unknown/{number}.png" for number in range(10))))
    assert {page.writer for page in pages} == {""}
    assert len(split_by_writer(pages, 0.3)[1]) == 3


def test_the_origin_of_the_writers_names_is_told(tmp_path):
    pages = read_collection(
        collection(tmp_path, "7-a.png", "7-b.png", "val/1.png", "bede/1.png", "odo/1.png")
    )
    assert describe_writers(pages) == "4 writers, named by file names (2 pages) and folder names (3 pages)"
    check_writer_names(pages, tmp_path)


@pytest.mark.parametrize(
    "folders",
    [
        "trainset testset",
        "Train val",
        "task1 task2",
        "pages lines words",
        "icdar17-training-color other",
        "CVLTrain CVLTest",
        "trainval holdout",
    ],
)
def test_splits_and_tasks_are_no_writers_unless_a_label_file_says_so(tmp_path, folders):
    collection(tmp_path, *(f"{folder}/1-1.png" for folder in folders.split()))
    with pytest.raises(ValueError, match="folder names that name splits or tasks"):
        check_writer_names(read_collection(tmp_path), tmp_path)
    (tmp_path / "labels.csv").write_text("file,writer\n" + "".join(f"{f},{f}\n" for f in folders.split()))
    check_writer_names(read_collection(tmp_path), tmp_path)


def test_pages_sort_as_the_leaves_of_a_book():
    names = ["f2r.jpg", "F02v.png", "f2bis.jpg", "f10r.jpg", "g.pdf#2", "g.pdf#10"]
    assert sorted(reversed(names), key=natural_key) == names


def test_a_set_is_known_by_its_content_and_not_its_place(tmp_path):
    names = [f"{writer}-{page}.png" for writer in "abcd" for page in "12"]
    first, second = (str(collection(tmp_path / place, *names)) for place in "xy")
    assert writer_set_fingerprint(first) == writer_set_fingerprint(second)
    Image.new("L", (8, 9)).save(tmp_path / "y" / names[0])
    assert writer_set_fingerprint(first) != writer_set_fingerprint(second)


def test_a_broken_link_is_never_passed_over(tmp_path):
    (collection(tmp_path, "x/a.png") / "x" / "disk").symlink_to(tmp_path / "gone")
    assert broken_links(tmp_path) == ["x/disk"]
    with pytest.warns(match=r"1 link\(s\) lead nowhere \(x/disk\)"):
        assert len(read_collection(tmp_path)) == 1
    (tmp_path / "b.png").symlink_to("gone.png")
    with pytest.raises(FileNotFoundError, match=r"b\.png: no such file \(a broken link to gone\.png"):
        read_collection(tmp_path)


def test_an_unreadable_file_can_be_kept_as_one_page(tmp_path):
    (collection(tmp_path, "a-1.png") / "a-2.tif").write_bytes(b"")
    with pytest.raises(ValueError, match=r"a-2\.tif: cannot be read"):
        read_collection(tmp_path)
    assert [page.name for page in read_collection(tmp_path, keep_unreadable=True)] == ["a-1.png", "a-2.tif"]
