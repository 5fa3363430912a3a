import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from wrlib import load_retriever
from wrlib.cli import main
from wrlib.datasets.synthetic.sets import synthetic_book
from wrlib.search.indexing import update_index

RELEASES = Path(__file__).parents[1] / "releases"


@pytest.fixture(scope="session")
def other_model():
    """A model of the shipped kind that is not the shipped one: the same finder, with a tiny untrained network."""
    return RELEASES / "1c52950/index/model.safetensors"


@pytest.fixture
def format_1(tmp_path):
    """A folder of six scans and their index of format 1, which holds its own line-pitch model."""
    scans = shutil.copytree(RELEASES / "3f0d931/pages/test", tmp_path / "old-scans")
    return scans, shutil.copytree(RELEASES / "3f0d931/index", tmp_path / "old-index")


@pytest.fixture(scope="session")
def pixels(handwriting):
    """32 synthetic pages. Pages 0 and 1 are by one writer, 2 and 3 by the next, and so on."""
    return [handwriting(number // 2, number % 2) for number in range(32)]


@pytest.fixture
def pictures(pixels):
    return list(map(Image.fromarray, pixels))


@pytest.fixture
def fill(pictures):
    def fill(folder, numbers):
        """Save the `pictures` with these numbers in `folder`, as 00.png, 01.png and so on."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, number in enumerate(numbers):
            pictures[number].save(folder / f"{name:02}.png", compress_level=1)
        return folder

    return fill


@pytest.fixture
def scans(tmp_path, pictures):
    """A folder with two pages by each of three writers: w0/0.png, w0/1.png, w1/0.png and so on."""
    for number in range(6):
        (folder := tmp_path / "scans" / f"w{number // 2}").mkdir(parents=True, exist_ok=True)
        pictures[number].save(folder / f"{number % 2}.png", compress_level=1)
    return tmp_path / "scans"


@pytest.fixture
def index(scans):
    update_index(scans, scans.parent / "index")
    return scans.parent / "index"


@pytest.fixture
def wrlib():
    """Run the command line with these arguments, and return its exit status."""
    return lambda *arguments: main(list(map(str, arguments)))


@pytest.fixture
def search(wrlib, tmp_path):
    """Run `wrlib search`, and return the table that it writes, with every cell as text."""

    def search(index, *arguments):
        assert wrlib("search", index, *arguments, "--csv", tmp_path / "found.csv") == 0
        return pd.read_csv(tmp_path / "found.csv", dtype=str, keep_default_na=False)

    return search


@pytest.fixture
def on_read(monkeypatch):
    """`on_read(call)` has `call(page)` run whenever a model of the shipped kind is about to read a page."""

    def on_read(call):
        monkeypatch.setattr(shipped_class, "read", lambda *args: (call(args[1]), read(*args))[1])

    shipped_class = type(load_retriever("dense"))
    read = shipped_class.read
    return on_read


@pytest.fixture
def contents():
    """Read every file under a folder, to show later that nothing has changed."""
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def book(tmp_path_factory):
    """An index of a copy of the synthetic book. It is shared, so tests must change neither it nor its scans."""
    folder = tmp_path_factory.mktemp("book")
    update_index(shutil.copytree(synthetic_book(), folder / "scans"), folder / "index")
    return folder / "index"
