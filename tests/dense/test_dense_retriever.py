import json

import numpy as np
import pytest
import torch
from PIL import Image

from wrlib.cli import main
from wrlib.dense import SHIPPED, load_dense, load_finder
from wrlib.dense.retriever import EARLIER_PASSES, PASSES, TILE, page_tiles
from wrlib.dense.training.network_task import finder_fingerprint, starting_retriever
from wrlib.io.compute import choose_compute
from wrlib.io.model_files import load_model, save_model
from wrlib.pages.ink import find_ink

FINGERPRINT = "585e747bed66340636f7ffc69f4a0cab13fa3562236b0ebfee38e6c6e4d37283"
WITHOUT_VARIED_PENS = "8b8edb4f0dcd7b23709cf20b0d9c07c0302b040fac8f46ab08d9ec46312b63d3"


@pytest.fixture(scope="module")
def retriever():
    return load_dense(compute=choose_compute("cpu", "fp32"))


@pytest.fixture(scope="module")
def ink(handwriting):
    return find_ink(handwriting(size=(203, 301)))


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in SHIPPED.parent.iterdir()) < 16_000_000


def test_the_default_model_has_the_fingerprint_that_released_indexes_hold(retriever, tmp_path):
    retriever.save(tmp_path / "copy.safetensors")
    assert retriever.fingerprint == load_dense(tmp_path / "copy.safetensors").fingerprint == FINGERPRINT


def test_a_model_file_that_does_not_mention_pens_keeps_its_fingerprint_and_its_passes(retriever, tmp_path):
    tensors, description = load_model(SHIPPED)
    del description["varied_pens"]
    save_model(tmp_path / "earlier.safetensors", tensors, description)
    earlier = load_dense(tmp_path / "earlier.safetensors", retriever.compute)
    assert earlier.fingerprint == WITHOUT_VARIED_PENS and not earlier.varied_pens
    assert EARLIER_PASSES[:3] == [(1.0, None, (0, 0)), (0.85, None, (4, 0)), (1.18, None, (2, 2))]


def test_a_full_page_is_seen_with_its_own_pen_a_thinner_one_and_a_thicker_one():
    strokes = np.tile(np.arange(1000) % 20 < 4, (1000, 1))  # A fifth is ink, at any scale.
    own, thin, thick = (tiles.mean() for tiles in page_tiles(strokes, 18, PASSES, 0.95))
    assert thin < own - 0.005 and thick > own + 0.03


def test_a_tilde_is_the_home_folder(retriever, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    retriever.save(name := "~/copy.safetensors")
    assert (tmp_path / "copy.safetensors").is_file()
    assert load_dense(name).fingerprint == starting_retriever(name).fingerprint == FINGERPRINT
    assert load_finder(name).fingerprint == finder_fingerprint(name) == retriever.finder.fingerprint


def test_blocks_leave_no_seams(retriever, ink, monkeypatch):
    whole = retriever.cell_map(ink)
    monkeypatch.setattr("wrlib.dense.retriever.BLOCK", 96)
    torch.testing.assert_close(retriever.cell_map(ink), whole, atol=1e-4, rtol=0)


def test_bf16_changes_little(retriever, ink):
    assert (
        load_dense(compute=choose_compute("cpu", "bf16")).embed([ink])[0] @ retriever.embed([ink])[0] > 0.99
    )


def test_a_full_page_gets_a_bounded_sample_and_a_word_more_passes():
    rng = np.random.default_rng(0)
    page, word = (page_tiles(rng.random(shape) < 0.2, 24, PASSES) for shape in ((3000, 2000), (60, 200)))
    assert [tiles.shape for tiles in page] == [(8, *TILE)] * 3
    assert [len(tiles) for tiles in word] == [1] * 10


@pytest.mark.parametrize("flags", [[], ["--rerank"], ["--method", "sift-vlad"]])
def test_evaluate_prints_one_json_object(tmp_path, handwriting, capsys, flags):
    for writer, text in [(w, t) for w in range(3) for t in range(3)] + [(3, 0)]:
        Image.fromarray(handwriting(writer, text)).save(tmp_path / f"{writer}-{text}.png")
    assert main(["evaluate", str(tmp_path), "--json", *flags]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["pages"], scores["queries"]) == (10, 9) and scores["map"] > 0.8
