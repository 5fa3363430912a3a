"""Tell the thumbnails and pyramid levels in a file from pages that merely are small, by what they show.

The pages of a TIFF file. Each is an image file directory (IFD), but not each directory is a page.
"""

import functools
import io
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageChops
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from wrlib.pages.formats import RAW, UnreadFormat, file_stamp
from wrlib.pages.pixels import Geometry, check_size, flattened, image_from_samples

PREVIEW_SIDE = 192
LARGEST_SCALE = 0.9
LEAST_CORRELATION = 0.45  # of the fine detail: other leaves of one manuscript share only their layout
MOST_TONE_DIFFERENCE = 16  # grey levels


def smaller_versions(sizes: Sequence[tuple[int, int]], read: Callable[[int], np.ndarray | None]) -> set[int]:
    """The numbers of the pictures that show a larger one again.

    `read` gives a picture's grey pixels, or None. It is called, at most once each, only for pictures that
    have the proportions of another at a different size.
    """
    sides = np.array(sizes, float).reshape(-1, 2).clip(min=1)
    sketches = np.full((len(sides), 16 * 16), np.nan, np.float32)

    @functools.cache
    def preview(number: int) -> np.ndarray | None:
        grey = read(number)
        if grey is not None:
            grey = _square(grey, PREVIEW_SIDE)
            sketches[number] = _square(grey, 16).ravel()
        return grey

    found, previewed = set(), np.zeros(len(sides), bool)
    for size in np.unique(sides, axis=0):
        scales = size / sides
        alike = np.abs(scales[:, 0] - scales[:, 1]) <= (0.02 + 1.5 / size.min()) * scales.max(1)
        larger = np.flatnonzero(alike & (scales.max(1) <= LARGEST_SCALE))
        for number in larger[~previewed[larger]]:
            preview(int(number))
        previewed[larger] = True
        for number in np.flatnonzero((sides == size).all(1)).tolist() if larger.size else ():
            if (small := preview(number)) is not None:
                nearest = larger[np.abs(sketches[larger] - sketches[number]).sum(1).argsort()[:8]]
                if any(_show_the_same(small, preview(int(other)), int(size.min())) for other in nearest):
                    found.add(number)
    return found


def _square(grey: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def _show_the_same(small: np.ndarray, large: np.ndarray | None, small_side: int) -> bool:
    if large is None or abs(small.mean() - large.mean()) > MOST_TONE_DIFFERENCE:
        return False
    side = min(PREVIEW_SIDE, small_side // 2)  # halved, so that the way it was resampled matters little
    if side < 12:  # too small to be a page
        return True
    squares = (_square(grey, side).astype(np.float32) for grey in (small, large))
    # Less the mean of each row and column: leaves with the same ruling and edges have those in common.
    details = (square - cv2.GaussianBlur(square, (0, 0), 2) for square in squares)
    one, other = (d - d.mean(0) - d.mean(1, keepdims=True) + d.mean() for d in details)
    if max(one.std(), other.std()) < 0.5:  # neither has any detail
        return True
    return bool((one * other).mean() > LEAST_CORRELATION * one.std() * other.std())


_MODES = {0: "L", 1: "L", 2: "RGB", 5: "CMYK", 6: "RGB", 8: "LAB"}  # by photometric interpretation


class Directory(NamedTuple):
    offset: int
    geometry: Geometry
    bits: int
    deep: bool  # its samples are wider than a byte, or signed
    secondary: bool  # marked as a thumbnail, a pyramid level or a mask


def tiff_pages(path: Path, most_pixels: int) -> list[Directory]:
    """The directories that are pages. They are remembered, so that reading n pages takes n steps and not n²."""
    return _pages(path, file_stamp(path), most_pixels)


def read_tiff_page(path: Path, directory: Directory, most_pixels: int) -> Image.Image:
    """The upright picture, with 8 bits a sample."""
    if not min(directory.geometry.size):
        raise ValueError("the file is damaged or cut short here")
    check_size(directory.geometry.read_size, most_pixels)
    with _StartingAt(path, directory.offset) as file:
        if directory.deep:
            return directory.geometry.upright(_read_deep(file, directory.bits))
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that is tagged as turned.
        image = Image.open(file, formats=["TIFF"])
        image.load()  # which turns it upright
        return image


@functools.lru_cache(maxsize=256)
def _pages(path: Path, stamp: tuple[int, ...], most_pixels: int) -> list[Directory]:
    directories: dict[int, Directory] = {}
    with path.open("rb") as file:
        header = _header(file)
        offset = ImageFileDirectory_v2(header).next
        while offset and offset not in directories:
            tags = _load(file, header, offset)
            if Tag.DNGVersion in tags:
                raise UnreadFormat(f"{RAW} is not supported; export it as TIFF, JPEG or PDF")
            # Some files put a thumbnail in the chain of directories, and the picture itself below it.
            below = np.ravel(tags.get(Tag.SubIFDs, ())).tolist()[:32]
            versions = [_describe(tags), *(_describe(_load(file, header, place)) for place in below)]
            directories[offset] = max(versions, key=lambda version: version.geometry.size)
            offset = tags.next if min(versions[0].geometry.size) else 0
    if not directories or not min(next(iter(directories.values())).geometry.size):
        raise ValueError("damaged, empty or not an image")
    pages = [page for page in directories.values() if not page.secondary] or list(directories.values())

    def grey(number: int) -> np.ndarray | None:
        try:
            return flattened(read_tiff_page(path, pages[number], most_pixels), colour=False)
        except Exception:  # it stays a page, and reading that gives the cause
            return None

    repeated = smaller_versions([page.geometry.size for page in pages], grey) if len(pages) > 1 else set()
    return [page for number, page in enumerate(pages) if number not in repeated]


def _header(file: io.BufferedReader) -> bytes:
    start = file.read(16)
    if start[2:4] == b"\0+":
        raise UnreadFormat("big-endian BigTIFF is not supported; export it as TIFF, JPEG or PDF")
    return start if start[2:4] == b"+\0" else start[:8]  # BigTIFF's offsets have 8 bytes


def _load(file: io.BufferedReader, header: bytes, offset: int) -> ImageFileDirectory_v2:
    tags = ImageFileDirectory_v2(header)
    file.seek(offset)
    tags.load(file)
    return tags


def _describe(tags: ImageFileDirectory_v2) -> Directory:
    def first(tag: int, default: int) -> Any:
        value = tags.get(tag, default)
        return value[0] if isinstance(value, tuple) else value

    per_inch = {1: 0, 3: 2.54}.get(first(Tag.ResolutionUnit, 2), 1)
    geometry = Geometry.of(
        (first(Tag.ImageWidth, 0), first(Tag.ImageLength, 0)),
        first(Tag.Orientation, 1),
        (first(Tag.XResolution, 0), first(Tag.YResolution, 0)),
        per_inch,
    )
    bits = first(Tag.BitsPerSample, 1)
    deep = bits > 8 or first(Tag.SampleFormat, 1) == 2
    secondary = bool(first(Tag.NewSubfileType, 0) & 0b101) or first(Tag.SubfileType, 1) == 2
    return Directory(tags.offset or 0, geometry, bits, deep, secondary)


def _read_deep(file: io.BufferedReader, bits: int) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, and cannot read several other kinds at all."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.photometric not in _MODES or (page.photometric == 6 and page.compression != 7):
            raise ValueError(
                f"{bits}-bit samples of the photometric kind {page.photometric} are not supported"
            )
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples in a plane)
    samples, mode = np.dstack(list(planes)) if len(planes) > 1 else planes[0], _MODES[page.photometric]
    alpha = {1: "a", 2: "A"}.get(next(iter(page.extrasamples), 0), "") if mode in ("L", "RGB") else ""
    image = image_from_samples(samples, mode + alpha, bits)
    return ImageChops.invert(image) if page.photometric == 0 and not alpha else image


class _StartingAt(io.BufferedReader):
    """A TIFF file whose header points to the directory at `offset`, so that a reader need not walk there."""

    def __init__(self, path: Path, offset: int) -> None:
        super().__init__(io.FileIO(path))
        self._start = b""
        header = _header(self)
        order, kind = "<" if header[:2] == b"II" else ">", "Q" if len(header) == 16 else "I"
        self._start = header[: len(header) // 2] + struct.pack(order + kind, offset)
        self.seek(0)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self._start[self.tell() :]
        content = super().read(size)
        return start[: len(content)] + content[len(start) :] if start else content
