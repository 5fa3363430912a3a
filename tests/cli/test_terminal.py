"""Control characters of file names and labels reach the terminal only as visible text."""

import io
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tqdm import tqdm

from wrlib.cli import main
from wrlib.io.terminal import GuardedStream, join_lines

RELEASE = Path(__file__).parents[1] / "releases/1c52950"
NAME, SHOWN = "a\x1b[2J\nb\r\x07\x9b\u202ec", r"a\x1b[2J\nb\r\x07\x9b\u202ec"


def guarded(**options):
    screen = io.StringIO(newline="")
    return screen, GuardedStream(screen, **options)


def assert_only_escaped(text):
    """The name is shown, and every occurrence of it is whole and on one line."""
    assert SHOWN in text and text.count("[2J") == text.count(SHOWN)
    assert not re.search("[\x07\x1b\x9b\u202e]", text)


def test_only_intended_line_ends_are_kept():
    screen, stream = guarded()
    print(NAME, "Jörg №5", file=stream)
    error = ValueError(join_lines([NAME, join_lines(["two", "three\n"])]))
    print(pickle.loads(pickle.dumps(error)), file=stream)
    assert screen.getvalue() == f"{SHOWN} Jörg №5\n{SHOWN}\ntwo\nthree\\n\n"


def test_progress_bars_move_the_cursor_as_they_would_unguarded():
    def draw(stream, title):
        for _ in tqdm(range(2), title, file=stream, bar_format="{desc} {n}", mininterval=0):
            list(tqdm(range(2), "inner", file=stream, bar_format="{desc} {n}", mininterval=0, leave=False))

    (screen, stream), plain = guarded(progress_bars=True), io.StringIO(newline="")
    draw(stream, NAME)
    draw(plain, SHOWN)
    assert screen.getvalue() == plain.getvalue() and "\x1b[A" in plain.getvalue()


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """A folder in which the names of a page and of an unreadable file hold control characters."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE / "index", "index")
    shutil.copytree(RELEASE / "pages", "pages")
    Path("pages/labels.csv").unlink()
    Path("pages/0/1.png").rename(f"pages/0/{NAME}.png")
    Path(f"pages/1/{NAME}.png").write_bytes(b"not a picture")


def test_evaluate_escapes_names_in_notes_and_keeps_them_in_json(pages, capsys):
    assert main(["evaluate", "pages", "--method", "size-and-density", "--json"]) == 0
    out, notes = capsys.readouterr()
    assert list(json.loads(out)["failed_pages"]) == [f"1/{NAME}.png"]
    assert_only_escaped(notes)


def test_the_commands_on_an_index_escape_names_and_keep_their_own_lines(pages, capsys):
    page = f"pages/0/{NAME}.png"
    for command in (
        ["index", "pages", "--out", "index"],
        ["search", "index", page, "--top", "30"],
        ["group", "index"],
        ["compare", page, "pages/0/0.png", "--index", "index"],
    ):
        main([*command, "--device", "cpu"])
        text = "".join(capsys.readouterr())
        assert text.count("\n") > 1 and "\\n" not in text.replace(SHOWN, ""), command
        assert not re.search("[\x07\x1b\x9b\u202e]", text) and text.count("[2J") == text.count(SHOWN), command


@pytest.mark.parametrize("command", [["evaluate", NAME], ["report", NAME], ["evaluate", "pages", NAME]])
def test_errors_escape_names(command, tmp_path):
    done = subprocess.run([sys.executable, "-m", "wrlib", *command], capture_output=True, cwd=tmp_path)
    assert done.returncode == 2
    assert_only_escaped(done.stderr.decode())


def test_a_users_method_may_print_several_lines_and_its_traceback_is_escaped(pages):
    Path("own.py").write_text(
        "class Own:\n"
        "    def embed_page(self, page):\n"
        "        print('one\\ntwo')\n"
        "        return [1] if page.path.stem.isdigit() else {}[page.name]\n"
    )
    command = [sys.executable, "-m", "wrlib", "evaluate", "pages", "--method", "own:Own"]
    messages = subprocess.run(command, capture_output=True).stderr.decode()
    assert "one\ntwo\n" in messages and "Traceback (most recent call last):\n" in messages
    assert_only_escaped(messages)
