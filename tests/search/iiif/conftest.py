"""A stand-in for a library's servers, on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.search.iiif.books import jpeg, page
from wrlib.io import download
from wrlib.search.iiif import downloading


class Handler(BaseHTTPRequestHandler):
    """An answer is bytes, JSON, a status, a status with headers, or a list of answers to give in turn."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        answer = (
            self.server.answers.get(self.path)
            if self.path in self.server.answers
            else self.server.otherwise(self.path)
        )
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
    """Answers each path from `library.answers`, or else by `library.otherwise(path)`, and logs it in `asked`.

    `library.book(name, folios)` publishes a manifest of pages of 4000 × 6000 pixels, and returns its address.
    """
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
            http.answers[page(number, name)] = jpeg(f"{name}{number}")
        manifest = {"@type": "sc:Manifest", "label": f"MS {name}", "sequences": [{"canvases": canvases}]}
        return publish(name, manifest | more)

    def publish(name, answer):
        http.answers[f"/{name}"] = answer
        return f"{http.url}/{name}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.url, http.book, http.publish = f"http://127.0.0.1:{http.server_port}", book, publish
        http.answers, http.asked, http.agents = {}, [], set()
        http.otherwise = lambda path: 404
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def sleeps(monkeypatch):
    """The clock moves only by sleeping."""
    seconds = []
    clock = SimpleNamespace(sleep=seconds.append, monotonic=lambda: sum(seconds))
    monkeypatch.setattr(downloading, "time", clock)
    monkeypatch.setattr(download, "time", clock)
    return seconds
