import numpy as np
import pytest
from PIL import Image

from wrlib.pages import scans
from wrlib.pages.collections import list_pages
from wrlib.pages.ink import find_ink, read_ink
from wrlib.pages.scans import Page, read_scan

INK = np.zeros((20, 40), bool)
INK[4:12, 8:16] = True
GREY = np.where(INK, 0, 255).astype(np.uint8)


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    Image.fromarray(np.where(INK, 8000, 56000).astype(np.uint16)).save(tmp_path / "a.tif")
    assert np.unique(read_scan(tmp_path / "a.tif")).tolist() == [31, 218]


def test_alpha_palette_cmyk_and_jpeg_2000_match_their_grey_twin(tmp_path):
    (folder := tmp_path / "Köln").mkdir()
    black = np.zeros_like(GREY)
    Image.fromarray(np.dstack([black] * 3 + [255 - GREY])).save(folder / "Brief_é.png")
    palette = Image.frombytes("P", (40, 20), INK.astype(np.uint8).tobytes())
    palette.putpalette([255, 255, 255, 0, 0, 0])
    palette.save(folder / "palette.png")
    cmyk = np.dstack([black] * 3 + [255 - GREY]).tobytes()
    Image.frombytes("CMYK", (40, 20), cmyk).save(folder / "cmyk.JPG", quality=100)
    Image.fromarray(GREY).save(folder / "wavelet.jp2")
    pages = list_pages(tmp_path)
    assert len(pages) == 4
    for page in pages:
        assert np.abs(read_scan(page).astype(int) - GREY).max() < 4, page


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize(("orientation", "expected"), [(6, np.rot90(INK, -1)), (0, INK)])
def test_the_orientation_tag_is_applied_once(tmp_path, orientation, expected, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(tmp_path / f"a.{suffix}", exif=exif)
    assert np.array_equal(read_scan(tmp_path / f"a.{suffix}") < 128, expected)


@pytest.mark.parametrize("name", ["book.tif", "book.pdf"])
def test_every_frame_is_a_page_at_its_own_resolution(tmp_path, name):
    first, second = (Image.new("L", (40, 20), tone) for tone in (50, 200))
    first.save(tmp_path / name, save_all=True, append_images=[second], resolution=150)
    pages = list_pages(tmp_path)
    assert [page.name for page in pages] == [f"{name}#1", f"{name}#2"]
    assert [(read_scan(p).shape, np.median(read_scan(p))) for p in pages] == [((20, 40), 50), ((20, 40), 200)]


def test_bad_files_are_named_with_their_cause(tmp_path, monkeypatch):
    (tmp_path / "text.png").write_text("no picture")
    with pytest.raises(ValueError, match=r"text\.png: cannot be read"):
        read_scan(tmp_path / "text.png")
    grain = np.random.default_rng(0).normal(220, 2, (99, 99))
    Image.fromarray(grain.astype(np.uint8)).save(tmp_path / "empty.png")
    with pytest.raises(ValueError, match=r"empty\.png: the page is blank"):
        read_ink(Page(tmp_path / "empty.png"))
    monkeypatch.setattr(scans, "MAX_PIXELS", 300)
    with pytest.raises(ValueError, match=r"empty\.png: larger than the limit"):
        scans.count_frames(tmp_path / "empty.png")


def test_ink_is_the_same_in_a_negative_and_in_a_binary_jpeg(tmp_path, handwriting):
    ink = find_ink(handwriting())
    binary = np.where(ink, 0, 255).astype(np.uint8)
    Image.fromarray(binary).save(tmp_path / "a.jpg", quality=75)
    assert 0.03 < ink.mean() < 0.3
    assert np.array_equal(find_ink(255 - binary), ink)
    assert np.array_equal(read_ink(Page(tmp_path / "a.jpg")), ink)
