import os

import pandas as pd
import pytest

from wrlib.io.outputs import Kind, check_output, made_from, starts_with, write_csv, write_html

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
    write_html(tmp_path / "ours", "page.html")
    (tmp_path / "theirs").write_text("<!doctype html><title>Similar hands in Paris</title><style>body {}")
    assert '<meta name="generator" content="wrlib page">' in (tmp_path / "ours").read_text("utf-8")
    assert made_from("page")(tmp_path / "ours")
    for template in ("matches", "report"):
        assert not made_from(template)(tmp_path / "ours") and not made_from(template)(tmp_path / "theirs")


def test_a_page_from_an_earlier_release_is_ours_although_it_has_no_generator_tag(tmp_path):
    (tmp_path / "old").write_text(
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<title>Similar hands in Paris</title>\n<style>\nbody { max-width: 62rem; margin: 2.5rem auto;"
    )
    assert made_from("matches")(tmp_path / "old") and not made_from("groups")(tmp_path / "old")


def test_a_tilde_is_the_home_folder_both_when_checking_and_when_writing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_csv("~/own.csv", pd.DataFrame({"name": ["=1+1"]}))
    assert (tmp_path / "own.csv").read_text() == "name\n'=1+1\n"
    with pytest.raises(FileExistsError):
        check_output("~/own.csv", TABLE)
