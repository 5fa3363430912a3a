"""Which files are scans, by suffix or by their first bytes, and which of those cannot be read.

Make the image libraries' warnings name the file that they are about.

Pages are read in threads, where `warnings.catch_warnings` is not safe. And Python shows a text only once, so
the name must be in it before it is filtered. Pillow's readers are therefore given a `warnings` of their own.
"""

import ctypes
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

_READ = (
    "jpg jpeg jpe jfif jif mpo png apng jp2 j2k j2c jpc jpx jpf tif tiff ptif ptiff btf tf8 pdf "
    "heic heif hif avif webp bmp dib gif pbm pgm ppm pnm tga pcx"
)
RAW = "a camera's raw format"  # mostly a TIFF inside, of which only the thumbnail could be decoded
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

_SIGNATURES = {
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
    """A sound image, perhaps, but in a format that is not read."""


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(re.sub(r"#\d+$", "", name))[1].lower() in IMAGE_SUFFIXES


def looks_like_image(path: os.PathLike[str]) -> bool:
    """By its suffix or, if that is not an image's, by its first bytes."""
    if (suffix := os.path.splitext(path)[1].lower()) in IMAGE_SUFFIXES:
        return True
    try:
        return suffix != ".xml" and Path(path).is_file() and _signature(Path(path)) is not None
    except OSError:
        return False


def readable_format(path: Path) -> str:
    """Which reader a file needs: "PDF", "TIFF", "HEIF", or another name for whatever Pillow may open."""
    if path.exists() and not path.is_file():
        raise ValueError("it is not a file")
    name = _signature(path)
    if unread := UNREAD_SUFFIXES.get(path.suffix.lower(), name if name in _UNREAD else None):
        raise UnreadFormat(f"{unread} is not supported; export it as TIFF, JPEG or PDF")
    return name or ("PDF" if path.suffix.lower() == ".pdf" else "other")


def file_stamp(path: Path) -> tuple[int, ...]:
    """Changes when the file does: a key for what is remembered about it."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _signature(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(64)
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None)


_prefix: ContextVar[str] = ContextVar("prefix", default="")


@contextmanager
def naming_warnings(name: object) -> Iterator[None]:
    """Within this, and in this thread alone, the libraries' warnings start with `name`."""
    token = _prefix.set(f"{name}: ")
    try:
        yield
    finally:
        _prefix.reset(token)


def warn(message: Any, category: type[Warning] | None = None, stacklevel: int = 1, **others: Any) -> None:
    """`warnings.warn`, with the name of the file that is being read."""
    named = f"{_prefix.get()}{message}" if isinstance(message, str) else message
    warnings.warn(named, category, stacklevel=stacklevel + 1, **others)


class _NamingWarnings:
    def __getattr__(self, name: str) -> Any:
        return warn if name == "warn" else getattr(warnings, name)


def _log_as_warning(record: logging.LogRecord) -> bool:
    if not _prefix.get() or record.levelno < logging.WARNING:
        return True
    warn(record.getMessage())
    return False


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)
def _libtiff_error(_decoder: bytes | None, template: bytes, _arguments: int) -> None:
    """libtiff prints its errors itself, and after some, such as a fax's bad lines, Pillow returns a picture."""
    cause = re.sub(r"%[\d.]*l*\w", "_", template.decode(errors="replace"))
    with suppress(Warning):  # raised if warnings are errors, and it cannot pass through C
        warn(f"the picture's data are damaged (libtiff: {cause})")


with suppress(AttributeError, OSError):  # on Windows, Pillow hides its libtiff
    ctypes.CDLL(vars(Image.core)["__file__"]).TIFFSetErrorHandler(_libtiff_error)
for _module in (Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin):
    vars(_module)["warnings"] = _NamingWarnings()
for _logger in ("tifffile", "PIL.TiffImagePlugin"):
    logging.getLogger(_logger).addFilter(_log_as_warning)
