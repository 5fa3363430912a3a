"""Render a page of a PDF file, for `scans.read_scan`.

A scan in a PDF should come back pixel for pixel, so the page is rendered at the resolution of its pictures.
Import this module only when a PDF is met, since its libraries are slow to load.
"""

import functools
import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pikepdf
import pypdfium2
from PIL import Image

from wrlib.pages.formats import DIM, check_size, file_stamp, image_from_samples

PDF_DPI = 300  # for a page that is not covered by pictures
MOST_PIXELS_FOR_DETAIL = 40e6  # the limit for a page that is rendered at the resolution of a small inset
# The file is reopened after this many pages, since PDFium keeps every page that it has read in memory.
PAGES_PER_OPENING = 50

Size = tuple[int, int]

_lock = threading.Lock()  # PDFium is not thread-safe
# At most one open document, with the number of pages rendered from it.
_kept: dict[tuple, tuple[Any, int]] = {}


class _Details(NamedTuple):
    """Facts about a file's pictures and pages that PDFium's interface does not give, so pikepdf reads them."""

    masks: dict[tuple[Size, int], Size]  # each mask's size, by the size and byte count of its picture
    sixteen_bits: set[Size]  # the sizes of the pictures with 16 bits a sample
    units: list[float]  # each page's UserUnit, in 1/72 inch


def count_pdf_pages(path: Path) -> int:
    with _lock, pypdfium2.PdfDocument(path) as document:
        return len(document)


def render_pdf_page(path: Path, number: int) -> Image.Image:
    with _lock, _document(path, number) as document, closing(document[number]) as sheet:
        details = _read_details(path, file_stamp(path))
        pictures = list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE], max_depth=64))
        scale = _scale(sheet, pictures, details, details.units[number] if number < len(details.units) else 1)
        check_size(side * scale for side in sheet.get_size())
        for picture in pictures:
            if picture.get_px_size() in details.sixteen_bits:
                _keep_grey_levels(picture)
        # The renderer rounds sizes up, and one pixel too many would blur the whole scan.
        return sheet.render(scale=scale * (1 - 1e-6)).to_pil().copy()


@contextmanager
def _document(path: Path, number: int) -> Iterator[Any]:
    """Open the file, and keep it open for its next page, since opening takes longer the more pages it has."""
    key = path, file_stamp(path), os.getpid()  # a forked process must not share the file position
    document, used = _kept.pop(key) if key in _kept else (pypdfium2.PdfDocument(path), 0)
    while _kept:
        _kept.popitem()[1][0].close()
    try:
        if number >= len(document):
            raise ValueError(f"it has only {len(document)} page(s)")
        yield document
    finally:
        if used < max(PAGES_PER_OPENING, len(document) // 50) and number + 1 < len(document):
            _kept[key] = document, used + 1
        else:
            document.close()


def _scale(sheet: Any, pictures: list[Any], details: _Details, unit: float) -> float:
    """Return the resolution at which to render the page, in pixels per PDF unit.

    The page's pictures are taken in order of falling resolution until together they cover over a quarter of the
    page, and the last one taken sets the resolution. So a scan that is stored in strips or tiles counts, and a logo
    does not. `unit` is the page's UserUnit.
    """
    area = math.prod(sheet.get_size())
    placed = [(*_placement(sheet, picture, details), picture) for picture in pictures]
    placed.sort(key=lambda one: -one[0])  # the finest first
    covered = np.cumsum([visible for _, visible, _, _ in placed])
    scan = int(np.searchsorted(covered, area / 4, side="right"))
    scale = placed[scan][0] if scan < len(placed) else PDF_DPI / 72 * unit
    # Pictures of a still higher resolution decide instead if they cover a fiftieth of the page and a tenth of what
    # all pictures cover, as an inset or a fragment does. The two-tone text of mixed raster content is mostly gaps,
    # so it counts five times.
    enough = max(area / 50, min(area, covered[-1]) / 10) if placed else 0
    for finer, visible, masked, picture in placed[:scan]:
        enough -= visible * (5 if masked or picture.get_metadata().bits_per_pixel == 1 else 1)
        if enough < 0:
            return max(scale, min(finer, math.sqrt(MOST_PIXELS_FOR_DETAIL / area)))
    return scale


def _placement(sheet: Any, picture: Any, details: _Details) -> tuple[float, float, bool]:
    """Return a picture's pixels per PDF unit, the area that it covers, and whether it has a finer mask."""
    matrix, form = picture.get_matrix(), picture.container
    while form is not None:  # each enclosing form XObject has a transform of its own
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    a, b, c, d, _, _ = matrix.get()
    corners = np.array([matrix.on_rect(0, 0, 1, 1), sheet.get_bbox()])
    overlap = (corners[:, 2:].min(0) - corners[:, :2].max(0)).clip(min=0)
    size = picture.get_px_size()
    length = pypdfium2.raw.FPDFImageObj_GetImageDataRaw(picture, None, 0) if details.masks else 0
    mask = details.masks.get((size, length), (0, 0))
    width, height = map(max, size, mask)
    if not a * d - b * c or width * height <= 4:  # a flat tint has no resolution
        return 0, 0, False
    across, down = width / math.hypot(a, b), height / math.hypot(c, d)
    # A difference of a hundredth comes from a rounded page size; a larger one from oblong pixels.
    scale = math.sqrt(across * down) if math.isclose(across, down, rel_tol=0.01) else max(across, down)
    return scale, min(abs(a * d - b * c), float(overlap.prod())), (width, height) != size


@functools.lru_cache(maxsize=16)
def _read_details(path: Path, stamp: tuple[int, ...]) -> _Details:
    details = _Details({}, set(), [])
    try:
        with pikepdf.open(path) as pdf:
            details.units.extend(float(page.obj.get("/UserUnit", 1)) for page in pdf.pages)
            for one in pdf.objects:
                if isinstance(one, pikepdf.Stream) and one.get("/Subtype") == "/Image":
                    size, mask = (int(one.Width), int(one.Height)), one.get("/SMask", one.get("/Mask"))
                    if isinstance(mask, pikepdf.Stream):
                        details.masks[size, len(one.read_raw_bytes())] = int(mask.Width), int(mask.Height)
                    elif one.get("/BitsPerComponent") == 16 and "/Decode" not in one:
                        details.sixteen_bits.add(size)
    except (pikepdf.PdfError, pikepdf.PasswordError, AttributeError, TypeError, ValueError) as error:
        cause = f"the file is damaged, so a picture's mask may not be read at its full resolution ({error})"
        warnings.warn(f"{path}: {cause}", stacklevel=2)
    return details


def _keep_grey_levels(picture: Any) -> None:
    """Convert a 16-bit picture to 8 bits if it uses only 10 to 14 bits. PDFium would keep just the high byte."""
    (width, height), content = picture.get_px_size(), picture.get_data(decode_simple=True)
    mode = {2 * width * height: "L", 6 * width * height: "RGB"}.get(len(content))
    if mode and (samples := np.frombuffer(content, ">u2").reshape(height, width, -1)).max() < DIM << 8:
        picture.set_bitmap(pypdfium2.PdfBitmap.from_pil(image_from_samples(samples, mode)))
