import re
import shutil

import pytest
from playwright.sync_api import expect

from wrlib.pages.collections import natural_key
from wrlib.search.viewing import embedded

MARKUP = "=<img src=x onerror=fail()></script>\"'"


def card(page, name):
    return page.locator(".card").filter(has=page.locator(".name", has_text=name))


def view_box(view):
    return list(map(float, view.get_attribute("viewBox").split()))


def test_from_a_manifest_to_a_corrected_table_of_hands(
    real_data, iiif_library, wrlib, visit, download, regroup, tmp_path
):
    scans = sorted((real_data / "benchmark/eutyches").glob("*.jpg"), key=lambda path: natural_key(path.name))
    assert wrlib("fetch", iiif_library(scans, "VLO 41"), "--to", tmp_path / "book") == 0
    assert wrlib("index", tmp_path / "book", "--out", tmp_path / "index") == 0
    table = regroup(tmp_path / "index", "--in-order", "--html", tmp_path / "hands.html")
    rows = (real_data / "benchmark/eutyches/labels.csv").read_text().split()
    true = dict(row.split(",")[:2] for row in rows)
    assert table["hand"].tolist() == [true[scan.name].replace("M", "hand ") for scan in scans]
    assert (table["change_at_line"] != "").sum() == 3

    page, (rejected, moved) = visit(tmp_path / "hands.html"), table["file"][[5, 6]]
    expect(page.locator(".strip button")).to_have_count(60)
    expect(card(page, moved)).to_contain_text("VLO 41")
    assert card(page, moved).locator("a[href^='http://127.0.0.1']").count()
    for number, field in enumerate(page.get_by_label("Name of this hand").all(), 1):
        field.fill(f"M{number}")
    card(page, rejected).get_by_role("button", name="Reject").click()
    (choice := card(page, moved).get_by_role("combobox")).focus()
    choice.select_option(label="M3")
    page.reload()
    expect(card(page, moved)).to_contain_text("Moved to M3")

    corrected = regroup(tmp_path / "index", "--labels", download(page))["hand"].tolist()
    expected = [true[scan.name] for scan in scans]
    assert corrected[5] != "M1" and corrected[6] == "M3"
    assert corrected[:5] + corrected[7:] == expected[:5] + expected[7:]


def test_decisions_by_keyboard_on_a_phone_hold_through_two_rounds(book, visit, download, regroup, tmp_path):
    regroup(book, "--html", tmp_path / "hands.html")
    (page := visit(tmp_path / "hands.html")).set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    card(page, "2v.png").locator(".view").press("Enter")
    expect(page.locator("dialog .view")).to_have_count(2)
    page.locator("dialog").get_by_role("button", name="Reject").press("Space")
    page.keyboard.press("Escape")
    expect(card(page, "2v.png").get_by_role("button", name="Reject")).to_have_attribute(
        "aria-pressed", "true"
    )
    page.once("dialog", lambda prompt: prompt.accept(MARKUP))
    (choice := card(page, "7r.png").get_by_role("combobox")).focus()
    choice.select_option(label="A new hand…")

    first = regroup(book, "--labels", download(page), "--html", tmp_path / "hands.html").set_index("file")[
        "hand"
    ]
    assert first["7r.png"] == f"'{MARKUP}" != first["6r.png"] and first["2v.png"] != first["1r.png"]
    page = visit(tmp_path / "hands.html")
    expect(card(page, "7r.png")).to_contain_text(f"Yours: {MARKUP}")
    card(page, "4r.png").get_by_role("button", name="Confirm").click()
    assert regroup(book, "--labels", download(page)).set_index("file")["hand"].equals(first)


def test_a_rejected_hand_is_downloaded_by_its_new_name(book, visit, download, regroup, tmp_path):
    (tmp_path / "mine.csv").write_text("file,hand,not_with\n1r.png,Anna,\n1v.png,Anna,\n2v.png,,Anna\n")
    regroup(book, "--labels", tmp_path / "mine.csv", "--html", tmp_path / "hands.html")
    page = visit(tmp_path / "hands.html")
    page.locator(".hand-name[value=Anna]").fill("Otto")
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


def test_names_that_differ_in_case_are_one_hand(book, visit, download, regroup, tmp_path):
    regroup(book, "--html", tmp_path / "hands.html")
    page = visit(tmp_path / "hands.html")
    for hand, name in enumerate(["Anna", "anna", "ANNA"]):
        page.get_by_label("Name of this hand").nth(hand).fill(name)
    (choice := card(page, "2v.png").get_by_role("combobox")).focus()
    choice.select_option(label="ANNA")
    assert set(regroup(book, "--labels", download(page))["hand"]) - {""} == {"ANNA"}


def test_matches_show_users_text_as_text_and_can_be_confirmed(
    book, wrlib, visit, download, regroup, tmp_path
):
    index, cell = shutil.copytree(book, tmp_path / "index"), MARKUP.replace('"', '""')
    (tmp_path / "catalogue.csv").write_text(f'file,note,link\n8v.png,"{cell}",javascript:fail()\n')
    assert (
        wrlib("index", book.with_name("scans"), "--out", index, "--labels", tmp_path / "catalogue.csv") == 0
    )
    assert wrlib("search", index, "1r.png", "--top", 8, "--html", tmp_path / "matches.html") == 0
    page = visit(tmp_path / "matches.html")
    expect(page.locator("figcaption", has_text="8v.png")).to_contain_text(MARKUP)
    assert not page.locator("img[src=x], a[href^=javascript]").count()
    best, last = page.locator(".match").first, page.locator(".match").last
    expect(last.locator(".view").first).to_have_css("opacity", "0.4")
    expect(best.locator(".view").first).to_have_css("opacity", "1")
    page.get_by_label("Name of this hand").fill("Anna")
    last.get_by_role("button", name="Same hand").click()
    hands = regroup(index, "--labels", download(page)).set_index("file")["hand"]
    assert hands["1r.png"] == hands[last.locator(".name").last.inner_text()] == "Anna"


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
