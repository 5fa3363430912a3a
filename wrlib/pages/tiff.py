"""List and decode the pages of a TIFF file, for `scans.read_scan`.

A TIFF file is a chain of image file directories, each with one picture. Not every picture is a page: thumbnails,
pyramid levels and masks are left out. Indexes store pages by number, so the rules for which pictures count as pages
must not change.
"""

import ctypes
import functools
import io
import logging
import re
import struct
import threading
import warnings
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageChops

from wrlib.pages.formats import (
    RAW,
    Geometry,
    UnreadFormat,
    check_size,
    file_stamp,
    flattened,
    image_from_samples,
)

MODES = {0: "L", 1: "L", 2: "RGB", 5: "CMYK", 6: "RGB", 8: "LAB"}  # Pillow's, by photometric interpretation

# A picture that is not tagged as a thumbnail still counts as a smaller version of another if it has the same
# proportions and passes these tests.
LARGEST_SCALE = 0.9  # the highest ratio of their sides
MOST_TONE_DIFFERENCE = 16  # the largest difference between their mean grey levels
LEAST_CORRELATION = 0.45  # their fine detail must correlate this well; two different leaves do not
PREVIEW_SIDE = 192  # pixels: the size at which they are compared

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # silences its warnings about odd tags


class Directory(NamedTuple):
    """What an image file directory says about its picture."""

    offset: int  # its place in the file, in bytes
    geometry: Geometry
    deep: bool = False  # whether its samples are signed, or wider than a byte
    secondary: bool = False  # whether it is marked as a thumbnail, a pyramid level or a mask


LOST = Directory(0, Geometry((0, 0)))  # stands for the pages beyond the point at which a file is damaged


def tiff_pages(path: Path) -> list[Directory]:
    """Return the directories that are pages. The list is cached, since it is needed to read each of them."""
    return _pages(path, file_stamp(path))


@functools.lru_cache(maxsize=256)
def _pages(path: Path, stamp: tuple[int, ...]) -> list[Directory]:
    directories = _directories(path)
    return _without_smaller_versions(path, [one for one in directories if not one.secondary] or directories)


def read_tiff_page(path: Path, directory: Directory) -> Image.Image:
    """Return the directory's picture, upright and with 8 bits a sample."""
    if directory == LOST:
        raise ValueError("the file is damaged or cut short here")
    check_size(directory.geometry.read_size)
    if directory.deep:
        return directory.geometry.upright(_read_deep(path, directory.offset))
    _libtiff.error = ""
    with _StartingAt(path, directory.offset) as file:
        image = Image.open(file, formats=["TIFF"])
        image.load()  # this also turns it upright
    if _libtiff.error:
        warnings.warn(f"{path}: the picture's data are damaged (libtiff: {_libtiff.error})", stacklevel=2)
    return image


def _directories(path: Path) -> list[Directory]:
    """Return the file's chain of directories, followed by `LOST` if the chain is broken."""
    import tifffile  # slow to import

    found: dict[int, Directory] = {}
    with tifffile.TiffFile(path, is_lsm=False, is_scanimage=False) as tiff, suppress(tifffile.TiffFileError):
        if tiff.is_bigtiff and tiff.byteorder == ">":
            raise UnreadFormat("big-endian BigTIFF is not supported; export it as TIFF, JPEG or PDF")
        for page in (one.aspage() for one in tiff.pages):
            if "DNGVersion" in page.tags:
                raise UnreadFormat(f"{RAW} is not supported; export it as TIFF, JPEG or PDF")
            if page.offset in found:  # the chain runs in a circle
                return list(found.values())
            # Some files put a thumbnail in the chain, and the picture itself in a directory below it.
            versions = map(_describe, [page, *(page.pages or ())])
            if (largest := max(versions, key=lambda version: version.geometry.size)) == LOST:
                raise tifffile.TiffFileError("a directory has no picture")
            found[page.offset] = largest
        if found:
            tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
            if not any(tiff.filehandle.read(tiff.tiff.offsetsize)):  # a whole chain ends with the offset 0
                return list(found.values())
    if not found:
        raise ValueError("damaged, empty or not an image")
    warnings.warn(f"{path}: the file is damaged or cut short after picture {len(found)}", stacklevel=2)
    return [*found.values(), LOST]


def _describe(page: Any) -> Directory:
    tag = page.tags.valueof
    per_inch = {1: 0, 3: 2.54}.get(tag("ResolutionUnit"), 1)  # 1 means no unit, and 3 centimetres
    density = (np.true_divide(*tag(name)) for name in ("XResolution", "YResolution"))
    with np.errstate(all="ignore"):
        geometry = Geometry.of((page.imagewidth, page.imagelength), tag("Orientation"), density, per_inch)
    if not min(geometry.size):
        return LOST
    deep = np.max(page.bitspersample) > 8 or page.sampleformat == 2
    return Directory(page.offset, geometry, deep, page.is_reduced or page.is_mask)


def _read_deep(path: Path, offset: int) -> Image.Image:
    """Decode with tifffile. Pillow keeps only the high byte of 16-bit colour, and refuses several other kinds."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        tiff.filehandle.seek(offset)
        page = tifffile.TiffPage(tiff, index=0)
        bits, kind = page.bitspersample, page.photometric
        if kind not in MODES or (kind == 6 and page.compression != 7):  # only JPEG converts YCbCr to RGB
            raise ValueError(f"{bits}-bit samples of the photometric kind {kind} are not supported")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples in a plane)
    samples, mode = np.dstack(list(planes)) if len(planes) > 1 else planes[0], MODES[kind]
    alpha = {1: "a", 2: "A"}.get(next(iter(page.extrasamples), 0), "") if mode in ("L", "RGB") else ""
    image = image_from_samples(samples, mode + alpha, bits)
    return ImageChops.invert(image) if kind == 0 and not alpha else image


class _StartingAt(io.BufferedReader):
    """A TIFF file whose header points to the directory at `offset`, so that Pillow opens that picture.

    Pillow's own `seek` walks the whole chain for each page, and cannot reach a directory below another.
    """

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(io.FileIO(path))
        header = super().read(8)
        order, is_big = "<" if header[:2] == b"II" else ">", b"+" in header[2:4]
        self._header = header[: 8 if is_big else 4] + struct.pack(order + ("Q" if is_big else "I"), offset)
        self.seek(0)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self._header[self.tell() :]
        content = super().read(size)
        return start[: len(content)] + content[len(start) :] if start else content


_libtiff = threading.local()  # `error` is libtiff's last complaint in this thread


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
def _note_libtiff_error(_decoder: bytes | None, template: bytes, _arguments: int) -> None:
    """Record libtiff's error. Pillow hides some errors, such as a fax's bad lines, and still returns a picture."""
    _libtiff.error = re.sub(r"%[\d.]*l*\w", "_", template.decode(errors="replace"))


with suppress(AttributeError, OSError):  # on Windows, Pillow does not export its libtiff
    ctypes.CDLL(vars(Image.core)["__file__"]).TIFFSetErrorHandler(_note_libtiff_error)


def _without_smaller_versions(path: Path, pages: list[Directory]) -> list[Directory]:
    """Leave out the pictures that show the same as a larger one.

    A picture is decoded only if it has the proportions of another at a different size, and at most once.
    """
    sides = np.array([page.geometry.size for page in pages], float).clip(min=1)

    @functools.cache
    def preview(page: Directory) -> np.ndarray | None:
        try:
            return _square(flattened(read_tiff_page(path, page), colour=False), PREVIEW_SIDE)
        except Exception:  # it stays a page, so that the error is reported when the page is read
            return None

    @functools.cache
    def larger_than(size: tuple[int, int]) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the previews of the larger pictures of these proportions, and a tiny sketch of each."""
        scales = size / sides
        alike = np.abs(scales[:, 0] - scales[:, 1]) <= (0.02 + 1.5 / min(size)) * scales.max(1)
        larger = compress(pages, alike & (scales.max(1) <= LARGEST_SCALE))
        previews = [grey for grey in map(preview, larger) if grey is not None]
        return previews, np.array([_square(grey, 16) for grey in previews], np.float32)

    def is_smaller_version(page: Directory) -> bool:
        previews, sketches = larger_than(page.geometry.size)
        if not previews or (small := preview(page)) is None:
            return False
        likeliest = np.abs(sketches - _square(small, 16)).sum((1, 2)).argsort()[:8]
        return any(_show_the_same(small, previews[n], min(page.geometry.size)) for n in likeliest)

    return [page for page in pages if page == LOST or not is_smaller_version(page)]


def _square(grey: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def _show_the_same(small: np.ndarray, large: np.ndarray, small_side: int) -> bool:
    if abs(small.mean() - large.mean()) > MOST_TONE_DIFFERENCE:
        return False
    side = min(PREVIEW_SIDE, small_side // 2)  # halved, so that the resampling method matters little
    if side < 12:  # a picture so small cannot be a page
        return True
    squares = (_square(grey, side).astype(np.float32) for grey in (small, large))
    # Subtract the mean of each row and column, since different leaves share their ruling and their edges.
    details = (square - cv2.GaussianBlur(square, (0, 0), 2) for square in squares)
    one, other = (d - d.mean(0) - d.mean(1, keepdims=True) + d.mean() for d in details)
    if max(one.std(), other.std()) < 0.5:  # neither has any detail
        return True
    return bool((one * other).mean() > LEAST_CORRELATION * one.std() * other.std())
