import json
from pathlib import Path

import pytest
import requests
from PIL import Image

from tests.search.iiif.books import WEB_PAGE, files, jpeg, marks, page, rows
from wrlib.cli import main
from wrlib.io.download import USER_AGENT
from wrlib.pages.collections import read_collection
from wrlib.search.iiif import downloading, folders
from wrlib.search.iiif.fetching import fetch_manifest


@pytest.mark.filterwarnings("error")
def test_the_command_leaves_pages_labels_and_rights_and_asks_for_nothing_twice(library, tmp_path, capsys):
    url = library.book(related=f"{library.url}/viewer", attribution="Free to use")
    assert main(["fetch", url, "--to", str(tmp_path)]) == 0
    assert "3 page(s) downloaded" in capsys.readouterr().out
    pages = read_collection(tmp_path, writers_required=False)
    assert [p.name for p in pages] == ["0001_1r.jpg", "0002_1v.jpg", "0003_2r.jpg"]
    assert pages[1].columns == {"shelfmark": "MS a", "folio": "1v", "link": f"{library.url}/viewer"}
    assert "Free to use" in (tmp_path / "rights.txt").read_text()
    assert len(fetch_manifest(url, tmp_path).kept) == 3
    assert library.asked == ["/a", "/a/1/info.json", page(1), page(2), page(3), "/a"]
    assert library.agents == {USER_AGENT}


def test_flags_for_size_and_pages_and_a_manifest_on_disk(library, tmp_path):
    url, out = library.book(), tmp_path / "out"
    library.answers[page(2, size="full")] = jpeg("full", (4000, 6000))
    (saved := tmp_path / "manifest.json").write_text(json.dumps(library.answers["/a"]))
    assert main(["fetch", str(saved), "--to", str(out), "--size", "full", "--pages", "2"]) == 0
    assert [row["link"] for row in rows(out)] == [library.url + page(2, size="full")]
    assert "1 page(s) (0002_1v.jpg) were fetched at another size" in str(fetch_manifest(url, out))
    assert [row["file"] for row in rows(out)] == files(out) and len(files(out)) == 3
    with pytest.raises(ValueError, match="it has pages 1-3"):
        fetch_manifest(url, out, pages=range(9, 12))


def test_the_command_still_takes_data_sets(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("wrlib.datasets.fetch.FETCHERS", {"hands": lambda root: root / "hands"})
    assert main(["fetch", "hands", "--to", str(tmp_path)]) == 0
    for words, cause in (("hnds", "data sets are"), ("hands --size 9", "a data set"), ("a.json", "--to")):
        assert main(["fetch", *words.split()]) == 2 and cause in capsys.readouterr().err


def test_the_services_own_description_corrects_the_manifest(library, tmp_path):
    url = library.book()
    limited = {"width": 4000, "height": 6000, "profile": ["level1.json", {"maxWidth": 1500}]}
    library.answers |= {
        page(2): 400,
        "/a/2/info.json": limited,
        page(2, size="1000,"): jpeg("limited", (1000, 1500)),
    }
    library.answers |= {page(3): 501, page(3, size="full"): jpeg("full")}
    assert fetch_manifest(url, tmp_path).complete and len(files(tmp_path)) == 3


@pytest.mark.parametrize(
    "answer",
    [
        404,
        500,
        b"",
        jpeg("cut")[:-400],
        (200, {"Endless": "yes"}),
        (302, {"Location": Path(__file__).as_uri()}),
    ],
    ids=["404", "500", "empty", "cut", "endless", "file"],
)
def test_a_missing_page_is_named_and_fetched_next_time(library, tmp_path, capsys, monkeypatch, answer):
    monkeypatch.setattr(downloading, "MOST_IMAGE_BYTES", 1_000_000)
    url = library.book()
    library.answers[page(2)] = answer
    assert main(["fetch", url, "--to", str(tmp_path)]) == 1
    assert "missing: MS a, page 2 (1v)" in capsys.readouterr().out
    assert files(tmp_path) == [row["file"] for row in rows(tmp_path)] == ["0001_1r.jpg", "0003_2r.jpg"]
    assert fetch_manifest(library.book(), tmp_path).downloaded == [tmp_path / "0002_1v.jpg"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(WEB_PAGE, "web page"), ((429, {"Retry-After": "3600"}), "3600 s")],
)
def test_a_login_page_or_a_long_pause_ends_the_fetch(library, tmp_path, answer, cause):
    url = library.publish("all", {"type": "Collection", "items": [library.book(), library.book("b")]})
    library.answers[page(2)] = answer
    summary = fetch_manifest(url, tmp_path)
    assert cause in summary.stopped and library.asked[-1] == page(2) and len(rows(tmp_path)) == 1


def test_a_server_that_no_longer_answers_ends_the_fetch(library, tmp_path):
    url = library.book(folios="abcdefgh")
    library.answers |= {page(n): (200, {"Content-Length": "9"}) for n in range(1, 9)}
    assert "in a row" in fetch_manifest(url, tmp_path).stopped and page(8) not in library.asked


def test_redirects_and_retries_are_paced_too(library, tmp_path, sleeps, monkeypatch):
    monkeypatch.delitem(downloading.PAUSES_BY_HOST, "127.0.0.1")
    url = library.publish("old", (301, {"Location": library.book(folios="xy"), "Endless": "yes"}))
    library.answers[page(2)] = [(429, {"Retry-After": "7"}), jpeg("late")]
    assert fetch_manifest(url, tmp_path).complete
    assert sleeps == [1, 1, 1, 1, 7] and len(library.asked) == 6


def test_each_host_has_its_own_pace(sleeps, monkeypatch):
    monkeypatch.setattr(
        requests.adapters.HTTPAdapter, "send", lambda *_: requests.Response()
    )  # sends nothing
    adapter = downloading.Client().get_adapter("https://")
    for host in ("gallica.bnf.fr", "a.invalid", "b.invalid", "a.invalid", "gallica.bnf.fr"):
        adapter.send(requests.Request("GET", f"https://{host}/").prepare())
    assert sleeps == [1, 11]


def test_a_kill_before_the_rows_are_written_loses_nothing(library, tmp_path):
    fetch_manifest(url := library.book(), tmp_path)
    before = rows(tmp_path)
    (tmp_path / "labels.csv").unlink()
    (tmp_path / "0003_2r.jpg").unlink()  # recorded, but not yet in place
    assert len(fetch_manifest(url, tmp_path).downloaded) == 1 and rows(tmp_path) == before


def test_a_collection_that_nests_pages_loops_and_has_bad_members(library, tmp_path):
    a, b, c = (library.book(name, ["1r"], label="Psalter") for name in "abc")
    (local := tmp_path / "local.json").write_text(json.dumps(library.answers["/a"]))
    inner = {"@type": "sc:Collection", "manifests": [{"@id": b}, {"@id": a}], "next": f"{library.url}/more"}
    members = [a, library.publish("inner", inner), f"{library.url}/gone", str(local), local.as_uri()]
    url = library.publish("all", {"type": "Collection", "items": [{"id": member} for member in members]})
    library.publish("more", {"@type": "sc:Collection", "members": [{"@id": url}, {"@id": c}]})
    for _ in range(2):
        summary = fetch_manifest(url, out := tmp_path / "out")
        assert files(out) == [f"ms000{n}_Psalter/0001_1r.jpg" for n in (1, 2, 3)]
        assert [row["link"] for row in rows(out)] == [library.url + page(1, name) for name in "abc"]
        assert len(summary.missing) == 3 and len(list(out.glob("*/rights.txt"))) == 3


def test_a_huge_collection_is_refused(library, tmp_path):
    url = library.publish("all", {"type": "Collection", "items": [f"{library.url}/{n}" for n in range(2001)]})
    assert "more than 2,000" in fetch_manifest(url, tmp_path).stopped and library.asked == ["/all"]


def test_a_second_manuscript_with_the_same_id_and_label_gets_its_own_folder(library, tmp_path):
    for name in "abab":
        fetch_manifest(library.book(name, ["1r"], label="Psalter", id=library.url), tmp_path)
    links = {p.name: p.columns["link"] for p in read_collection(tmp_path, writers_required=False)}
    assert links == {
        "0001_1r.jpg": library.url + page(1),
        "ms0002_Psalter/0001_1r.jpg": library.url + page(1, "b"),
    }


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
def test_a_users_edits_to_the_labels_are_kept(library, tmp_path, separator, encoding):
    fetch_manifest(url := library.book(), tmp_path, pages=[1, 3])
    lines = ["My notes", "Hand|File|Shelfmark|folio", "é|0001_1r.jpg|Cod. 1|01", "B|0003_2r.jpg|Cod. 1|2r"]
    edited = "\r\n".join(lines).replace("|", separator).encode(encoding)
    (labels := tmp_path / "labels.csv").write_bytes(edited)
    fetch_manifest(url, tmp_path, pages=[1])
    assert labels.read_bytes() == edited
    fetch_manifest(url, tmp_path)
    lines.insert(3, "|0002_1v.jpg|MS a|1v")
    assert labels.read_text("utf-8-sig").replace(separator, "|").splitlines() == lines


def test_no_label_leaves_the_folder_or_becomes_a_formula(library, tmp_path):
    folios = ["../../x", str(tmp_path / "x"), "CON", "x" * 9000, "=1+1", 'a,"b"\n\\c', "表", "."]
    url = library.publish("all", {"type": "Collection", "items": [library.book("a", folios, label="../NUL")]})
    out = tmp_path / "in/out"
    assert fetch_manifest(url, out).complete
    assert {Path(name).parent.as_posix() for name in files(tmp_path)} == {"in/out/ms0001_NUL"}
    pages = read_collection(out, writers_required=False)
    assert [p.columns["folio"] for p in pages][4:] == ["=1+1", 'a,"b" \\c', "表", ""]
    assert ",'=1+1," in (out / "labels.csv").read_text("utf-8")


def test_files_and_links_that_fetch_did_not_write_are_kept(library, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    fetch_manifest(url := library.book(), out := tmp_path / "out", pages=[1])
    (out / "0002_1v.jpg").write_text("mine")
    (out / "0003_2r.jpg").symlink_to(outside / "page")
    (out / "ms0002_MS-b").symlink_to(outside)
    (out / "rights.txt").write_text("mine")
    assert len(fetch_manifest(url, out).missing) == 2
    assert fetch_manifest(library.book("b"), out).manuscripts == [out / "ms0002_MS-b_2"]
    assert (out / "0002_1v.jpg").read_text() == (out / "rights.txt").read_text() == "mine"
    assert not list(outside.iterdir())


@pytest.mark.parametrize("name", ["labels.csv", "labels.tsv"])
def test_a_label_file_of_the_users_own_is_refused(library, tmp_path, name):
    (tmp_path / name).write_text("file,hand\na.jpg,A\n")
    with pytest.raises(FileExistsError, match=name):
        fetch_manifest(library.book(), tmp_path)
    assert not files(tmp_path)


def test_one_fetch_at_a_time(library, tmp_path):
    with folders.locked(tmp_path), pytest.raises(OSError, match="another fetch"):
        fetch_manifest(library.book(), tmp_path)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (404, "404"),
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (WEB_PAGE, "a web page"),
        ({"a": 1}, "not a IIIF manifest"),
        ({"@context": "http://iiif.io/api/image/2/context.json"}, "single image"),
        ({"type": "Manifest"}, "no images"),
        ({"type": "Collection"}, "empty"),
    ],
    ids=range(8),
)
def test_bad_input_names_the_address_and_the_cause(library, tmp_path, capsys, answer, cause):
    assert main(["fetch", url := library.publish("x", answer), "--to", str(tmp_path)]) == 2
    assert cause in (error := capsys.readouterr().err) and url in error


def test_plain_image_files_of_version_3(iiif_library, tmp_path):
    Image.new("L", (8, 8)).save(first := tmp_path / "first.png")
    Image.new("L", (8, 9)).save(scan := tmp_path / "scan.png")
    for label in ("MS 1", "MS 2"):
        summary = fetch_manifest(iiif_library([first, scan], label), tmp_path / "out")
    assert summary.downloaded[1].read_bytes() == scan.read_bytes()
    assert rows(tmp_path / "out")[3]["file"] == "ms0002_MS-2/0002_1v.png"


def test_further_sequences_add_their_own_leaves_only(library, tmp_path):
    url = library.book(folios="abcd")
    a, b, c, d = library.answers["/a"]["sequences"][0]["canvases"]
    linked = {"@id": library.publish("sequence", {"canvases": [d, a]})}
    library.answers["/a"]["sequences"] = [{"canvases": [a, b]}, {"canvases": [b, c, a]}, linked]
    assert fetch_manifest(url, tmp_path).complete
    assert list(marks(tmp_path).values()) == ["a1", "a2", "a3", "a4"]


def test_rights_are_kept_from_every_level_and_later_ones_are_added(library, tmp_path):
    inner = {"type": "Collection", "attribution": "of the series", "items": [library.book()]}
    url = library.publish("all", {"type": "Collection", "rights": "of the library", "items": [inner]})
    image = library.answers["/a"]["sequences"][0]["canvases"][2]["images"][0]["resource"]
    image["license"], image["service"]["attribution"] = "of the image", "of the service"
    library.answers |= {f"/a/{n}/info.json": {"license": f"of info {n}"} for n in (1, 2)}
    (rights := fetch_manifest(url, tmp_path).manuscripts[0] / "rights.txt").write_text(
        rights.read_text() + "mine"
    )
    library.answers["/a"]["license"] = "of today"
    fetch_manifest(url, tmp_path)
    for words in ("the series", "the library", "the image", "the service", "info 1", "info 2", "today"):
        assert rights.read_text().count(f"of {words}\n") == 1
    assert "mine\n" in rights.read_text() and "no rights" not in rights.read_text()


def test_the_record_and_the_labels_are_not_rewritten_for_each_page(library, tmp_path, monkeypatch):
    written, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: written.append(new.name) or replace(old, new))
    url = library.publish("all", {"type": "Collection", "items": [library.book(n, "uvwxyz") for n in "ab"]})
    assert len(fetch_manifest(url, tmp_path).downloaded) == 12
    assert (written.count(folders.RECORD), written.count("labels.csv")) == (4, 1)
