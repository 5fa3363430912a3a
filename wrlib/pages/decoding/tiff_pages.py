"""The pages of a TIFF file. Each is an image file directory (IFD), but not each directory is a page."""

import functools
import io
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageChops
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from wrlib.pages.decoding.formats import RAW, UnreadFormat, file_stamp
from wrlib.pages.decoding.grey_levels import image_from_samples
from wrlib.pages.decoding.pixels import Geometry, check_size, flattened
from wrlib.pages.decoding.smaller_versions import smaller_versions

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
