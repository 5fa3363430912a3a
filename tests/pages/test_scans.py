import re
import subprocess
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, features

from wrlib.pages import formats, scans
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
    monkeypatch.setattr(formats, "MAX_PIXELS", 300)
    with pytest.raises(ValueError, match=r"empty\.png: larger than the limit"):
        scans.count_frames(tmp_path / "empty.png")


def test_ink_is_the_same_in_a_negative_and_in_a_binary_jpeg(tmp_path, handwriting):
    ink = find_ink(handwriting())
    binary = np.where(ink, 0, 255).astype(np.uint8)
    Image.fromarray(binary).save(tmp_path / "a.jpg", quality=75)
    assert 0.03 < ink.mean() < 0.3
    assert np.array_equal(find_ink(255 - binary), ink)
    assert np.array_equal(read_ink(Page(tmp_path / "a.jpg")), ink)


@pytest.mark.parametrize("suffix", ["png", "jp2"])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_keeps_its_levels(tmp_path, suffix, bits):
    colours = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    deep = colours.astype(np.uint16) << (bits - 8)
    encode = imagecodecs.png_encode if suffix == "png" else imagecodecs.jpeg2k_encode
    (tmp_path / f"a.{suffix}").write_bytes(encode(deep))
    assert np.array_equal(read_scan(tmp_path / f"a.{suffix}", colour=True), colours)


def test_a_dark_picture_of_eight_bits_stays_dark(tmp_path):
    Image.new("RGB", (9, 9), (3, 9, 12)).save(tmp_path / "a.png")
    assert read_scan(tmp_path / "a.png", colour=True)[0, 0].tolist() == [3, 9, 12]


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
@pytest.mark.parametrize(
    ("dpi", "orientation", "shape"),
    [((204, 98), 1, (42, 40)), ((200, 100), 6, (40, 40)), ((300, 301), 1, (20, 40)), ((72, 1), 1, (20, 40))],
)
def test_pixels_are_made_square(tmp_path, suffix, dpi, orientation, shape):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(tmp_path / f"a.{suffix}", dpi=dpi, exif=exif)
    assert read_scan(tmp_path / f"a.{suffix}").shape == shape


def test_heic_is_read_or_its_extra_is_named(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(GREY).convert("RGB")).save(tmp_path / "a.heif", quality=95)
    assert np.array_equal(read_scan(*list_pages(tmp_path)) < 128, INK)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"a\.heif: cannot be read: .*wrlib\[heic\]"):
        read_scan(tmp_path / "a.heif")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("MS.12", "PNG"), ("a", "TIFF"), ("a.pdf", "PNG"), ("a.jpg", "PDF"), ("a.avif", "AVIF")],
)
def test_the_content_decides_the_format(tmp_path, name, kind):
    if kind == "AVIF" and not features.check("avif"):
        pytest.skip("this Pillow, like conda's, was built without AVIF")
    Image.fromarray(GREY).save(tmp_path / name, kind)
    (tmp_path / "notes").write_text("BM 12 is in the British Museum")
    (page,) = list_pages(tmp_path)
    assert np.array_equal(read_scan(page) < 128, INK)


def test_a_pillow_without_avif_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.avif").write_bytes(b"\0\0\0\x1cftypavif" + bytes(60))
    monkeypatch.setattr(features, "check", lambda name: False)
    with pytest.raises(ValueError, match=r"a\.avif: cannot be read: this build of Pillow lacks AVIF"):
        read_scan(tmp_path / "a.avif")


def test_a_format_that_is_not_read_is_always_named(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(GREY).save(tmp_path / "b.NEF", "TIFF")  # Pillow would take its thumbnail for the picture
    Image.fromarray(GREY).save(tmp_path / "c.tif", tiffinfo={50706: b"\1\4\0\0"})
    (tmp_path / "d").write_bytes(b"AT&TFORM\0\0\0\0DJVU")
    (tmp_path / "e.jxl").write_bytes(b"\xff\x0a")
    causes = ["NEF: .*raw format", "tif: .*raw format", "d: .*DjVu", "jxl: .*JPEG XL"]
    with pytest.warns() as caught:
        assert [page.name for page in list_pages(tmp_path)] == ["a.png"]
    for page, warning, cause in zip(
        list_pages(tmp_path, keep_unreadable=True)[1:], caught, causes, strict=True
    ):
        assert re.search(cause, str(warning.message))
        with pytest.raises(ValueError, match=cause):
            read_scan(page)


def test_an_animation_is_named(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.gif", save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.warns(match=r"a\.gif: only the first frame"):
        assert np.array_equal(read_scan(tmp_path / "a.gif"), GREY)


def test_reading_scans_does_not_import_torch():
    code = "import sys, wrlib.pages.collections, wrlib.pages.layout_files; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
