import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.apple_gpu import apple_gpu
from wrlib.io.compute import choose_compute
from wrlib.metrics import retrieval_scores
from wrlib.models.segmenters import Segmenter
from wrlib.pages.collections import read_collection
from wrlib.pages.scans import Page, read_scan
from wrlib.retrieval import sift_vlad
from wrlib.retrieval.methods import load_retriever
from wrlib.retrieval.prediction import label_page, load_network, save_network
from wrlib.retrieval.retriever import embed_collection, fit_retriever

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/releases/3f0d931"
PAGES = read_collection(RELEASE / "pages/test")


@pytest.fixture
def bad_pages(tmp_path):
    Image.new("L", (200, 200), 240).save(tmp_path / "blank.png")
    (tmp_path / "empty.png").touch()
    (tmp_path / "cut.png").write_bytes(PAGES[0].path.read_bytes()[:2000])
    return read_collection(tmp_path, keep_unreadable=True)


@pytest.mark.parametrize("method", ["dense", "sift-vlad", RELEASE / "models/patch"])
def test_bad_pages_are_set_aside_and_change_no_other_embedding(method, bad_pages):
    mixed = embed_collection(load_retriever(method, "cpu"), [PAGES[0], *bad_pages, PAGES[1]])
    clean = embed_collection(load_retriever(method, "cpu"), PAGES[:2])
    assert mixed.pages == PAGES[:2] and mixed.embeddings == pytest.approx(clean.embeddings)
    assert list(mixed.failed) == bad_pages and "blank" in mixed.failed[bad_pages[0]]


def test_sift_vlad_takes_settings_and_is_fitted_without_bad_pages(bad_pages):
    retriever = load_retriever("SIFT-VLAD", clusters=3, pooling="sum")
    assert list(fit_retriever(retriever, PAGES[:2] + bad_pages)) == bad_pages
    centres = sift_vlad.fit_centres(
        sift_vlad.sample_descriptors(PAGES[:2], sift_vlad.VOCABULARY_SAMPLE, 0), 3
    )
    expected = np.stack(
        [sift_vlad.vlad(found, centres, "sum") for _, found in sift_vlad.root_sift(PAGES[2:4])]
    )
    assert embed_collection(retriever, PAGES[2:4]).embeddings == pytest.approx(expected)


@pytest.mark.parametrize("method", ["sift-vlad", RELEASE / "models/patch", RELEASE / "models/crop"])
def test_a_method_ranks_on_an_apple_gpu_as_on_the_cpu(method, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)

    def similarities(device):
        retriever = load_retriever(method, device)
        fit_retriever(retriever, PAGES[:3])
        rows = embed_collection(retriever, PAGES[3:], strict=True).embeddings
        return rows @ rows.T

    with apple_gpu():
        on_gpu = similarities("mps")
    assert on_gpu == pytest.approx(similarities("cpu"), abs=1e-3)


def test_a_saved_segmenter_labels_a_page_on_an_apple_gpu(tmp_path):
    save_network(tmp_path / "model.safetensors", Segmenter("cnn5", 4), "segmentation")
    picture, cpu = read_scan(PAGES[0], colour=True)[:64, :64], choose_compute("cpu", "fp32")
    with apple_gpu():
        on_gpu = label_page(load_network(tmp_path), picture)
    assert np.array_equal(on_gpu, label_page(load_network(tmp_path, cpu), picture, cpu))


@pytest.mark.parametrize("method", ["dense", "sift-vlad", "chance"])
def test_a_gpu_that_was_asked_for_must_be_there(method, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="device is cuda, but"):
        load_retriever(method, "cuda")


class Network:
    thread_safe = True

    def __init__(self, outputs, device):
        self.device, self.layers = (
            device,
            torch.nn.Sequential(torch.nn.Linear(8, outputs), torch.nn.Dropout()),
        )

    def embed_page(self, page):
        assert not torch.is_grad_enabled()
        return self.layers(torch.tensor(read_scan(page)[:1, :8]).float())


def test_a_users_network_gets_its_settings_and_runs_without_dropout_or_gradients():
    retriever = load_retriever(Network, "cpu", outputs=30)
    own = retriever.wrapped
    expected = own.layers[0](torch.tensor(read_scan(PAGES[0])[:1, :8]).float()).detach().numpy()
    assert embed_collection(retriever, PAGES[:1]).embeddings == pytest.approx(expected)
    assert own.device == "cpu" and own.layers.training


def method_of(embed):
    return type("Own", (), {"embed_page": staticmethod(embed)})()


def test_any_error_on_a_bad_file_fails_that_page_but_a_bug_is_raised(bad_pages):
    fragile = method_of(lambda page: [1, 2] if page in PAGES else None.shape)
    assert list(embed_collection(fragile, PAGES[:1] + bad_pages).failed) == bad_pages
    with pytest.raises(AttributeError, match=r"while working on .*0-0\.png"):
        embed_collection(method_of(lambda page: None.shape), PAGES)
    undefined = method_of(lambda page: [np.nan if page == PAGES[1] else 1])
    assert embed_collection(undefined, PAGES).failed == {PAGES[1]: "its embedding holds NaN or infinity"}


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("sift", {}, "Did you mean 'sift-vlad'"),
        ("sift-vlad", {"pooling": "max"}, "pooling 'max' is unknown"),
        ("sift-vlad", {"cluster": 3}, "takes the settings .clusters"),
        ("dense", {"clusters": 3}, "takes no settings"),
        ("no_such_module:Thing", {}, "cannot be imported"),
        ("fractions:Fraction", {}, "not a retriever"),
        (Network, {}, "missing a required argument: 'outputs'"),
        (method_of(lambda page: np.eye(2)), {}, "none of the 6 pages .* one vector"),
        (method_of(lambda page: np.ones(1 + int(page.writer))), {}, "one length, but gave 1 and 2"),
    ],
)
def test_a_wrong_method_names_its_cause(method, settings, message):
    with pytest.raises(ValueError, match=message):
        embed_collection(load_retriever(method, "cpu", **settings), PAGES)


NAMES, ROWS = [page.name for page in PAGES], np.arange(12.0).reshape(6, 2)


def stored(tmp_path, names=NAMES, embeddings=ROWS):
    np.savez(tmp_path / "e.npz", names=names, embeddings=embeddings)
    return load_retriever(str(tmp_path / "e.npz"), "cpu")


@pytest.mark.parametrize(
    "spell", [lambda p: p.name, lambda p: p.path.stem, lambda p: str(p.path), lambda p: p.name.encode()]
)
def test_stored_embeddings_are_found_by_name_in_any_order(tmp_path, spell):
    retriever = stored(tmp_path, [spell(page) for page in PAGES[::-1]], ROWS[::-1])
    assert np.array_equal(embed_collection(retriever, PAGES[1:]).embeddings, ROWS[1:])


def test_stored_embeddings_may_lack_only_bad_pages(tmp_path, bad_pages):
    assert list(embed_collection(stored(tmp_path), PAGES + bad_pages).failed) == bad_pages


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"names": NAMES[1:], "embeddings": ROWS[1:]}, "1 of the pages are missing .* '0-0.png'"),
        ({"names": NAMES[:5] + NAMES[:1]}, "'0-0.png' is there 2 times"),
        ({"names": np.array(NAMES, object)}, "pickled objects"),
        ({"names": np.arange(6)}, "list of strings"),
        ({"embeddings": np.where(ROWS == 3, np.nan, ROWS)}, "'0-1.png' holds NaN"),
        ({"embeddings": ROWS.T}, "each of the 6 names"),
    ],
)
def test_unsound_stored_embeddings_are_refused(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=f"e.npz.*{message}"):
        embed_collection(stored(tmp_path, **arrays), PAGES)


def test_a_stored_name_that_fits_two_pages_is_refused(tmp_path):
    frames = [Page(tmp_path / "a.tif", frame, f"a.tif#{frame + 1}") for frame in range(2)]
    namesakes = [Page(tmp_path / folder / "a.tif", name="a.tif") for folder in ("gallery", "queries")]
    for pages in (frames, namesakes):
        with pytest.raises(ValueError, match=r"'a\.tif' is ambiguous"):
            embed_collection(stored(tmp_path, ["a.tif"], ROWS[:1]), pages)
    told_apart = stored(tmp_path, ["queries/a.tif", "a.tif"], ROWS[:2])
    told_apart.check_collection(namesakes)
    assert np.array_equal(embed_collection(told_apart, namesakes[1:]).embeddings, ROWS[:1])


def test_the_manuals_dinov2_tells_two_synthetic_writers_apart(tmp_path):
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    (example,) = [code for code in re.findall("```python\n(.*?)```", manual, re.S) if "class Dino" in code]
    (tmp_path / "dino.py").write_text(example, encoding="utf-8")
    try:
        retriever = load_retriever(runpy.run_path(str(tmp_path / "dino.py"))["Dino"], "cpu", side=224)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"DINOv2 cannot be downloaded: {error}")
    rows = embed_collection(retriever, PAGES).embeddings
    assert rows.shape == (6, 384)
    assert retrieval_scores(retriever.adapt(PAGES, rows)(rows), [page.writer for page in PAGES]).top1 > 0.8
