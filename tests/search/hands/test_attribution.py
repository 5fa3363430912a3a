"""Attribution, and what it shares with grouping: copies count once, and an index that is out of date is named."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from wrlib import attribute_pages, compare_pages, open_index, search_index, update_index
from wrlib.search.hands.attribution import closest_writers, write_table
from wrlib.search.hands.grouping import group_pages
from wrlib.search.hands.sorting import judge_pairs, sort_into_hands
from wrlib.search.queries import index_notices


@pytest.fixture
def known(tmp_path):
    def known(*rows, header="file,writer"):
        (tmp_path / "known.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "known.csv"

    return known


def test_a_page_that_fits_two_writers_is_sure_of_neither():
    same_hand = np.zeros((6, 6), np.float16)
    same_hand[:3, 3:] = [[0.75, 0.75, 0.25], [0, 0, 0], [0, 0.75, 0.5]]
    closest, chances, rivals = closest_writers(same_hand + same_hand.T, [np.array([0, 1]), np.array([2])])
    assert closest.tolist() == [0, 0, 1, 0, 0, 1] and rivals.tolist() == [-1, -1, -1, -1, 1, -1]
    assert chances == pytest.approx([1, 1, 1, 3 / 4, 3 / 7, 3 / 7], abs=1e-3)


def test_pages_get_their_writers_and_strangers_none(book, known, tmp_path):
    rows = "1r.png,Anna,confirmed", "6r.png,Otto,", "4r.png,hand 2,proposed", "typo.png,Otto,"
    with pytest.warns(UserWarning, match="typo"):
        found = attribute_pages(open_index(book), known(*rows, header="file,hand,decision"))
    for _ in range(2):
        write_table(tmp_path / "out.csv", found)
    table = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert list(table)[:3] == ["file", "writer", "same_hand"]
    table = table.set_index("file").drop("3r.png")  # which two hands share
    assert list(table["writer"]) == ["Anna"] * 3 + [""] * 4 + ["Otto"] * 4 + ["Anna"] * 2
    assert list(table["closest_page"][["1v.png", "7v.png"]]) == ["1r.png", "6r.png"]
    assert "Otto: 4 pages" in str(found)
    with pytest.raises((ValueError, FileExistsError), match=r"known\.csv"):
        write_table(tmp_path / "known.csv", found)
    (out := tmp_path / "out.csv").write_text(
        corrected := out.read_text().replace("1v.png,Anna", "1v.png,Otto")
    )
    with pytest.raises((ValueError, FileExistsError), match=r"out\.csv"):
        write_table(out, found)
    assert out.read_text() == corrected


def test_a_label_file_that_leaves_nothing_to_do_is_refused(scans, index, known):
    every = [f"w{writer}/{page}.png,{writer}" for writer in range(3) for page in range(2)]
    for rows, cause in (every, "every page"), (["w0/0.png,unknown"], "no page"):
        with pytest.raises(ValueError, match=rf"known\.csv.*{cause}"):
            attribute_pages(open_index(index), known(*rows))


def test_another_model_names_the_closest_writer_but_attributes_nothing(format_1, known):
    scans, index = format_1
    update_index(scans, index)
    found = attribute_pages(open_index(index), known("0-0.png,Anna"))
    assert {(page.writer, page.closest, page.verdict) for page in found.pages} == {("", "Anna", "")}
    assert "no verdict" in str(found)


def test_a_match_has_its_verdict_in_the_terminal_and_the_table(book, search, capsys):
    found = search(book, "5r.png")
    assert found["verdict"][0] == "likely" and "likely (0.9" in capsys.readouterr().out
    assert set(found["verdict"][4:]) == {"cannot tell"}
    exact = np.array([match.same_hand for match in search_index(open_index(book), "5r.png").matches])
    assert list(found["same_hand"].astype(float)) == pytest.approx(exact - 0.005, abs=0.00501)  # rounded down
    assert list(found["expected_strangers"].astype(float)) == [
        float(f"{n:.2g}") for n in (1 - exact).cumsum()
    ]


def test_the_scribes_of_a_codex_stay_apart_in_a_mixed_archive(real_data, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    leaves = [f"f{folio:02}{side}.jpg" for folio in (*range(2, 9), *range(23, 28)) for side in "rv"]
    for path in [
        *(real_data / "benchmark/eutyches" / leaf for leaf in leaves),
        *sorted(real_data.glob("hands/binary/test/*"))[:40],
    ]:
        shutil.copy(path, scans)
    update_index(scans, tmp_path / "index")
    hands = sort_into_hands(open_index(tmp_path / "index")).hands[-24:]
    assert -1 not in hands and not set(hands[:14]) & set(hands[14:]) and len(set(hands[14:])) == 1
    if np.flatnonzero(hands[:14] != hands[0]).tolist() == [8, 9, 11]:
        pytest.xfail("a known miss: three stained pages of the first scribe form a hand of their own")
    assert len(set(hands[:14])) == 1


def test_search_compare_and_grouping_give_one_answer(scans, index):
    opened = open_index(index)
    matrix = judge_pairs(opened).same_hand
    for match in search_index(opened, "w0/0.png").matches:
        assert match.same_hand == pytest.approx(matrix[0, opened.row_of(match.page)], abs=0.01)
    assert compare_pages("w1/1.png", "w1/0.png", opened).same_hand == pytest.approx(matrix[2, 3], abs=0.01)


def test_copies_count_once(book, known, tmp_path):
    before, folder = sort_into_hands(open_index(book)), shutil.copytree(book.parent, tmp_path / "book")
    (copies := folder / "scans/z").mkdir()
    picture = Image.open(folder / "scans/1r.png")
    shutil.copy(folder / "scans/7v.png", copies / "same.png")
    picture.resize((picture.width * 3 // 4, picture.height * 3 // 4)).save(copies / "small.jpg", quality=60)
    ImageOps.invert(picture).save(copies / "white.jpg", quality=60)
    update_index(folder / "scans", folder / "index")
    after = sort_into_hands(opened := open_index(folder / "index"))
    assert after.copies == {16: 13, 17: 0, 18: 0} and after.same_hand.shape == (16, 16)
    assert after.hands.tolist() == [*before.hands, *before.hands[[13, 0, 0]]] and after.hands.max() == 2
    with pytest.raises(ValueError, match="are the same picture"):
        attribute_pages(opened, known("1r.png,Anna", "z/small.jpg,Otto"))


def test_a_copy_beside_its_original_leaves_the_entry_as_it_was(book, tmp_path):
    folder = shutil.copytree(book.parent, tmp_path / "book")
    shutil.copy(folder / "scans/7v.png", folder / "scans/0 Copy of 7v.png")
    Image.open(folder / "scans/1v.png").save(folder / "scans/for-slides.bmp")  # a larger file
    update_index(folder / "scans", folder / "index")
    before, after = (group_pages(open_index(one), in_order=True) for one in (book, folder / "index"))
    assert list(map(str, after.entries[0][1])) == list(map(str, before.entries[0][1]))


def test_strangers_in_a_script_that_the_index_hardly_has_are_seldom_likely(real_data, tmp_path):
    paragraphs = sorted(real_data.glob("benchmark/arabic/*-train1.png"))[70:][:10]
    for path in [*paragraphs[:5], *sorted(real_data.glob("hands/binary/test/*"))[::10]]:
        shutil.copy(path, tmp_path)
    update_index(tmp_path, tmp_path / "index")
    opened = open_index(tmp_path / "index")
    assert sum(search_index(opened, query).matches[0].verdict == "likely" for query in paragraphs[5:]) <= 1


def test_an_index_that_is_unfinished_or_stale_is_named_but_not_for_a_damaged_scan(scans, index, pictures):
    (scans / "damaged.png").write_bytes((scans / "w0/0.png").read_bytes()[:200])
    assert index_notices(open_index(index)) == []
    pictures[8].save(scans / "a new one.png")
    pictures[9].save(scans / "w2/1.png")
    unfinished, stale = index_notices(open_index(index))
    assert "unfinished" in unfinished and "a new one.png" in unfinished
    assert "stale" in stale and "w2/1.png" in stale
