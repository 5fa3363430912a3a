from pathlib import Path

import pytest

from wrlib.pages.scans import Page
from wrlib.search.hands.catalogue import ProposedLine, catalogue_entry, describe_book, split_pages, titles_of

FOLIOS = ["f01r", "f01v", "f02r", "f02v", "f03r"]


def scans(names, **columns):
    cells = [{heading: own[n] for heading, own in columns.items()} for n in range(len(names))]
    return [
        Page(Path(f"{name}.jpg"), 0, f"{name}.jpg", columns=own)
        for name, own in zip(names, cells, strict=True)
    ]


def entry(pages, hands, proposed=None, corrected=None, names=None, copies=None):
    book = describe_book(pages, range(len(pages)), copies or {})
    splits = split_pages(book, hands, proposed or {}, corrected or {})
    return "; ".join(map(str, catalogue_entry(book, hands, splits, titles_of(set(hands) - {0}, names or {}))))


@pytest.mark.parametrize(
    ("hands", "corrected", "expected"),
    [
        ([1, 1, 2, 2, 2], {}, "Hand A, ff. 1r–2r l. 4; Hand B, ff. 2r l. 5–3r"),
        ([1, 1, 1, 2, 2], {}, "Hand A, ff. 1r–2r l. 4; Hand B, ff. 2r l. 5–3r"),
        ([1, 1, 0, 2, 2], {}, "Hand A, ff. 1r–2r l. 4; Hand B, ff. 2r l. 5–3r"),
        ([1, 1, 2, 2, 2], {2: 9}, "Hand A, ff. 1r–2r l. 8; Hand B, ff. 2r l. 9–3r"),
        ([1, 1, 2, 2, 2], {2: 1}, "Hand A, ff. 1r–1v; Hand B, ff. 2r–3r"),
        ([1, 1, 2, 2, 2], {1: 20}, "Hand A, ff. 1r–1v l. 19; Hand B, ff. 1v l. 20–3r"),
        ([1, 1, 1, 1, 2], {}, "Hand A, ff. 1r–2v; Hand B, f. 3r"),
        ([1, 0, 1, 1, 1], {}, "Hand A, ff. 1r, 2r–3r; Not assigned, f. 1v"),
        ([1, 1, 1, 1, 1], {4: 2}, "Hand A, ff. 1r–3r l. 1; Another hand, f. 3r ll. 2–end"),
        ([1, 2, 2, 2, 1], {0: 7}, "Hand A, ff. 1r ll. 1–6, 3r; Hand B, ff. 1r l. 7–2v"),
    ],
)
def test_an_entry_follows_the_hands_and_the_corrected_lines(hands, corrected, expected):
    assert entry(scans(FOLIOS), hands, {2: ProposedLine(5, False, False)}, corrected) == expected


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        (scans(["0003_2r", "0004_2v", "0005_3r"]), "ff. 2r–3r"),
        (scans(["a", "b", "c"], Folio=["fol. 007r", "f. 7 verso", "8R"]), "ff. 7r–8r"),
        (scans(["1", "2", "3"], folio=["NP", "NP", "1r"]), "ff. 1–1r"),
        (scans(["1", "2", "3"], folio=["iv", "p. 1", "2"]), "pp. iv–2"),
        (scans(["a", "b", "c"], folio=["p. 10", "p. 12", "p. 200"]), "pp. 10–12, 200"),
        (scans(["a", "b", "c"], folio=["1v", "[blank]", "40r"]), "ff. 1v–[blank], 40r"),
        (scans(["a", "b", "c"], folio=["2ra", "2va", "9ra"]), "ff. 2ra–2va, 9ra"),
        (scans(["a", "b", "c"], folio=["f. 12", "f. 13", "f. 14"]), "ff. 12–14"),
        (scans(["1r", "1v", "9r"]), "ff. 1r–1v, 9r"),
        (scans(["17r", "18v", "19v"]), "ff. 17r, 18v–19v"),
        (scans(["5v", "5bisr", "5bisv"]), "ff. 5v–5bisv"),
        (scans(["IMG_8", "IMG_9", "IMG_10"]), "scans IMG_8–IMG_10"),
        ([Page(Path("ms.pdf"), frame, f"ms.pdf#{frame + 1}") for frame in range(3)], "pp. 1–3"),
    ],
)
def test_pages_are_cited_by_the_catalogues_folios_or_else_by_their_files(pages, expected):
    assert entry(pages, [1, 1, 1]) == f"Hand A, {expected}"


def test_a_copy_is_not_cited_and_no_letter_is_used_twice():
    pages = scans(["1r", "1r small", "1v"])
    assert entry(pages, [1, 1, 2], names={2: "hand a"}, copies={1: 0}) == "Hand 1, f. 1r; hand a, f. 1v"
    assert titles_of([26, 27], {}) == {26: "Hand Z", 27: "Hand AA"}
