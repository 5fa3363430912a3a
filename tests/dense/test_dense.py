import json

import numpy as np
import pytest
from PIL import Image

from wrlib.cli import main
from wrlib.dense import retriever as dense
from wrlib.dense.line_pitch import tabulate_strangers
from wrlib.dense.training.network_task import fit_page_whitening
from wrlib.dense.training.windows import InkWindows
from wrlib.io.compute import choose_compute
from wrlib.pages.ink import find_ink


@pytest.fixture(scope="module")
def retriever():
    return dense.load_dense(dense.LINE_PITCH_MODEL, choose_compute("cpu", "fp32"))


def test_the_shipped_weights_are_small():
    assert sum(path.stat().st_size for path in dense.SHIPPED.parent.iterdir()) < 16_000_000


def test_tiles_leave_no_seams_and_bf16_changes_little(retriever, handwriting, monkeypatch):
    ink = find_ink(handwriting(size=(203, 301)))
    (whole,) = retriever.embed([ink])
    assert (
        dense.load_dense(dense.LINE_PITCH_MODEL, choose_compute("cpu", "bf16")).embed([ink])[0] @ whole > 0.99
    )
    monkeypatch.setattr(dense, "TILE", 96)
    assert retriever.embed([ink])[0] == pytest.approx(whole, abs=1e-4)


def test_whitening_fits_more_unlabelled_pages_than_it_has_windows(handwriting):
    tuned, windows = dense.load_dense(dense.LINE_PITCH_MODEL), InkWindows([find_ink(handwriting())] * 12)
    fit_page_whitening(tuned, windows, list("abcdefghijkl"), "within", 8, 512, 3, 0)
    assert len(tuned.whitening.scales) == 6  # two pages of four windows, less their two means


def test_the_chance_of_a_stranger_follows_the_sample_and_the_amount_of_writing():
    rng = np.random.default_rng(0)
    strangers = tabulate_strangers([(100, rng.normal(0, 0.1, 10**5)), (10_000, rng.normal(0, 0.2, 10**5))])
    assert strangers.chance(0.2, 100) == pytest.approx(0.0228, rel=0.1)
    assert strangers.chance(0.2, 10_000) == pytest.approx(0.1587, rel=0.1)


@pytest.mark.parametrize("flags", [[], ["--rerank"], ["--method", "sift-vlad"]])
def test_evaluate_prints_one_json_object(tmp_path, handwriting, capsys, flags):
    for writer, text in [(w, t) for w in range(3) for t in range(3)] + [(3, 0)]:
        Image.fromarray(handwriting(writer, text)).save(tmp_path / f"{writer}-{text}.png")
    assert main(["evaluate", str(tmp_path), "--json", *flags]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["pages"], scores["queries"]) == (10, 9) and scores["map"] > 0.8
