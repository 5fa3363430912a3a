import csv
import io
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from PIL import Image

from wrlib.cli import main
from wrlib.io import download
from wrlib.pages.collections import read_collection
from wrlib.search.iiif import client, downloader, folders
from wrlib.search.iiif.fetching import fetch_manifest


def jpeg():
    Image.linear_gradient("L").save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


JPEG = jpeg()
WEB_PAGE = b"<!DOCTYPE html><html><body>Are you a robot?"


class Handler(BaseHTTPRequestHandler):
    """An answer is bytes, JSON, a status, a status with headers, or a list of answers to give in turn."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        answer = self.server.answers.get(self.path, 404)
        answer = answer.pop(0) if isinstance(answer, list) else answer
        answer = json.dumps(answer).encode() if isinstance(answer, dict) else answer
        status, headers = (
            answer if isinstance(answer, tuple) else (answer if isinstance(answer, int) else 200, {})
        )
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(answer if isinstance(answer, bytes) else b"")
            while "Endless" in headers:
                self.wfile.write(bytes(4096))

    def log_message(self, *_):
        pass


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def book(name="a", folios=("1r", "1v", "2r"), **more):
        canvases = []
        for number, folio in enumerate(folios, 1):
            service = {
                "@id": f"{http.url}/{name}/{number}",
                "profile": "http://iiif.io/api/image/2/level1.json",
            }
            image = {"@id": f"{http.url}/thumbnail", "width": 4000, "height": 6000, "service": service}
            canvases.append({"label": folio, "images": [{"resource": image}]})
            http.answers[page(number, name)] = JPEG
        manifest = {"@type": "sc:Manifest", "label": f"MS {name}", "sequences": [{"canvases": canvases}]}
        return publish(name, manifest | more)

    def publish(name, answer):
        http.answers[f"/{name}"] = answer
        return f"{http.url}/{name}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.url, http.book, http.publish = f"http://127.0.0.1:{http.server_port}", book, publish
        http.answers, http.asked, http.agents = {}, [], set()
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def sleeps(monkeypatch):
    """The clock moves only by sleeping."""
    seconds = []
    clock = SimpleNamespace(sleep=seconds.append, monotonic=lambda: sum(seconds))
    monkeypatch.setattr(client, "time", clock)
    monkeypatch.setattr(download, "time", clock)
    return seconds


def page(number, book="a", size="2000,"):
    return f"/{book}/{number}/full/{size}/0/default.jpg"


def rows(folder):
    return list(csv.DictReader((folder / "labels.csv").read_text("utf-8-sig").splitlines()))


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.jpg"))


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
    assert library.agents == {client.USER_AGENT}


def test_flags_for_size_and_pages_and_a_manifest_on_disk(library, tmp_path):
    url, out = library.book(), tmp_path / "out"
    library.answers[page(2, size="full")] = JPEG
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
    library.answers |= {page(2): 400, "/a/2/info.json": limited, page(2, size="1000,"): JPEG}
    library.answers |= {page(3): 501, page(3, size="full"): JPEG}
    assert fetch_manifest(url, tmp_path).complete and len(files(tmp_path)) == 3


@pytest.mark.parametrize(
    "answer",
    [404, 500, b"", JPEG[:-400], (200, {"Endless": "yes"}), (302, {"Location": Path(__file__).as_uri()})],
    ids=["404", "500", "empty", "cut", "endless", "file"],
)
def test_a_missing_page_is_named_and_fetched_next_time(library, tmp_path, capsys, monkeypatch, answer):
    monkeypatch.setattr(downloader, "MOST_IMAGE_BYTES", 100_000)
    url = library.book()
    library.answers[page(2)] = answer
    assert main(["fetch", url, "--to", str(tmp_path)]) == 1
    assert "missing: MS a, page 2 (1v)" in capsys.readouterr().out
    assert files(tmp_path) == [row["file"] for row in rows(tmp_path)] == ["0001_1r.jpg", "0003_2r.jpg"]
    assert fetch_manifest(library.book(), tmp_path).downloaded == [tmp_path / "0002_1v.jpg"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(403, "refuses"), (WEB_PAGE, "web page"), ((429, {"Retry-After": "3600"}), "3600 s")],
)
def test_a_refusal_ends_the_fetch(library, tmp_path, answer, cause):
    url = library.publish("all", {"type": "Collection", "items": [library.book(), library.book("b")]})
    library.answers[page(2)] = answer
    summary = fetch_manifest(url, tmp_path)
    assert cause in summary.stopped and library.asked[-1] == page(2) and len(rows(tmp_path)) == 1


def test_a_server_that_no_longer_answers_ends_the_fetch(library, tmp_path):
    url = library.book(folios="abcdefgh")
    library.answers |= {page(n): (200, {"Content-Length": "9"}) for n in range(1, 9)}
    assert "in a row" in fetch_manifest(url, tmp_path).stopped and page(8) not in library.asked


def test_redirects_and_retries_are_paced_too(library, tmp_path, sleeps, monkeypatch):
    monkeypatch.delitem(client.PAUSES_BY_HOST, "127.0.0.1")
    url = library.publish("old", (301, {"Location": library.book(folios="xy"), "Endless": "yes"}))
    library.answers[page(2)] = [(429, {"Retry-After": "7"}), JPEG]
    assert fetch_manifest(url, tmp_path).complete
    assert sleeps == [1, 1, 1, 1, 7] and len(library.asked) == 6


def test_each_host_has_its_own_pace(sleeps, monkeypatch):
    monkeypatch.setattr(
        requests.adapters.HTTPAdapter, "send", lambda *_: requests.Response()
    )  # sends nothing
    adapter = client.Client().get_adapter("https://")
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
    Image.new("L", (8, 8)).save(scan := tmp_path / "scan.png")
    for label in ("MS 1", "MS 2"):
        summary = fetch_manifest(iiif_library([scan, scan], label), tmp_path / "out")
    assert summary.downloaded[1].read_bytes() == scan.read_bytes()
    assert rows(tmp_path / "out")[3]["file"] == "ms0002_MS-2/0002_1v.png"
