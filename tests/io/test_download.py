import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

from wrlib.io import download as downloads
from wrlib.io.download import download, download_json

CONTENT = np.random.default_rng(0).bytes(10_000)


@pytest.fixture
def get(server, tmp_path):
    right = server.serve("a", CONTENT)
    return lambda md5=right: download(f"{server.url}/a", tmp_path / "a", md5).read_bytes()


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(downloads, "time", SimpleNamespace(sleep=(seconds := []).append))
    return seconds


def test_dropped_connections_that_make_progress_use_up_no_tries(server, get):
    server.breaks_after = 1000
    assert get() == CONTENT
    assert server.starts == list(range(0, 10_000, 1000))


def test_without_progress_it_gives_up_and_can_resume_later(server, get, tmp_path):
    server.breaks_after, server.resumes = 1000, False
    with pytest.raises(OSError, match="Run the command again to resume"):
        get()
    assert server.starts == [0] * 4 and not (tmp_path / "a").exists()
    server.breaks_after, server.resumes = None, True
    assert get() == CONTENT and server.starts[-1] == 1000


def test_a_wrong_download_is_discarded(get, tmp_path):
    with pytest.raises(ValueError, match="was discarded"):
        get("0" * 32)
    assert not list(tmp_path.glob("a*"))


def test_every_download_names_wrlib_and_outlasts_a_failing_gateway(server, get, pauses):
    server.serve("list", b"[1]")
    server.refusals = [(502, None), (504, None)]
    assert get() == CONTENT
    server.refusals = [(504, None)]
    assert download_json(f"{server.url}/list", "") == [1] and pauses == [1, 2, 1]
    assert [agent.split("/")[0] for agent in server.agents] == ["wrlib"]


def test_a_busy_server_is_waited_for_as_it_asks(server, get, pauses):
    server.refusals = [
        (429, "7"),
        (503, None),
        (503, "soon"),
        (429, formatdate(time.time() + 100, usegmt=True)),
    ]
    assert get() == CONTENT
    assert pauses == [7, 2, 4, pytest.approx(80, abs=20)]


@pytest.mark.parametrize(
    ("refusals", "cause", "expected"),
    [
        ([(429, "3600")], "429, with a pause of 3600 s", []),
        ([(503, "1")] * 7, "503", [1] * 6),
        ([(502, None), (504, None)] * 2, "504", [1, 2, 4]),
        ([(403, "1")], "403", []),
    ],
)
def test_the_waiting_is_bounded(server, get, pauses, refusals, cause, expected):
    server.refusals = list(refusals)
    with pytest.raises(OSError, match=f"HTTP status {cause}"):
        get()
    assert pauses == expected
