"""What a second fetch does when the library has changed its manifest."""

import csv
import json
from contextlib import suppress
from pathlib import Path

import pytest

from tests.search.iiif.books import files, jpeg, marks, rows
from wrlib.search.iiif.fetching import fetch_manifest
from wrlib.search.iiif.folders import RECORD

STYLES = {  # how a library spells the id of a canvas, its label, and the address of its image
    "stable": ("/canvas/{leaf}", "{leaf}", "/image/{leaf}"),
    "no labels": ("/canvas/{leaf}", "", "/image/{leaf}"),
    "no ids": ("", "{leaf}", "/image/{leaf}"),
    "numbered canvases": ("/canvas/{place}", "{place}", "/image/{leaf}"),
    "numbered canvases and images": ("/canvas/{place}", "{leaf}", "/image/{place}"),
    "token in the query": ("/canvas/{place}?token={token}", "", "/image/{leaf}?token={token}"),
    "token in the path": ("/canvas/{leaf}", "{place}", "/{token}/image/{leaf}"),
    "token, numbered canvases": ("/canvas/{place}", "{leaf}", "/{token}/image/{leaf}"),
    "token, numbered canvases and labels": ("/canvas/{place}", "{place}", "/{token}/image/{leaf}"),
    "token everywhere": ("/{token}/canvas/{leaf}", "{leaf}", "/{token}/image/{leaf}"),
}


@pytest.fixture
def publish(library):
    """`publish("abc")` serves a book with the leaves a, b and c, under a new token each time."""
    tokens = iter("tuvwxyz")

    def publish(leaves, style="stable"):
        canvases, token = [], next(tokens)
        for place, leaf in enumerate(leaves, 1):
            canvas, label, image = (
                part.format(leaf=leaf, place=place, token=token) for part in STYLES[style]
            )
            library.answers[image] = jpeg(leaf, (20, 30))
            images = [{"resource": {"@id": library.url + image}}]
            canvases.append({"@id": canvas and library.url + canvas, "label": label, "images": images})
        library.asked.clear()
        return library.publish(
            "ms", {"@id": library.url, "label": "MS", "sequences": [{"canvases": canvases}]}
        )

    return publish


def annotate(folder):
    """Do what a scholar does: give each page a hand, a note of two lines, and an ALTO file."""
    leaves, table = marks(folder), rows(folder)
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerow([*table[0], "hand", "note"])
        csv.writer(file).writerows([*row.values(), leaves[row["file"]], "one\ntwo"] for row in table)
    (folder / "alto").mkdir()
    for name, leaf in leaves.items():
        (folder / "alto" / name).with_suffix(".xml").write_text(leaf)


def check(folder, leaves, annotated):
    """The folder has each leaf once and in order, and the scholar's work is with the page that it was about."""
    assert "".join(marks(folder).values()) == leaves
    assert sorted(row["file"] for row in rows(folder) if row["file"][0] != ".") == files(folder)
    for row in rows(folder):
        if leaf := row["hand"]:
            assert (folder / row["file"]).read_bytes() == jpeg(leaf, (20, 30)) and row["note"] == "one\ntwo"
            assert (folder / "alto" / row["file"]).with_suffix(".xml").read_text() == leaf
    assert sorted(filter(None, (row["hand"] for row in rows(folder)))) == sorted(annotated)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("leaves", ["abcd", "abXcd", "Xabcd", "abcdX", "acd"])
def test_a_changed_manifest_renames_and_downloads_only_what_is_new(library, publish, tmp_path, style, leaves):
    fetch_manifest(publish("abcd", style), tmp_path)
    annotate(tmp_path)
    assert fetch_manifest(publish(leaves, style), tmp_path).complete
    check(tmp_path, leaves, "abcd")
    assert len(library.asked) == 1 + leaves.count("X")


def test_swapped_leaves_and_a_withdrawn_leaf_that_returns(library, publish, tmp_path):
    fetch_manifest(publish("abcd", "no labels"), tmp_path)
    annotate(tmp_path)
    assert "(.withdrawn-0002.jpg) are no longer" in str(fetch_manifest(publish("dca", "no labels"), tmp_path))
    check(tmp_path, "dca", "abcd")
    fetch_manifest(publish("abcd", "no labels"), tmp_path, pages=[1])
    check(tmp_path, "abcd", "abcd")
    assert len(library.asked) == 1


def test_the_librarys_new_labels_replace_only_cells_that_the_user_left_alone(publish, tmp_path):
    fetch_manifest(publish("ab", "numbered canvases"), tmp_path)
    (labels := tmp_path / "labels.csv").write_text(labels.read_text().replace(",MS,2,", ",MS,mine,"))
    fetch_manifest(publish("Xab", "numbered canvases"), tmp_path)
    assert [row["folio"] for row in rows(tmp_path)] == ["1", "2", "mine"]


def test_a_new_scan_of_one_canvas_takes_its_place_and_the_old_one_is_kept(library, publish, tmp_path):
    fetch_manifest(url := publish("abc"), tmp_path)
    annotate(tmp_path)
    resource = library.answers["/ms"]["sequences"][0]["canvases"][1]["images"][0]["resource"]
    resource["@id"] = library.publish("rescan", 404)
    assert not fetch_manifest(url, tmp_path).complete and marks(tmp_path)["0002_b.jpg"] == "b"
    library.publish("rescan", jpeg("B", (20, 30)))
    fetch_manifest(url, tmp_path)
    assert "".join(marks(tmp_path).values()) == "aBc" and [row["hand"] for row in rows(tmp_path)] == [*"abc"]
    assert (tmp_path / ".withdrawn-0002_b.jpg").read_bytes() == jpeg("b", (20, 30))


@pytest.mark.parametrize("style", ["stable", "no labels", "token in the query", "token everywhere"])
@pytest.mark.parametrize("leaves", ["abc", "Xabc"])
def test_a_folder_with_a_record_of_the_first_release_carries_on(library, publish, tmp_path, style, leaves):
    fetch_manifest(publish("abc", style), tmp_path)
    annotate(tmp_path)
    record = json.loads((tmp_path / RECORD).read_text())
    pages = {
        n: {key: page[key] for key in ("source", "address", "long_side")}
        for n, page in record["pages"].items()
    }
    (tmp_path / RECORD).write_text(json.dumps({"identity": record["identity"], "pages": pages}))
    assert len(fetch_manifest(publish(leaves, style), tmp_path).kept) == 3
    check(tmp_path, leaves, "abc")


@pytest.mark.parametrize("method", ["rename", "replace"])
@pytest.mark.parametrize("steps", range(12))
def test_an_interruption_at_any_step_of_the_renaming_loses_nothing(
    publish, tmp_path, monkeypatch, method, steps
):
    fetch_manifest(publish("abc", "no labels"), tmp_path)
    annotate(tmp_path)
    url, original, calls = publish("Xcab", "no labels"), getattr(Path, method), iter(range(steps))

    def interrupted(old, new):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return original(old, new)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Path, method, interrupted)
        fetch_manifest(url, tmp_path)
    assert fetch_manifest(url, tmp_path).complete
    check(tmp_path, "Xcab", "abc")


def test_an_excerpt_with_the_same_title_does_not_replace_the_book(library, publish, tmp_path):
    fetch_manifest(publish("abcd"), tmp_path)
    publish("b")
    fetch_manifest(library.publish("excerpt", library.answers["/ms"] | {"@id": f"{library.url}/b"}), tmp_path)
    assert "".join(marks(tmp_path).values()) == "abcdb"


@pytest.mark.parametrize("is_same", [True, False])
def test_a_book_whose_every_address_has_changed_is_known_by_an_image(library, publish, tmp_path, is_same):
    fetch_manifest(publish("abc", "token everywhere"), tmp_path)
    annotate(tmp_path)
    publish("Xabc", "token everywhere")
    if not is_same:  # This is another book, with the same title and labels.
        library.answers |= {f"/u/image/{leaf}": jpeg(leaf.upper(), (20, 30)) for leaf in "abc"}
    moved = library.publish("moved", library.answers["/ms"] | {"@id": f"{library.url}/moved"})
    assert fetch_manifest(moved, tmp_path).complete
    assert "".join(marks(tmp_path).values()) == ("Xabc" if is_same else "abcXABC")
    if is_same:
        check(tmp_path, "Xabc", "abc")


def test_a_users_file_is_never_renamed_over(publish, tmp_path):
    fetch_manifest(publish("ab"), tmp_path)
    (tmp_path / "0003_b.jpg").write_bytes(jpeg("mine", (20, 30)))
    (missing,) = fetch_manifest(publish("Xab"), tmp_path).missing
    assert "0003_b.jpg" in missing and list(marks(tmp_path).values()) == ["a", "b", "mine"]


def test_a_record_cannot_name_a_file_outside_its_folder(publish, tmp_path):
    fetch_manifest(url := publish("ab"), tmp_path)
    (tmp_path / RECORD).write_text((tmp_path / RECORD).read_text().replace("0001_a", "../other"))
    with pytest.raises(ValueError, match="damaged"):
        fetch_manifest(url, tmp_path)
