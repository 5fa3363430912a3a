import shutil

import pandas as pd
import pytest
import torch
from PIL import Image

from wrlib.cli import main
from wrlib.datasets.synthetic.book import synthetic_book
from wrlib.dense import retriever as dense
from wrlib.dense.network import DenseNetwork
from wrlib.io.compute import choose_compute
from wrlib.search import update_index


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Two untrained models: enough to tell pages apart, though not hands."""
    paths = [tmp_path_factory.mktemp("models") / f"{seed}.safetensors" for seed in range(2)]
    for seed, path in enumerate(paths):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            dense.DenseRetriever(DenseNetwork(8, 8, 1).eval(), choose_compute("cpu")).save(path)
    return paths


@pytest.fixture
def tiny(tiny_models, monkeypatch):
    """The first tiny model stands in for the shipped one."""
    monkeypatch.setattr(dense, "SHIPPED", tiny_models[0])
    return tiny_models[0]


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
def index(scans, tiny):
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
    """Call a function with each page, before a model reads it."""

    def on_read(call):
        monkeypatch.setattr(dense.DenseRetriever, "read", lambda *args: (call(args[1]), read(*args))[1])

    read = dense.DenseRetriever.read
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
