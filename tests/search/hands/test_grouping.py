import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image

from tests.apple_gpu import apple_gpu
from wrlib import compare_pages, group_pages, open_index, update_index
from wrlib.datasets.synthetic.sets import BOOK_FOLIOS, BOOK_HANDS, BOOK_MARGIN, CHANGE_AT_LINE
from wrlib.dense.line_pitch import LINE_PITCH
from wrlib.pages.label_tables import read_labels
from wrlib.pages.scans import Page
from wrlib.search.hands import clustering
from wrlib.search.hands.books import find_changes_of_hand
from wrlib.search.hands.grouping import HANDS, write_table
from wrlib.search.hands.tei import TEI, write_tei
from wrlib.search.viewing import reading_page
from wrlib.search.viewing.group_page import write_groups
from wrlib.search.viewing.match_page import write_comparison


@pytest.fixture(scope="module")
def opened(book):
    return open_index(book)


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


def test_the_indexs_own_writers_are_not_read_or_passed_on(opened):
    misled = replace(
        opened, pages=[replace(p, writer="one", columns={"Scribe": "one"}) for p in opened.pages]
    )
    grouping = group_pages(misled)
    assert grouping.hands == group_pages(opened).hands and "Scribe" not in grouping.table()


def test_a_table_that_is_given_back_changes_only_what_was_edited(book, wrlib, tmp_path):
    def run(name, *flags):
        assert wrlib("group", book, "--in-order", "--csv", tmp_path / name, *flags) == 0
        return pd.read_csv(tmp_path / name, index_col="file", dtype=str, keep_default_na=False)

    table, decided = run("first.csv"), ["hand", "not_with", "change_at_line", "decision"]
    assert run("same.csv", "--labels", tmp_path / "first.csv").equals(table)
    table.loc["3r.png", "change_at_line"], table.loc["8v.png", "hand"] = "8", "Anna"
    table.to_csv(tmp_path / "edited.csv")
    (tmp_path / "typed.csv").write_text("file,not_with\n8r.png,hand 1\n")
    again = run("again.csv", "--labels", tmp_path / "edited.csv", "--labels", tmp_path / "typed.csv")
    assert again.loc["8r.png", decided].tolist() == ["", "hand 1", "", "rejected"]
    assert again.loc["8v.png", decided].tolist() == ["Anna", "", "1", "moved"]
    assert again[decided][:-2].equals(table[decided][:-2])


def test_a_page_that_is_rejected_in_the_table_leaves_its_hand_and_the_entry(opened, tmp_path):
    write_table(tmp_path / "hands.csv", group_pages(opened, in_order=True))
    table = pd.read_csv(tmp_path / "hands.csv", index_col="file", dtype=str)
    table.loc[["1v.png", "3r.png"], "decision"] = "rejected"
    table.to_csv(tmp_path / "edited.csv")
    ((_, entry),) = group_pages(opened, in_order=True, labels=tmp_path / "edited.csv").entries
    assert list(map(str, entry)) == [
        "Hand A, ff. 1r, 2r–2v, 8r–8v",
        "Hand B, ff. 3v–5r",
        "Hand C, ff. 5v–7v",
        "Not assigned, ff. 1v, 3r",
    ]


def test_a_line_that_the_page_lacks_draws_a_warning(opened, tmp_path):
    (tmp_path / "typed.csv").write_text("file,change_at_line\n5v.png,500\n")
    with pytest.warns(UserWarning, match=r"5v.png: change_at_line is 500, but wrlib counts \d+ lines"):
        group_pages(opened, in_order=True, labels=tmp_path / "typed.csv")


def test_the_line_of_a_change_is_found_though_a_scan_beside_it_is_gone(opened):
    pages = [replace(p, path=p.path.with_name("gone.png")) if p.name == "3v.png" else p for p in opened.pages]
    hands = list("AAAAABBBB")
    with pytest.warns(UserWarning, match="may be put at the top of a page"):
        change, *_ = find_changes_of_hand(replace(opened, pages=pages), [range(9)], hands)
    assert (change.row, change.line) == (4, CHANGE_AT_LINE)


def test_hands_keep_their_numbers_when_a_new_one_is_added_before_them(book, wrlib, tmp_path):
    scans, index = shutil.copytree(book.with_name("scans"), tmp_path / "scans"), tmp_path / "index"
    for folio in ("1r", "1v", "2r", "2v", "3r", "8r", "8v"):
        (scans / f"{folio}.png").unlink()
    for folder in (scans, book.with_name("scans")):
        assert (
            wrlib("index", folder, "--out", index) == wrlib("group", index, "--csv", tmp_path / "h.csv") == 0
        )
    hands = pd.read_csv(tmp_path / "h.csv", index_col="file")["hand"]
    assert hands[["1r.png", "4r.png", "6r.png"]].tolist() == ["hand 3", "hand 1", "hand 2"]


def test_tei_has_a_hand_description_for_each_book_and_is_kept_once_edited(book, opened, wrlib, tmp_path):
    names = [f"{'ab'[row > 12]} <&>/{page.name}" for row, page in enumerate(opened.pages)]
    pages = [
        Page(opened.folder / name, 0, name, columns={"folio": f"leaf\x07 {name[6:8]}"}) for name in names
    ]
    (tmp_path / "mine.csv").write_text("file,not_with\n7v.png,hand 3\n8r.png,hand 1\n8v.png,hand 1\n")
    with pytest.warns(UserWarning):  # these scans do not exist, so no lines are found
        write_tei(
            tei := tmp_path / "hands.xml",
            group_pages(replace(opened, pages=pages), True, tmp_path / "mine.csv"),
        )
    first, second = ElementTree.parse(tei).iterfind(".//{http://www.tei-c.org/ns/1.0}msDesc")
    assert first.findtext(".//{*}msName") == "a <&>" and first.find(".//{*}handDesc").get("hands") == "3"
    # TEI allows a summary and handNotes, or else paragraphs. The ends of a locus must be single words.
    kinds = [[part.tag.partition("}")[2] for part in one.find(".//{*}handDesc")] for one in (first, second)]
    assert kinds == [["summary", *["handNote"] * 3], ["p"]]
    assert first.findall(".//{*}locus")[-1].attrib == {"from": "leaf__5v", "to": "leaf__7r"}

    assert wrlib("group", book, "--tei", tei) == 2 and TEI.recognises(tei)
    tei.write_text(edited := tei.read_text("utf-8").replace("Hand A", "Anna"), "utf-8")
    assert wrlib("group", book, "--in-order", "--tei", tei) == 2 and tei.read_text("utf-8") == edited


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
    assert grouping.changes[0].line == CHANGE_AT_LINE
    on_the_cpu = compare_pages(index.folder / "1r.png", index.folder / "8v.png")
    assert (
        comparison.same_hand == pytest.approx(on_the_cpu.same_hand, abs=0.05) and comparison.same_hand > 0.5
    )


def test_a_corrected_table_and_other_files_are_not_written_over(book, wrlib, tmp_path, capsys):
    table = tmp_path / "hands.csv"
    assert wrlib("group", book, "--csv", table) == wrlib("group", book, "--csv", table) == 0
    written = table.read_text()
    noted, shorter = written.replace("checksum", "checksum,notes"), written[: written.rindex("8v.png")]
    for edited in (noted, shorter, written.replace(",,,", ",7,,", 1)):
        table.write_text(edited)
        assert not HANDS.recognises(table)
    table.write_text(corrected := written.replace("hand 1", "Anna", 1))
    for flags in (("--csv", table), ("--html", table), ("--labels", table, "--csv", table)):
        assert wrlib("group", book, *flags) != 0 and "hands.csv" in capsys.readouterr().err
    assert table.read_text() == corrected


def test_a_scan_without_handwriting_is_listed_and_breaks_no_range(book, wrlib, tmp_path, capsys):
    scans = shutil.copytree(book.with_name("scans"), tmp_path / "scans")
    Image.new("L", (400, 400), 220).save(scans / "7r.png")
    assert wrlib("index", scans, "--out", shutil.copytree(book, tmp_path / "index")) == 0
    assert wrlib("group", tmp_path / "index", "--in-order", "--html", tmp_path / "hands.html") == 0
    printed, page = capsys.readouterr().out, (tmp_path / "hands.html").read_text("utf-8")
    assert "without handwriting: 1 scan (7r.png)" in printed and "Hand C, ff. 5v–7v" in printed
    assert re.search(r"The page is blank.*\n.*7r.png", page)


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


def test_a_comparison_says_how_likely_and_among_what(opened):
    first, same, other = (opened.folder / name for name in ("1r.png", "8v.png", "6v.png"))
    one, two = compare_pages(first, same), compare_pages(first, other)
    assert one.same_hand > two.same_hand and one.chance < two.chance and two.verdict == "cannot tell"
    assert compare_pages(same, first).similarity == pytest.approx(one.similarity, abs=1e-4)
    within = compare_pages("1r.png", "6v.png", opened)
    closer = (opened.similarities(within.first.embedding) > within.similarity + 1e-3).sum() - 1
    assert f"Of the index's 14 other pages, {closer} came closer to the first" in str(within) and closer >= 5
    assert "no proof of two hands" in str(two)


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
