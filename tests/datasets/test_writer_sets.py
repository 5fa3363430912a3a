import shutil

import pytest

from wrlib.datasets.writer_sets import first_writers, load_writer_set, unlabelled_pages


def test_unlabelled_pages_hold_no_copy_of_a_page_that_is_scored_or_in_use(tmp_path):
    data = load_writer_set("synthetic-tiny")
    taken = first_writers(data.train, 2)
    free = [page for page in data.train if page not in taken]
    assert unlabelled_pages("synthetic-tiny", data, taken) == free
    for name, pages in {
        "test": data.tests[""],
        "validation": data.validation["val_"],
        "taken": taken,
    }.items():
        shutil.copy(pages[0].path, tmp_path / f"{name}.png")
    with pytest.raises(ValueError, match="adds no page"):
        unlabelled_pages(str(tmp_path), data, taken)
    shutil.copy(free[0].path, tmp_path / "free.png")
    assert [page.name for page in unlabelled_pages(str(tmp_path), data, taken)] == ["free.png"]
