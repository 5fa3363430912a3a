import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from wrlib.dense.training.prepared_pages import read_array, store_pages, training_arrays
from wrlib.dense.writing import STROKE
from wrlib.pages.collections import list_pages
from wrlib.pages.ink import read_ink

SLANT = np.array([[[1, 0], [0.5, 1]]])


def prepare(page):
    return training_arrays(read_ink(page) * np.uint8(STROKE))


def test_a_plain_window_is_a_piece_of_its_own_page(windows_of):
    inks = np.random.default_rng(0).random((2, 60, 80)) < 0.3
    cut = windows_of(*inks).cut(np.array([1, 0, 1]), (16, 24), np.random.default_rng(0))
    for window, page in zip(cut[:, 0].numpy() > 0, (1, 0, 1), strict=True):
        pieces = np.lib.stride_tricks.sliding_window_view(inks[page], (15, 23))
        assert (pieces == window[:-1, :-1]).all((2, 3)).sum() == 1


def test_a_warp_slants_upright_strokes(windows_of):
    stripes = np.tile(np.arange(400) % 40 < 6, (200, 1))
    window = windows_of(stripes).cut(np.array([0]), (32, 64), np.random.default_rng(0), warps=SLANT)[0, 0]
    strokes, _ = ndimage.label(window)
    y, x = np.nonzero(strokes == np.bincount(strokes.ravel())[1:].argmax() + 1)
    assert np.polyfit(y, x, 1)[0] == pytest.approx(-0.5, abs=0.03)


def test_a_store_names_and_leaves_out_bad_pages_and_prepares_the_others_once(tmp_path, handwriting):
    Image.fromarray(handwriting()).save(tmp_path / "good.png")
    Image.new("L", (99, 99), 255).save(tmp_path / "blank.png")
    (tmp_path / "broken.png").write_bytes(b"no picture")
    pages = list_pages(tmp_path, keep_unreadable=True)
    with pytest.warns(UserWarning, match=r"left out .*(blank|broken)\.png: ") as caught:
        stored = store_pages(pages, "test", prepare)
    assert (len(caught), [page.name for page in stored]) == (2, ["good.png"])
    ((page, files),) = store_pages([*stored], "test", None).items()
    assert np.array_equal(read_array(files[0]), prepare(page)[0])
