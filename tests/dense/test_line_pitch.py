"""How the models of early releases read a page and embed it. tests/releases opens an index of one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wrlib.dense import load_dense
from wrlib.dense.line_pitch import find_writing, line_pitch, read_by_line_pitch
from wrlib.io.compute import choose_compute
from wrlib.pages.scans import Page, read_scan, resize

ALTO = """<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Layout><Page WIDTH="1200" HEIGHT="960">
<TextBlock><TextLine HPOS="0" VPOS="0" WIDTH="600" HEIGHT="960"/></TextBlock></Page></Layout></alto>"""
PAGE = """<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">
<Page imageWidth="600" imageHeight="480"><TextRegion><Coords points="0,0 300,0 300,480 0,480"/></TextRegion>
</Page></PcGts>"""


@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_the_script_is_brought_to_one_size(handwriting, scale):
    scan = resize(handwriting(size=(480, 600)), scale)
    writing = find_writing(scan)
    assert not writing.size_is_guessed and line_pitch(scan) == pytest.approx(48 * scale, rel=0.03)
    assert writing.ink.shape == pytest.approx((480, 600), rel=0.05)


def test_a_border_a_ruler_and_a_picture_are_left_out(handwriting):
    text = handwriting(size=(480, 600))
    scan = np.full((1100, 1000), np.median(text), np.uint8)
    scan[550:1030, 200:800] = text
    scan[:40] = scan[:, :40] = 10
    scan[100:1000:12, 920:960] = 0
    scan[100:400, 250:750] = resize(np.random.default_rng(0).integers(0, 255, (30, 50), np.uint8), 10)
    writing = find_writing(scan)
    assert writing.ink.shape == pytest.approx((480, 600), rel=0.25)
    assert writing.ink.sum() == pytest.approx(find_writing(text).ink.sum(), rel=0.2)


@pytest.mark.parametrize("layout", [ALTO, PAGE])
def test_regions_beside_the_scan_are_used(tmp_path, handwriting, layout):
    Image.fromarray(handwriting(size=(480, 600))).save(tmp_path / "a.png")
    (tmp_path / "a.xml").write_text(layout)
    assert read_by_line_pitch(Page(tmp_path / "a.png")).ink.shape == pytest.approx((480, 300), abs=5)
    (tmp_path / "a.xml").write_text(layout[:-20])
    writing = read_by_line_pitch(Page(tmp_path / "a.png"))
    assert writing.ink.shape[1] > 500 and "a.xml cannot be read" in writing.note


def test_a_rectangle_is_taken_at_its_pages_size(handwriting):
    page = resize(handwriting(size=(480, 600)), 2)
    assert find_writing(page, rectangle=(100, 100, 400, 120)).ink.shape == pytest.approx((60, 200), rel=0.03)
    with pytest.raises(ValueError, match="holds nothing"):
        find_writing(page, rectangle=(5000, 0, 10, 10))


def test_real_alto_agrees_with_the_writing_that_is_found_without_it(real_data):
    for folder in (real_data / "scans").iterdir():
        page = Page(min(folder.glob("*.jp*g")))
        marked, found = read_by_line_pitch(page), find_writing(read_scan(page))
        assert not marked.note
        assert marked.ink.sum() == pytest.approx(found.ink.sum(), rel=0.4), page


@pytest.mark.parametrize(
    ("passes", "expected"), [(1, [0.3822, 0.3953, 0.79, -0.2713]), (10, [0.3833, 0.4987, 0.7243, -0.2825])]
)
def test_a_small_piece_is_embedded_as_1c52950_embedded_it(passes, expected):
    stored = load_dense(
        Path(__file__).parents[1] / "releases/3f0d931/models/dense", choose_compute("cpu", "fp32")
    )
    y, x = np.mgrid[:60, :200]
    (embedding,) = replace(stored, passes=passes).embed([(x + y // 2) % 17 < 3])
    assert embedding == pytest.approx(expected, abs=1e-3)
