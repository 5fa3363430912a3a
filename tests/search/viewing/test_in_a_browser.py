import io
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from wrlib.pages.collections import natural_key
from wrlib.search.viewing import embedded

MARKUP = "=<img src=x onerror=fail()></script>\"'"


def card(page, name):
    return page.locator(".card").filter(has=page.locator(".name", has_text=name))


def move(page, name, hand):
    (choice := card(page, name).get_by_role("combobox")).focus()
    choice.select_option(label=hand)


def view_box(view):
    return list(map(float, view.get_attribute("viewBox").split()))


def test_a_codex_goes_through_two_rounds_of_corrections_to_its_catalogue_entry(
    book, wrlib, visit, download, regroup, tmp_path, capsys
):
    scans, index = shutil.copytree(book.with_name("scans"), tmp_path / "scans"), tmp_path / "index"
    shutil.copytree(book, index)
    html, tei, late = (
        tmp_path / "hands.html",
        tmp_path / "hands.xml",
        (scans / "7v.png").rename(tmp_path / "7v.png"),
    )

    def run(*flags):
        assert wrlib("index", scans, "--out", index) == 0
        return regroup(index, "--in-order", "--html", html, "--tei", tei, *flags).set_index("file")

    first, page = run(), visit(html)
    entry = page.locator(".entry li")
    expect(entry).to_have_text(
        ["Hand A, ff. 1r–3r l. 4, 8r–8v", "Hand B, ff. 3r l. 5–5r", "Hand C, ff. 5v–7r"]
    )
    card(page, "3r.png").get_by_role("button", name="Reject").click()
    expect(entry.last).to_have_text("Not assigned, f. 3r")
    card(page, "3r.png").get_by_role("button", name="Undo").click()
    page.get_by_label("Name of this hand").first.fill("Main scribe")
    page.once("dialog", lambda prompt: prompt.accept("Rubricator"))
    move(page, "1r.png", "A new hand…")
    card(page, "2r.png").get_by_role("button", name="Reject").click()

    late.rename(scans / "7v.png")
    second = run("--labels", download(page))
    assert second["hand"][["1r.png", "2r.png", "8v.png", "7v.png"]].tolist() == [
        "Rubricator",
        "",
        "Main scribe",
        "hand 3",
    ]
    assert (
        second["hand_number"]
        .drop(["1r.png", "2r.png", "7v.png"])
        .equals(first["hand_number"].drop(["1r.png", "2r.png"]))
    )
    page.reload()
    expect(page.locator(".decided", has_text="Yours")).to_have_count(2)
    card(page, "4v.png").get_by_role("button", name="Reject").click()
    page.locator(".strip").get_by_role("button", name="3r").click()
    page.locator("dialog").get_by_label("A new hand begins at line").fill("7")
    page.keyboard.press("Escape")
    expected = [
        "Rubricator, f. 1r",
        "Main scribe, ff. 1v, 2v–3r l. 6, 8r–8v",
        "Hand B, ff. 3r l. 7–4r, 5r",
        "Hand C, ff. 5v–7v",
        "Not assigned, ff. 2r, 4v",
    ]
    expect(entry).to_have_text(expected)

    assert run("--labels", download(page))["change_at_line"]["3r.png"] == "7"
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[-5:]] == expected
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(entry).to_have_text(expected)
    expect(card(page, "3r.png").locator(".box.line")).to_have_text("line 7")
    notes = ElementTree.parse(tei).findall(".//{*}handDesc/{*}handNote")
    assert ["".join(note.itertext()) for note in notes] == [f"{line}." for line in expected[:4]]


def test_from_a_manifest_to_the_entry_of_a_real_codex(
    real_data, iiif_library, wrlib, visit, regroup, tmp_path
):
    scans = sorted((real_data / "benchmark/eutyches").glob("*.jpg"), key=lambda path: natural_key(path.name))
    assert wrlib("fetch", iiif_library(scans, "VLO 41"), "--to", tmp_path / "book") == 0
    assert wrlib("index", tmp_path / "book", "--out", tmp_path / "index") == 0
    table = regroup(tmp_path / "index", "--in-order", "--html", tmp_path / "hands.html")
    rows = (real_data / "benchmark/eutyches/labels.csv").read_text().split()
    true = dict(row.split(",")[:2] for row in rows)

    page = visit(tmp_path / "hands.html")
    expect(page.get_by_role("heading", name="VLO 41, in order")).to_be_visible()
    assert card(page, table["file"][6]).locator("a[href^='http://127.0.0.1']").count()
    # The library of this test numbers the 60 pages from 1r on.
    assert table["hand"].tolist() == [true[scan.name].replace("M", "hand ") for scan in scans]
    expect(page.locator(".entry li")).to_have_text(
        ["Hand A, ff. 1r–20v", "Hand B, ff. 21r–26v", "Hand C, ff. 27r–28r", "Hand D, ff. 28v–30v"]
    )


def test_a_page_is_saved_with_its_decisions_and_then_never_replaced(book, wrlib, visit, browser, tmp_path):
    assert wrlib("group", book, "--in-order", "--html", tmp_path / "hands.html") == 0
    page = visit(tmp_path / "hands.html")
    page.get_by_label("Name of this hand").first.fill(MARKUP)
    card(page, "2r.png").get_by_role("button", name="Reject").click()
    with page.expect_download() as started:
        page.get_by_role("button", name="Save page").click()
    started.value.save_as(mailed := tmp_path / "mailed.html")
    with browser.new_context(offline=True) as colleague:
        (copy := colleague.new_page()).goto(mailed.as_uri())
        expect(copy.locator(".entry li")).to_have_text(page.locator(".entry li").all_inner_texts())
        expect(copy.locator(".entry li").first).to_contain_text(f"{MARKUP}, ff. 1r–1v, 2v")
    assert tmp_path.name not in mailed.read_text("utf-8") and wrlib("group", book, "--html", mailed) == 2

    card(visit(mailed), "2r.png").get_by_role("button", name="Undo").click()
    page.reload()
    expect(card(page, "2r.png")).to_contain_text("Yours: rejected")


def test_decisions_by_keyboard_on_a_phone_hold_through_two_rounds(book, visit, download, regroup, tmp_path):
    regroup(book, "--html", tmp_path / "hands.html")
    (page := visit(tmp_path / "hands.html")).set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    card(page, "2v.png").locator(".view").press("Enter")
    expect(page.locator("dialog .view")).to_have_count(2)
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    card(page, "2v.png").locator(".view").press("Enter")
    page.locator("dialog").get_by_role("button", name="Reject").press("Space")
    page.keyboard.press("Escape")
    expect(card(page, "2v.png").get_by_role("button", name="Reject")).to_have_attribute(
        "aria-pressed", "true"
    )
    page.once("dialog", lambda prompt: prompt.accept(MARKUP))
    move(page, "7r.png", "A new hand…")

    first = regroup(book, "--labels", download(page), "--html", tmp_path / "hands.html").set_index("file")[
        "hand"
    ]
    assert first["7r.png"] == f"'{MARKUP}" != first["6r.png"] and first["2v.png"] != first["1r.png"]
    page = visit(tmp_path / "hands.html")
    expect(card(page, "7r.png")).to_contain_text(f"Yours: moved to {MARKUP}")
    card(page, "4r.png").get_by_role("button", name="Confirm").click()
    assert regroup(book, "--labels", download(page)).set_index("file")["hand"].equals(first)


def test_closing_the_dialog_twice_in_a_moment_stays_on_the_page(book, visit, regroup, tmp_path):
    regroup(book, "--html", tmp_path / "hands.html")
    page = visit(tmp_path / "hands.html")
    card(page, "2v.png").locator(".view").press("Enter")
    steps_back = """() => {
        const dialog = document.querySelector("dialog");
        let steps = 0;
        history.back = () => steps++;
        dialog.close(), dialog.onclose(), dialog.onclose();
        return steps;
    }"""
    assert page.evaluate(steps_back) == 1


def test_a_rejected_hand_is_downloaded_by_its_new_name(book, visit, download, regroup, tmp_path):
    (tmp_path / "mine.csv").write_text("file,hand,not_with\n1r.png,Anna,\n1v.png,Anna,\n2v.png,,Anna\n")
    regroup(book, "--labels", tmp_path / "mine.csv", "--html", tmp_path / "hands.html")
    page = visit(tmp_path / "hands.html")
    page.get_by_label("Name of this hand").first.fill("Otto")
    expect(card(page, "2v.png")).to_contain_text("Not with Otto")
    table = regroup(book, "--labels", download(page)).set_index("file")
    assert table["not_with"]["2v.png"] == table["hand"]["8v.png"] == "Otto" != table["hand"]["2v.png"]


def test_an_outside_query_is_not_taken_for_the_page_of_its_name(
    book, wrlib, visit, download, regroup, tmp_path
):
    query = shutil.copy(book.with_name("scans") / "6r.png", tmp_path / "1r.png")
    assert wrlib("search", book, query, "--top", 2, "--html", tmp_path / "matches.html") == 0
    page = visit(tmp_path / "matches.html")
    page.get_by_label("Name of this hand").fill("Otto")
    page.get_by_role("button", name="Same hand").last.click()
    hands = regroup(book, "--labels", download(page)).set_index("file")["hand"]
    assert hands["6v.png"] == "Otto" != hands["1r.png"]

    assert wrlib("compare", query, book.with_name("scans") / "7r.png", "--html", tmp_path / "two.html") == 0
    (page := visit(tmp_path / "two.html")).get_by_label("Name of this hand").fill("Otto")
    page.get_by_role("button", name="Same hand").click()
    assert regroup(book, "--labels", download(page)).set_index("file")["hand"].equals(hands)


def test_names_that_differ_in_case_are_one_hand(book, visit, download, regroup, tmp_path):
    regroup(book, "--html", tmp_path / "hands.html")
    page = visit(tmp_path / "hands.html")
    for hand, name in enumerate(["Anna", "anna", "ANNA"]):
        page.get_by_label("Name of this hand").nth(hand).fill(name)
    move(page, "2v.png", "ANNA")
    assert set(regroup(book, "--labels", download(page))["hand"]) - {""} == {"Anna"}


def test_matches_show_users_text_as_text_and_can_be_confirmed(
    book, wrlib, visit, download, regroup, tmp_path
):
    index, cell = shutil.copytree(book, tmp_path / "index"), MARKUP.replace('"', '""')
    (tmp_path / "catalogue.csv").write_text(
        f'file,title,link,note\n8v.png,"{cell}",javascript:fail(),secret\n'
    )
    assert (
        wrlib("index", book.with_name("scans"), "--out", index, "--labels", tmp_path / "catalogue.csv") == 0
    )
    assert wrlib("search", index, "1r.png", "--top", 8, "--html", tmp_path / "matches.html") == 0
    page = visit(tmp_path / "matches.html")
    expect(page.locator("figcaption", has_text="8v.png")).to_contain_text(MARKUP)
    assert not page.locator("img[src=x], a[href^=javascript]").count()
    expect(page.locator("#contents")).to_contain_text("columns of the catalogue: title, link.")
    assert "secret" not in (tmp_path / "matches.html").read_text("utf-8")
    best, last = page.locator(".match").first, page.locator(".match").last
    expect(best.locator(".badge")).to_have_text(re.compile(r"^likely \("))
    expect(last.locator(".badge")).to_have_text(re.compile(r"^cannot tell \("))
    expect(last.locator(".view").first).to_have_css("opacity", "1")
    page.get_by_label("Name of this hand").fill("Anna")
    last.get_by_role("button", name="Same hand").click()
    confirmed, before = last.locator(".name").last.inner_text(), regroup(index).set_index("file")["hand"]
    assert wrlib("search", index, "1r.png", "--top", 2, "--html", tmp_path / "matches.html") == 0
    page.reload()  # the confirmed page is no longer listed, but its decision is kept
    hands = regroup(index, "--labels", download(page)).set_index("file")["hand"]
    assert before[confirmed] != "hand 1" and hands[confirmed] == "Anna"
    assert hands.drop(confirmed).equals(before.drop(confirmed).replace("hand 1", "Anna"))


def test_a_turned_scan_is_shown_upright_and_its_regions_count_on_the_file(book, wrlib, visit, tmp_path):
    upright = Image.open(scan := book.with_name("scans") / "1r.png")
    upright.rotate(90, expand=True).save(tmp_path / "turned.png")
    assert (
        wrlib("compare", tmp_path / "turned.png", scan, "--index", book, "--html", tmp_path / "two.html") == 0
    )
    page = visit(tmp_path / "two.html")
    page.add_style_tag(content=".box { display: none }")
    left, right = page.locator(".match .leaf").all()
    seen = [
        Image.open(io.BytesIO(leaf.locator(".view").screenshot())).resize((99, 99)) for leaf in (left, right)
    ]
    assert np.corrcoef(*(np.ravel(picture.convert("L")) for picture in seen))[0, 1] > 0.95
    left.get_by_role("button", name="Mark region").click()
    left.locator(".view").press("Enter")
    expect(left.get_by_label("The marked region")).to_have_value(
        f"--region 0,0,{upright.height},{upright.width}"
    )


def test_attribute_takes_a_folder_and_shows_each_page_beside_a_known_one(book, wrlib, visit, tmp_path):
    (tmp_path / "known.csv").write_text("file,writer\n1r.png,Anna\n2r.png,Anna\n4r.png,Otto\n4v.png,Otto\n")
    flags = "--labels", tmp_path / "known.csv", "--csv", tmp_path / "who.csv", "--html", tmp_path / "who.html"
    assert wrlib("attribute", book.with_name("scans"), *flags) == 0
    table = pd.read_csv(tmp_path / "who.csv", keep_default_na=False, index_col="file")
    assert table["writer"][["8r.png", "5r.png", "6v.png"]].tolist() == ["Anna", "Otto", ""]
    page = visit(tmp_path / "who.html")
    expect(page.locator(".match")).to_have_count(12)
    found = page.locator(".match", has=page.get_by_role("heading", name="8r.png: Anna"))
    expect(found.locator(".name")).to_have_text(["8r.png", re.compile("[12]r.png")])
    expect(found.locator(".badge")).to_contain_text(table["verdict"]["8r.png"])
    expect(page.get_by_role("heading", name="6v.png: none of them")).to_be_visible()


@pytest.fixture
def compared(book, wrlib, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "MOST_BYTES", 8000)  # so that the previews are smaller than the scans
    first, second = (shutil.copy(book.with_name("scans") / name, tmp_path) for name in ("1r.png", "8v.png"))
    assert wrlib("compare", first, second, "--region", "20,30,400,300", "--html", tmp_path / "two.html") == 0
    return visit(tmp_path / "two.html")


def test_a_leaf_zooms_and_pans_and_loads_its_scan_where_it_can(compared, tmp_path):
    (tmp_path / "8v.png").unlink()
    left, right = compared.locator(".match .leaf").all()
    for leaf, status in ((left, "full scan"), (right, "preview only")):
        for _ in range(3):
            leaf.locator(".view").press("+")
        expect(leaf.get_by_role("status")).to_contain_text(re.compile(f"^{status}"))
    x, _, width, _ = view_box(view := left.locator(".view"))
    view.press("ArrowRight")
    assert width < 200 and view_box(view)[0] > x
    assert compared.locator("#scan-0").get_attribute("href") == "1r.png"


def test_a_page_that_was_saved_elsewhere_loads_the_scans_from_a_chosen_folder(
    compared, visit, book, tmp_path
):
    (tmp_path / "mailed").mkdir()
    page = visit(shutil.copy(tmp_path / "two.html", tmp_path / "mailed/two.html"))
    left, right = page.locator(".match .leaf").all()
    for _ in range(3):
        left.locator(".view").press("+")
    with page.expect_file_chooser() as asked:
        left.get_by_role("button", name="Find the scans").click()
    asked.value.set_files(book.with_name("scans"))
    expect(left.get_by_role("status")).to_have_text("full scan")
    for _ in range(3):
        right.locator(".view").press("+")
    expect(right.get_by_role("status")).to_have_text("full scan")


def test_evidence_and_regions_are_boxed_and_a_dragged_rectangle_is_a_region(compared):
    leaf = compared.locator(".match .leaf").first
    boxes = leaf.locator(".box rect").evaluate_all(
        "all => all.map(r => Object.values(r.attributes).map(a => +a.value))"
    )
    assert boxes[0] == [20, 30, 400, 300] and len(boxes) > 5
    assert all(20 < x + width / 2 < 420 and 30 < y + height / 2 < 330 for x, y, width, height in boxes[1:])
    compared.locator("[data-word='2']").click()
    x, y, width, height = view_box(leaf.locator(".view"))
    assert x <= boxes[2][0] < x + width < x + 480 and y <= boxes[2][1] < y + height

    leaf.get_by_role("button", name="Fit").click()
    leaf.get_by_role("button", name="Mark region").click()
    seen = leaf.locator(".region rect").evaluate("box => box.getBoundingClientRect().toJSON()")
    compared.mouse.move(seen["right"], seen["bottom"])
    compared.mouse.down()
    compared.mouse.move(seen["left"], seen["top"])
    compared.mouse.up()
    flag, numbers = leaf.get_by_label("The marked region").input_value().split()
    assert flag == "--region" and list(map(int, numbers.split(","))) == pytest.approx(boxes[0], abs=3)
