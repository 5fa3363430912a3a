import os
from types import SimpleNamespace

import pytest

from wrlib.io.outputs import Kind, check_output, own_page, starts_with, write_html

TABLE = Kind("a table", starts_with("a,b[,\n]"))


@pytest.mark.parametrize("content", ["", "a,b\n1,2\n", "a,b,c\n"])
def test_an_empty_file_or_an_earlier_output_may_be_replaced(tmp_path, content):
    (tmp_path / "out").write_text(content)
    check_output(tmp_path / "out", TABLE, [None, tmp_path / "in"])
    check_output(tmp_path / "new" / "out", TABLE)
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out").read_text() == content


def test_an_input_is_refused_under_any_of_its_names(tmp_path):
    (tmp_path / "in").write_text("a,b\n")
    (tmp_path / "soft").symlink_to("in")
    (tmp_path / "hard").hardlink_to(tmp_path / "in")
    (tmp_path / "here").symlink_to(".")
    for name in ("in", "soft", "hard", "here/in", "new/../in", "here/unwritten"):
        with pytest.raises(ValueError, match="already used"):
            check_output(tmp_path / name, TABLE, [tmp_path / "in", tmp_path / "unwritten"])


def test_other_files_and_unwritable_places_are_refused(tmp_path):
    (tmp_path / "own").write_text("a,bc\n")
    (tmp_path / "unmounted").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {
        "own": "is not a table",
        "new/../own": "is not a table",
        "pipe": "is not a table",
        ".": "is a folder",
        "own/out": "cannot be written",
        "unmounted/out": "cannot be written",
    }.items():
        with pytest.raises(OSError, match=cause):
            check_output(tmp_path / name, TABLE)


def test_our_pages_are_told_from_each_other_and_from_a_users(tmp_path):
    index = SimpleNamespace(folder=tmp_path / "<a>", pages=[], caveat="too small")
    write_html(tmp_path / "ours", "viewer/matches.html", sections=[], leaves=[], decisions=None, index=index)
    (tmp_path / "theirs").write_text("<!doctype html><title>Similar hands in Paris</title><style>body {}")
    assert own_page("Similar hands")(tmp_path / "ours") and own_page()(tmp_path / "ours")
    assert not own_page("A study")(tmp_path / "ours") and not own_page()(tmp_path / "theirs")
