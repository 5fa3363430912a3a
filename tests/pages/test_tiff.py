import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, TiffImagePlugin

from wrlib.pages.collections import list_pages
from wrlib.pages.scans import Page, count_frames, read_scan

RAMP = np.tile(np.arange(256, dtype=np.uint8), (80, 1))
WIDE = RAMP.astype(np.int64)
COLOURS = np.dstack([RAMP, RAMP[:, ::-1], RAMP // 2])


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        *((RAMP.astype(np.uint16) << (bits - 8), {}) for bits in (8, 10, 12, 14, 16)),
        (RAMP.astype(np.uint16) << 4, {"byteorder": ">", "compression": "lzw"}),
        (RAMP.astype(np.uint16) << 4, {"bigtiff": True, "tile": (32, 32)}),
        (~(RAMP.astype(np.uint16) << 8), {"photometric": "miniswhite"}),
        ((WIDE * 256 - 2**15).astype(np.int16), {}),
        ((WIDE * 16 - 3).astype(np.int16) + 3 * (RAMP > 0).astype(np.int16), {}),
        ((WIDE - 128).astype(np.int8), {}),
        ((WIDE << 24).astype(np.uint32), {}),
        ((WIDE << 4).astype(np.int32), {}),
        *(((RAMP / 255).astype(kind), {}) for kind in (np.float16, np.float32, np.float64)),
        ((RAMP / 255 * 4095).astype(np.float32), {}),
        ((RAMP / 255 * 1.02).astype(np.float32), {}),
        ((RAMP / 127.5 - 1).astype(np.float32), {}),
        (np.where(RAMP == 255, np.nan, RAMP).astype(np.float32), {}),
    ],
)
def test_every_kind_of_sample_keeps_its_grey_levels(tmp_path, samples, options):
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    assert np.array_equal(read_scan(tmp_path / "a.tif"), RAMP)


def test_a_hot_pixel_does_not_set_the_range(tmp_path):
    samples = RAMP.astype(np.uint16) << 4
    samples[0, 255] = 65535
    tifffile.imwrite(tmp_path / "a.tif", samples)
    assert np.array_equal(read_scan(tmp_path / "a.tif"), RAMP)


@pytest.mark.parametrize("shift", [4, 8])
@pytest.mark.parametrize("form", ["contig", "separate", "alpha", "turned"])
def test_deep_colour(tmp_path, shift, form):
    samples, options = COLOURS.astype(np.uint16) << shift, {}
    if form == "separate":
        samples, options = samples.transpose(2, 0, 1), {"planarconfig": form}
    elif form == "alpha":
        samples, options = np.dstack([samples, np.full(RAMP.shape, 65535, np.uint16)]), {"extrasamples": [2]}
    elif form == "turned":
        samples, options = np.rot90(samples), {"extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", **options)
    assert np.array_equal(read_scan(tmp_path / "a.tif", colour=True), COLOURS)


def write(path, *pictures):
    with tifffile.TiffWriter(path) as file:
        for picture in pictures:
            samples, options = picture if isinstance(picture, tuple) else (picture, {})
            file.write(samples, metadata=None, **options)


def shrunk(grey, factor, method=Image.Resampling.LANCZOS):
    return np.array(Image.fromarray(grey).resize([round(side / factor) for side in grey.shape[::-1]], method))


def test_smaller_versions_are_not_pages_but_smaller_pages_are(tmp_path, handwriting):
    one, two, three = (handwriting(0, text, (400, 300)) for text in range(3))
    mask = np.ones(one.shape, bool), {"subfiletype": 4, "photometric": "mask"}
    cases = {
        "pyramid": ([shrunk(one, 2**level) for level in range(8)], [one]),
        "flagged": ([one, (shrunk(two, 2), {"subfiletype": 1}), mask, three], [one, three]),
        "thumbnail first": ([shrunk(one, 3.3, Image.Resampling.NEAREST), one], [one]),
        "thumbnails last": ([one, two, shrunk(one, 5), shrunk(two, 5)], [one, two]),
        "below its thumbnail": ([(shrunk(one, 4), {"subfiletype": 1, "subifds": 1}), one], [one]),
        "small pages": ([one, shrunk(two, 2), shrunk(three, 4)], [one, shrunk(two, 2), shrunk(three, 4)]),
        "twice": ([one, one], [one, one]),
    }
    for name, (stored, expected) in cases.items():
        write(path := tmp_path / f"{name}.ptif", *stored)
        assert count_frames(path) == len(expected), name
        for frame, grey in enumerate(expected):
            assert np.array_equal(read_scan(Page(path, frame)), grey), name


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_the_work_grows_in_step_with_the_pages(tmp_path, monkeypatch, compression):
    first, *rest = (Image.new("L", (8, 8), tone) for tone in range(60))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, compression=compression)
    loads, load = [], TiffImagePlugin.ImageFileDirectory_v2.load
    monkeypatch.setattr(TiffImagePlugin.ImageFileDirectory_v2, "load", lambda *a: loads.append(load(*a)))
    read_page = tifffile.TiffPage.__init__
    monkeypatch.setattr(tifffile.TiffPage, "__init__", lambda *a, **k: loads.append(read_page(*a, **k)))
    assert [read_scan(page)[0, 0] for page in list_pages(tmp_path)] == list(range(60))
    assert len(loads) < 8 * 60


def test_a_file_that_changes_or_is_cut_short(tmp_path):
    write(path := tmp_path / "a.tif", RAMP, RAMP, RAMP)
    assert count_frames(path) == 3
    with tifffile.TiffFile(path) as file:
        end = file.pages[1].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.warns(match=r"a\.tif: the file is damaged or cut short after picture 1"):
        whole, lost = list_pages(tmp_path)
    assert np.array_equal(read_scan(whole), RAMP)
    with pytest.raises(ValueError, match=r"a\.tif#2: cannot be read: .*cut short"):
        read_scan(lost)


@pytest.mark.skipif(sys.platform == "win32", reason="libtiff cannot be reached")
def test_a_fax_with_bad_lines_is_named(tmp_path, capfd):
    ink = np.random.default_rng(0).random((99, 99)) < 0.3
    Image.fromarray(ink).save(path := tmp_path / "a.tif", compression="group4")
    content = bytearray(path.read_bytes())
    content[500:520] = b"\2" * 20
    path.write_bytes(content)
    with pytest.warns(match=r"a\.tif: the picture's data are damaged"):
        read_scan(path)
    assert capfd.readouterr().err == ""


def test_a_chain_of_directories_that_runs_in_a_circle_gives_each_page_once(tmp_path):
    write(path := tmp_path / "a.tif", RAMP, RAMP, RAMP)
    with tifffile.TiffFile(path) as file:
        first, link = file.pages.first.offset, file.pages.next_page_offset
    content = bytearray(path.read_bytes())
    content[link : link + 4] = first.to_bytes(4, "little")
    path.write_bytes(content)
    assert [np.array_equal(read_scan(page), RAMP) for page in list_pages(tmp_path)] == [True] * 3
