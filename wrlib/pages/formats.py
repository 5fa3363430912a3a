"""Tell which files are scans, by their suffix or their first bytes, and which decoder each needs.

Images in formats that wrlib cannot decode are recognised too, so that they are reported and not skipped.
"""

import os
import re
from pathlib import Path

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
