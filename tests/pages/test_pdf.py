import numpy as np
import pikepdf
import pypdfium2
import pytest
from pikepdf import Name
from PIL import Image

from wrlib.pages.collections import list_pages
from wrlib.pages.scans import read_scan

SCAN = np.random.default_rng(0).integers(0, 256, (240, 160), np.uint8)  # for a page of 40 × 60
WHOLE = "q 40 0 0 60 0 0 cm /Scan Do Q "


@pytest.fixture
def pdf():
    return pikepdf.new()


def picture(pdf, samples, **entries):
    bits = 1 if samples.dtype == bool else 8 * samples.itemsize
    content = np.packbits(samples, axis=1) if bits == 1 else samples
    entries |= {} if "ImageMask" in entries else {"ColorSpace": Name.DeviceGray}
    height, width = samples.shape
    return pdf.make_stream(
        content.tobytes(), Subtype=Name.Image, Width=width, Height=height, BitsPerComponent=bits, **entries
    )


def form(pdf, content, matrix, **objects):
    box, resources = [-9999, -9999, 9999, 9999], {"/XObject": pikepdf.Dictionary(**objects)}
    return pdf.make_stream(content.encode(), Subtype=Name.Form, BBox=box, Matrix=matrix, Resources=resources)


@pytest.fixture
def read(pdf, tmp_path):
    def page_of(content, entries=(), **objects):
        page = pdf.add_blank_page(page_size=(40, 60)).obj
        page.Contents = pdf.make_stream(content.encode())
        page.Resources = pikepdf.Dictionary(XObject=pikepdf.Dictionary(**objects))
        for name, value in dict(entries).items():
            page[f"/{name}"] = value
        pdf.save(tmp_path / "a.pdf")
        return read_scan(tmp_path / "a.pdf")

    return page_of


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({}, SCAN),
        ({"Rotate": 90}, np.rot90(SCAN, -1)),
        ({"UserUnit": 10}, SCAN),
        ({"CropBox": [10, 0, 20, 10]}, SCAN[200:, 40:80]),
    ],
)
def test_a_scan_comes_back_pixel_for_pixel(pdf, read, entries, expected):
    assert np.array_equal(read(WHOLE, entries, Scan=picture(pdf, SCAN)), expected)


def test_forms_within_forms(pdf, read):
    inner = form(pdf, "160 0 0 240 0 0 cm /Scan Do", [2, 0, 0, 2, 0, 0], Scan=picture(pdf, SCAN))
    outer = form(pdf, "0.5 0 0 0.5 0 0 cm /Inner Do", [4, 0, 0, 4, 0, 0], Inner=inner)
    assert np.array_equal(read("0.0625 0 0 0.0625 0 0 cm /Outer Do", Outer=outer), SCAN)


def test_a_picture_stored_on_its_side(pdf, read):
    assert np.array_equal(read("0 -60 40 0 0 60 cm /Scan Do", Scan=picture(pdf, np.rot90(SCAN))), SCAN)


@pytest.mark.parametrize(("rows", "columns"), [(60, 1), (4, 4)])
def test_strips_and_tiles(pdf, read, rows, columns):
    content, tiles, width, height = "", {}, 40 / columns, 60 / rows
    for y, band in enumerate(np.vsplit(SCAN, rows)):
        for x, tile in enumerate(np.hsplit(band, columns)):
            content += f"q {width} 0 0 {height} {x * width} {60 - (y + 1) * height} cm /T{y}_{x} Do Q "
            tiles[f"T{y}_{x}"] = picture(pdf, tile)
    assert np.array_equal(read(content, **tiles), SCAN)


@pytest.mark.parametrize("kind", ["SMask", "Mask", "stencil", "small stencil"])
def test_mixed_raster_content_is_read_at_the_resolution_of_its_mask(pdf, read, kind):
    ink, black, place = SCAN < 60, np.zeros((30, 20), np.uint8), "40 0 0 60 0 0"
    if kind == "small stencil":
        ink[40:], ink[:, 40:], place = False, False, "10 0 0 10 0 50"
        text = picture(pdf, ~ink[:40, :40], ImageMask=True)
    elif kind == "SMask":
        text = picture(pdf, black, SMask=picture(pdf, ink))
    else:
        stencil = picture(pdf, ~ink, ImageMask=True)
        text = stencil if kind == "stencil" else picture(pdf, black, Mask=stencil)
    grey = read(f"{WHOLE} {place} cm /Text Do", Scan=picture(pdf, black + 200), Text=text)
    assert np.array_equal(grey < 100, ink)


@pytest.mark.parametrize(
    ("content", "entries", "shape"),
    [
        (WHOLE + "8 0 0 8 0 0 cm /Fine Do", {}, (240, 160)),  # a logo
        (WHOLE + "40 0 0 40 99 0 cm /Fine Do", {}, (240, 160)),  # off the page
        (WHOLE + "20 0 0 20 0 0 cm /Fine Do", {}, (1200, 800)),  # a finer inset
        ("10 0 0 10 0 0 cm /Fine Do", {}, (2400, 1600)),  # a fragment on an empty sheet
        ("4 0 0 4 0 0 cm /Fine Do", {}, (250, 167)),  # only a logo: 300 dpi
        ("0 0 9 9 re f", {"UserUnit": 2}, (500, 334)),
        ("40 0 0 60 0 0 cm /Fine Do", {}, (600, 400)),  # oblong pixels
    ],
)
def test_which_picture_sets_the_resolution(pdf, read, content, entries, shape):
    fine = picture(pdf, np.zeros((400, 400), np.uint8))
    assert read(content, entries, Scan=picture(pdf, SCAN), Fine=fine).shape == shape


@pytest.mark.parametrize("factor", [16, 257])
def test_sixteen_bits_keep_their_levels(pdf, read, factor):
    grey = read(WHOLE, Scan=picture(pdf, (SCAN.astype(int) * factor).astype(">u2")))
    assert np.abs(grey.astype(int) - SCAN).max() <= 1


def test_a_book_is_not_opened_again_for_each_page(tmp_path, monkeypatch):
    first, *rest = (Image.new("L", (8, 8), tone) for tone in range(0, 240, 8))
    first.save(tmp_path / "a.pdf", save_all=True, append_images=rest)
    opened, document = [], pypdfium2.PdfDocument
    monkeypatch.setattr(pypdfium2, "PdfDocument", lambda path: opened.append(path) or document(path))
    assert [read_scan(page)[0, 0] for page in list_pages(tmp_path)] == list(range(0, 240, 8))
    assert len(opened) == 2
