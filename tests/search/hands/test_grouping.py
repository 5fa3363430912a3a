import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.apple_gpu import apple_gpu
from wrlib import compare_pages, group_pages, open_index, update_index
from wrlib.datasets.synthetic.sets import BOOK_FOLIOS, BOOK_HANDS, BOOK_MARGIN, CHANGE_AT_LINE
from wrlib.dense.line_pitch import LINE_PITCH
from wrlib.pages.label_tables import read_labels
from wrlib.search.hands import clustering
from wrlib.search.hands import grouping as grouping_module
from wrlib.search.hands.grouping import HANDS, write_table
from wrlib.search.viewing import reading_page
from wrlib.search.viewing.group_page import write_groups
from wrlib.search.viewing.match_page import write_comparison


@pytest.fixture(scope="module")
def opened(book):
    return open_index(book)


@pytest.fixture
def hands(opened, tmp_path):
    """A function that groups the book with a label file of the given text, and returns each folio's hand."""

    def hands(text):
        (tmp_path / "mine.csv").write_text(text)
        grouping = group_pages(opened, labels=tmp_path / "mine.csv")
        return {page.path.stem: hand for page, hand in zip(opened.pages, grouping.hands, strict=True)}

    return hands


def test_a_hand_returns_and_a_change_within_a_page_gets_its_line(opened, tmp_path):
    grouping = group_pages(opened, in_order=True)
    write_table(tmp_path / "hands.csv", grouping)
    table = pd.read_csv(tmp_path / "hands.csv")
    assert list(table)[:2] == ["file", "hand"] and table["file"].tolist() == [f"{f}.png" for f in BOOK_FOLIOS]
    assert table["hand"].tolist() == [f"hand {'ABC'.index(hand) + 1}" for hand in BOOK_HANDS]
    changes = table.dropna(subset="change_at_line").set_index("file")["change_at_line"].to_dict()
    assert changes == {"3r.png": CHANGE_AT_LINE, "5v.png": 1, "8r.png": 1}
    _, top, _, height = grouping.changes[0].box
    assert (top + height / 2 - BOOK_MARGIN) // LINE_PITCH == CHANGE_AT_LINE - 1
    assert read_labels(tmp_path / "hands.csv")["8v.png"].value == "hand 1"


def test_confirming_a_page_does_not_change_the_grouping_of_a_book(opened, tmp_path, monkeypatch):
    """The affinities make 1v and 6v a hand of their own, until the order of the book is taken into account."""
    blocks = np.array(["ABC".index(hand) for hand in BOOK_HANDS])
    matrix = np.where(blocks[:, None] == blocks, 0.1, -0.1)
    for row in (1, 11):
        matrix[row] = matrix[:, row] = np.where(blocks == blocks[row], 0.02, -0.1)
    matrix[1, 11] = matrix[11, 1] = 0.03
    np.fill_diagonal(matrix, 0)
    monkeypatch.setattr(grouping_module, "affinities", lambda *_: matrix.astype(np.float16))
    monkeypatch.setattr(grouping_module, "find_changes_of_hand", lambda *_: [])
    (tmp_path / "mine.csv").write_text("file,hand\n1v.png,hand 1\n")
    loose, seen = (group_pages(opened, in_order).hands for in_order in (False, True))
    assert loose[1] == loose[11] and seen == [f"hand {block + 1}" for block in blocks]
    assert group_pages(opened, True, tmp_path / "mine.csv").hands == seen


def test_the_indexs_own_writers_are_not_read_or_passed_on(opened):
    misled = replace(
        opened, pages=[replace(p, writer="one", columns={"Scribe": "one"}) for p in opened.pages]
    )
    grouping = group_pages(misled)
    assert grouping.hands == group_pages(opened).hands and "Scribe" not in grouping.table()


def test_a_name_spreads_over_its_group_and_one_name_joins_two(hands):
    named = hands("file,hand\n1r.png,Anna\n")
    assert [folio for folio in BOOK_FOLIOS if named[folio] == "Anna"] == ["1r", "1v", "2r", "2v", "8r", "8v"]
    joined = hands("File;Hand\n1r.png;Anna\n\n6r.png;anna\n")
    assert joined["7v"] == joined["2v"] != joined["4r"]


def test_a_rejected_page_leaves_its_group_and_a_moved_one_takes_no_group_with_it(hands):
    rejected = hands("file,hand,not_with\n2v.png,,1r.png\n")
    assert rejected["2v"] != rejected["1r"] == rejected["8v"]
    moved = hands("file,hand,not_with\n2v.png,Otto,1r.png\n6r.png,Otto,\n")
    assert moved["2v"] == moved["7v"] == "Otto" != moved["1r"] == moved["8v"]


def test_decisions_that_cannot_be_followed_say_why(hands):
    with pytest.raises(ValueError, match=r"mine.csv: 2v.png is not_with 1r.png, but both are by 'Anna'"):
        hands("file,hand,not_with\n2v.png,Anna,1r.png\n1r.png,Anna,\n")
    with pytest.warns(UserWarning, match="names no page or hand of the index.*99r"):
        hands("file,hand,not_with\n2v.png,Anna,99r.png\n")


def test_a_hand_under_not_with_is_written_by_its_name_and_its_pages_are_still_read(opened, tmp_path):
    def regroup(labels):
        write_table(tmp_path / "hands.csv", group_pages(opened, labels=labels))
        return pd.read_csv(tmp_path / "hands.csv", index_col="file", keep_default_na=False)

    named = "file,hand,not_with\n1r.png,Anna,\n1v.png,Anna,\n2r.png,Anna,\n"
    (tmp_path / "short.csv").write_text(named + "2v.png,,anna | 4r\n")
    (tmp_path / "long.csv").write_text(named + "2v.png,,1r.png | 1v.png | 2r.png | 4r.png\n")
    long, short = regroup(tmp_path / "long.csv"), regroup(tmp_path / "short.csv")
    assert short["not_with"]["2v.png"] == "Anna | 4r.png"
    assert short["hand"].equals(long["hand"]) and short["hand"]["2v.png"] != "Anna" == short["hand"]["8v.png"]
    again = regroup(shutil.copy(tmp_path / "hands.csv", tmp_path / "again.csv"))
    assert again[["hand", "not_with"]].equals(short[["hand", "not_with"]])


@pytest.mark.parametrize("placeholder", ["unknown", "?"])
def test_a_placeholder_joins_no_hands(hands, placeholder):
    named = hands(f"file,hand\n1r.png,{placeholder}\n4r.png,{placeholder}\n6r.png,{placeholder}\n")
    assert {named["1r"], named["4r"], named["6r"]} == {"hand 1", "hand 2", "hand 3"}


def test_a_tilde_is_the_home_folder(book, opened, wrlib, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = shutil.copytree(book.parent, tmp_path / "home")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    (home / "mine.csv").write_text("file,hand\n1r.png,Anna\n")
    assert wrlib("group", "~/index", "--labels=~/mine.csv", "--csv=~/1.csv") == 0
    assert wrlib("compare", "~/scans/1r.png", "~/scans/2r.png", "--index=~/index", "--html=~/1.html") == 0
    grouping = group_pages(opened, labels="~/mine.csv")
    write_table("~/2.csv", grouping)
    write_groups("~/2.html", grouping)
    write_comparison("~/3.html", compare_pages("~/scans/1r.png", "~/scans/2r.png"))
    reading_page.write_reading("~/4.html", opened)
    assert len(list(home.glob("[1-4].*"))) == 6 and list(tmp_path.iterdir()) == [home]


def test_grouping_and_comparing_run_on_a_stand_in_for_apples_gpu(book, tmp_path):
    with apple_gpu():
        index = open_index(book)
        assert index.retriever.compute.device.type == "mps"
        grouping = group_pages(index, in_order=True)
        write_groups(tmp_path / "hands.html", grouping)
        comparison = compare_pages(index.folder / "1r.png", index.folder / "8v.png")
        write_comparison(tmp_path / "two.html", comparison)
    assert grouping.changes[0].line == CHANGE_AT_LINE and comparison.strength == "strong"


def test_a_corrected_table_and_other_files_are_not_written_over(book, wrlib, tmp_path, capsys):
    table = tmp_path / "hands.csv"
    assert wrlib("group", book, "--csv", table) == wrlib("group", book, "--csv", table) == 0
    written = table.read_text()
    noted, shorter = written.replace("checksum", "checksum,notes"), written[: written.rindex("8v.png")]
    for edited in (noted, shorter, written.replace(",,\n", ",7,\n", 1)):
        table.write_text(edited)
        assert not HANDS.recognises(table)
    table.write_text(corrected := written.replace("hand 1", "Anna", 1))
    for flags in (("--csv", table), ("--html", table), ("--labels", table, "--csv", table)):
        assert wrlib("group", book, *flags) != 0 and "hands.csv" in capsys.readouterr().err
    assert table.read_text() == corrected


def test_too_many_pages_are_refused(opened, monkeypatch):
    monkeypatch.setattr(clustering, "MOST_PAGES", 15)
    with pytest.raises(ValueError, match="at most 15 pages, not 16"):
        group_pages(opened)


def test_an_index_of_one_page_whose_scan_is_gone_still_gets_its_page(scans, wrlib, tmp_path):
    (scans / "w0/1.png").unlink()
    update_index(scans / "w0", tmp_path / "one")
    (scans / "w0/0.png").unlink()
    assert wrlib("group", tmp_path / "one", "--in-order", "--html", tmp_path / "one.html") == 0
    assert "1 page left alone" in (page := (tmp_path / "one.html").read_text()) and "No picture" in page


def test_a_comparison_says_how_unusual_and_among_what(opened):
    first, same, other = (opened.folder / name for name in ("1r.png", "8v.png", "6v.png"))
    one, two = compare_pages(first, same), compare_pages(first, other)
    assert one.strength == "strong" != two.strength and one.chance < two.chance and "held out" in str(one)
    assert compare_pages(same, first).similarity == pytest.approx(one.similarity, abs=1e-4)
    within = compare_pages("1r.png", "6v.png", opened)
    closer = (opened.similarities(within.first.embedding) > within.similarity + 1e-3).sum() - 1
    assert f"Of the index's 14 other pages, {closer} came closer to the first" in str(within) and closer >= 5
    assert "proof" not in f"{one}{two}{within}".lower()


def test_a_copy_is_no_evidence_but_two_regions_of_a_page_are_compared(opened, tmp_path):
    copy = shutil.copy(mixed := opened.folder / "3r.png", tmp_path)
    assert "says nothing" in str(compare_pages(mixed, copy))
    upper, lower, lowest = ((0, BOOK_MARGIN + line * LINE_PITCH, 480, 4 * LINE_PITCH) for line in (0, 4, 8))
    two, one = (compare_pages(mixed, mixed, regions=[own, lowest]).similarity for own in (upper, lower))
    assert two < one < 0.95
    for regions in ([upper], [upper, (5, upper[1] + 5, 400, 100)]):
        assert "share ink" in str(compare_pages(mixed, mixed, regions=regions))


def test_doubtful_scans_come_first(opened, tmp_path, monkeypatch):
    (scans := tmp_path / "scans").mkdir()
    pictures = [Image.open(page.path) for page in opened.pages]
    made = {"a": pictures[0], "b": pictures[1], "copy": pictures[1].resize((432, 570))}
    made |= {"turned": pictures[2].rotate(90, expand=True), "large": pictures[3].resize((1200, 1590))}
    made |= {"little": pictures[5].crop((0, 0, 250, 130)), "blank": Image.new("L", (400, 400), 220)}
    for name, picture in made.items():
        picture.save(scans / f"{name}.png", compress_level=1)
    left_out = update_index(scans, tmp_path / "index").left_out
    monkeypatch.setattr(reading_page, "MOST_PREVIEWS", 5)
    readings = reading_page.write_reading(tmp_path / "read.html", open_index(tmp_path / "index"), left_out)
    assert re.findall(r"<p><b>(\w+)", (tmp_path / "read.html").read_text())[-1] == "Copy"
    assert [(one.page.path.stem, next(iter(one.doubts), "")) for one in readings] == [
        ("blank", "blank"),
        ("little", "little writing"),
        ("turned", "turned"),
        ("large", "odd size"),
        ("b", "copy"),
        ("copy", "copy"),
        ("a", ""),
    ]
