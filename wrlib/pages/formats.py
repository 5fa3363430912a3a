"""Recognise the formats of scans, and bring the pixels of any format into one form. All decoders share this.

A file is recognised by its suffix or its first bytes. Images that wrlib cannot decode are recognised too, so that
they are reported and not skipped. The common form is upright, with square pixels of 8 bits.
"""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = int(float(os.environ.get("WRLIB_MAX_MEGAPIXELS", "250")) * 1e6)
# Pixels are made square if the ratio of the two resolutions lies in this range, as with a fax's 204 × 98 dpi.
# A smaller ratio comes from rounding, and a larger one from a faulty header.
OBLONG = 1.02, 4.5
USUAL_DEPTHS = (1, 8, 10, 12, 14, 16)  # how many of a sample's stored bits scanners and cameras really use
STRAY_SHARE = 1e-4  # the share of samples, such as hot pixels, that may lie beyond an image's range
DIM = 64  # a 16-bit picture whose high bytes all lie below this may use only 14 bits or fewer

_READ = (
    "jpg jpeg jpe jfif jif mpo png apng jp2 j2k j2c jpc jpx jpf tif tiff ptif ptiff btf tf8 pdf "
    "heic heif hif avif webp bmp dib gif pbm pgm ppm pnm tga pcx"
)
RAW = "a camera's raw format"  # most are TIFF files, of which Pillow would decode only the thumbnail
_UNREAD = {
    RAW: "3fr arw cr2 cr3 crw dcr dng eip erf fff iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf "
    "srw x3f",
    "DjVu": "djvu djv",
    "JPEG XL": "jxl",
    "JPEG XR": "jxr wdp hdp",
    "JBIG2": "jb2 jbig2",
    "an image editor's own format": "psd psb xcf kra",
    "a vector format": "svg svgz eps ps emf wmf xps oxps",
    "this image format": "bpg dcm dcx ecw exr fits fpx hdr ico jpm mdi pcd pct pict qoi sid svs",
}
UNREAD_SUFFIXES = {f".{suffix}": name for name, suffixes in _UNREAD.items() for suffix in suffixes.split()}
IMAGE_SUFFIXES = frozenset({f".{suffix}" for suffix in _READ.split()} | UNREAD_SUFFIXES.keys())

_SIGNATURES = {  # regular expressions for a file's first bytes
    RAW: rb"II\*\0....CR\x02|II(RO|RS|U\0)|FUJIFILMCCD|....ftypcrx ",
    "DjVu": rb"AT&TFORM",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "an image editor's own format": rb"8BPS\0|gimp xcf ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PDF": rb"\s*%PDF-",
    "AVIF": rb"....ftyp.{0,24}avi[fs]",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "other": rb"\xff\xd8\xff|\x89PNG\r\n|\0\0\0\x0cjP  |\xff\x4f\xff\x51|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0"
    rb"|P[4-6]\s+(#|\d+\s+\d)",
}


class UnreadFormat(ValueError):
    """The file is an image in a format that wrlib does not decode."""


def has_image_suffix(name: str) -> bool:
    """Say whether a name ends like an image's. A page number, as in "book.pdf#3", is ignored."""
    return os.path.splitext(re.sub(r"#\d+$", "", name))[1].lower() in IMAGE_SUFFIXES


def looks_like_image(path: os.PathLike[str]) -> bool:
    """Say whether a file has an image's suffix or starts like an image."""
    if (suffix := os.path.splitext(path)[1].lower()) in IMAGE_SUFFIXES:
        return True
    try:
        return suffix != ".xml" and Path(path).is_file() and _signature(Path(path)) is not None
    except OSError:
        return False


def readable_format(path: Path) -> str:
    """Return "PDF", "TIFF", "HEIF", "AVIF" or "other". Raise `UnreadFormat` if the format is not supported."""
    if path.exists() and not path.is_file():
        raise ValueError("it is not a file")
    name = _signature(path)
    if unread := UNREAD_SUFFIXES.get(path.suffix.lower(), name if name in _UNREAD else None):
        raise UnreadFormat(f"{unread} is not supported; export it as TIFF, JPEG or PDF")
    return name or ("PDF" if path.suffix.lower() == ".pdf" else "other")


def file_stamp(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _signature(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(64)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


class Geometry(NamedTuple):
    """How a picture is stored in its file. Each pair is (across, down), before the picture is turned upright."""

    size: tuple[int, int]
    orientation: int = 1  # as in EXIF; from 5 to 8, width and height change places
    stretch: tuple[float, float] = (1, 1)  # the factors that make the pixels square
    dpi: tuple[float, float] | None = None

    @classmethod
    def of(cls, size: tuple[int, int], orientation: Any, density: Any, per_inch: float) -> "Geometry":
        """Build a `Geometry` from a header's values, ignoring those that are invalid.

        `density` times `per_inch` gives the dpi.
        """
        orientation = int(orientation) if orientation in range(1, 9) else 1
        try:
            across, down = map(float, density)
        except (TypeError, ValueError, ZeroDivisionError):
            across = down = 0
        if not (0 < across < math.inf and 0 < down < math.inf):
            return cls(size, orientation)
        finer = max(across, down)
        oblong = OBLONG[0] < finer / min(across, down) < OBLONG[1]
        stretch = (finer / across, finer / down) if oblong else (1, 1)
        return cls(size, orientation, stretch, (across * per_inch, down * per_inch) if per_inch else None)

    @property
    def read_size(self) -> tuple[int, int]:
        """The width and height when upright, with square pixels."""
        width, height = round(self.size[0] * self.stretch[0]), round(self.size[1] * self.stretch[1])
        return (height, width) if self.orientation > 4 else (width, height)

    def upright(self, image: Image.Image) -> Image.Image:
        """Turn an image of the stored pixels upright, in place."""
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image

    def with_square_pixels(self, upright: np.ndarray) -> np.ndarray:
        if self.stretch == (1, 1):
            return upright
        return cv2.resize(upright, self.read_size, interpolation=cv2.INTER_LINEAR)


def check_size(size: Iterable[float]) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise Image.DecompressionBombError


def flattened(image: Image.Image, colour: bool) -> np.ndarray:
    """Convert an 8-bit image of any mode to uint8 (H, W) or RGB (H, W, 3). Transparent parts become white."""
    if image.mode == "LAB":
        image = image.convert("RGB")
    elif image.has_transparency_data:
        ink = image.convert("RGBA")
        image = Image.new("RGB", ink.size, "white")
        image.paste(ink, mask=ink)
    mode = "RGB" if colour else "L"
    return np.array(image if image.mode == mode else image.convert(mode))


def eight_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Scale integers or floats to uint8. Pillow's own conversion would clip them.

    Files seldom state the true range of their values, so the smallest of `USUAL_DEPTHS` that holds them is assumed.
    `bits` is the stated depth. The contrast is not stretched, because that would turn a blank page's grain into ink.
    """
    if samples.dtype == np.uint8:
        return samples if not bits or bits == 8 else samples * np.uint8(255 // (2**bits - 1))
    low, high = _range(samples)
    if samples.dtype.kind == "f":
        black = low if -low > high / 16 else 0.0
        usual = (top for depth in USUAL_DEPTHS if (top := 2**depth - 1) / 2 < high <= top)
        white = next(usual, high if high > black else black + 1)
        scaled = (samples.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
        return np.nan_to_num(scaled, nan=255).clip(0, 255).round().astype(np.uint8)
    signed = -low > high / 16  # slightly negative values are only noise around black
    needed = int(max(high, -low - 1)).bit_length() + signed
    depth = min(next((depth for depth in USUAL_DEPTHS if depth >= needed), needed), bits or 64)
    levels = samples >> (depth - 8) if depth > 8 else samples.astype(np.int16) * (255 if depth == 1 else 1)
    return (levels.astype(np.int16) + 128 if signed else levels).clip(0, 255).astype(np.uint8)


def image_from_samples(samples: np.ndarray, mode: str, bits: int | None = None) -> Image.Image:
    """Convert samples (H, W, C) of any type to an 8-bit image of Pillow's `mode`. Alpha is scaled on its own."""
    colours = len(mode) - (mode in ("LA", "La", "RGBA", "RGBa"))
    parts = (samples[..., :colours], samples[..., colours : len(mode)])
    if mode in ("CMYK", "LAB"):  # small values are light or neutral here, and tell nothing of the range
        levels = (parts[0] >> ((bits or 16) - 8)).astype(np.uint8)
    else:
        levels = np.dstack([eight_bits(part, bits) for part in parts if part.size])
    image = Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
    return image.convert(mode.upper()) if mode.endswith("a") else image


def _range(samples: np.ndarray) -> tuple[float, float]:
    """Estimate the lowest and highest value, leaving out rare outliers, from about a million pixels."""
    step = max(1, round((samples.shape[0] * samples.shape[1] / 1e6) ** 0.5))
    some = samples[::step, ::step].astype(np.float64).ravel()
    some = some[np.isfinite(some)]
    if not some.size:
        return 0, 1
    low, high = np.quantile(some, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    return float(low), float(high or some.max())
