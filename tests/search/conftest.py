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
def tiny():
    pass


@pytest.fixture
def format_1(tmp_path):
    """A folder of six scans and their index of format 1, which holds its own line-pitch model."""
    scans = shutil.copytree(RELEASES / "3f0d931/pages/test", tmp_path / "old-scans")
    return scans, shutil.copytree(RELEASES / "3f0d931/index", tmp_path / "old-index")


@pytest.fixture(scope="session")
def pixels(handwriting):
    return [handwriting(number // 2, number % 2) for number in range(32)]


@pytest.fixture
def pictures(pixels):
    return list(map(Image.fromarray, pixels))


@pytest.fixture
def fill(pictures):
    def fill(folder, numbers):
        """Save these pictures as 00.png, 01.png, ..."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, number in enumerate(numbers):
            pictures[number].save(folder / f"{name:02}.png", compress_level=1)
        return folder

    return fill


@pytest.fixture
def scans(tmp_path, pictures):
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
    return lambda *arguments: main(list(map(str, arguments)))


@pytest.fixture
def search(wrlib, tmp_path):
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
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="session")
def book(tmp_path_factory):
    """The index of a copy of the synthetic book, made with the shipped model. Tests leave both as they are."""
    folder = tmp_path_factory.mktemp("book")
    update_index(shutil.copytree(synthetic_book(), folder / "scans"), folder / "index")
    return folder / "index"
