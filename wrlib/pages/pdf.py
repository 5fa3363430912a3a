"""Render a page of a PDF file at the resolution of its finest picture."""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from wrlib.pages.formats import file_stamp, warn
from wrlib.pages.pixels import DIM, check_size, image_from_samples

PDF_DPI = 300  # for a page that is not covered by pictures
MOST_PIXELS_FOR_DETAIL = 40e6  # to which pictures that cover only a little of a page may enlarge it
PAGES_PER_OPENING = 50  # PDFium holds on to the bytes of every page that it has read

Size = tuple[int, int]

_lock = threading.Lock()  # PDFium is not thread-safe
_kept: dict[tuple, tuple[Any, int]] = {}  # at most one open document, and how many pages it has given


class _Unseen(NamedTuple):
    """What PDFium renders rightly, or ignores, but does not tell."""

    masks: dict[tuple[Size, int], Size]  # by their picture's size and number of bytes
    sixteen_bits: set[Size]
    units: list[float]  # each page's UserUnit, in 1/72 inch


def count_pdf_pages(path: Path) -> int:
    import pypdfium2

    with _lock, pypdfium2.PdfDocument(path) as document:
        return len(document)


def render_pdf_page(path: Path, number: int, most_pixels: int) -> Image.Image:
    import pypdfium2

    with _lock, _document(path, number) as document, closing(document[number]) as sheet:
        unseen = _unseen(path, file_stamp(path))
        pictures = list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE], max_depth=64))
        scale = _scale(sheet, pictures, unseen, unseen.units[number] if number < len(unseen.units) else 1)
        check_size((side * scale for side in sheet.get_size()), most_pixels)
        for picture in pictures:
            if picture.get_px_size() in unseen.sixteen_bits:
                _keep_grey_levels(picture)
        # The renderer rounds sizes up, and one pixel too many would blur the whole scan.
        return sheet.render(scale=scale * (1 - 1e-6)).to_pil().copy()


@contextmanager
def _document(path: Path, number: int) -> Iterator[Any]:
    """Opening takes a step for each page, so the document stays open for the next, unless this is the last."""
    import pypdfium2

    key = path, file_stamp(path), os.getpid()  # a forked process must not share the place in the file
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


def _scale(sheet: Any, pictures: list[Any], unseen: _Unseen, unit: float) -> float:
    """Pixels to a unit of the page: the finest that enough of the page has. Strips and tiles add up; a logo doesn't."""
    area = math.prod(sheet.get_size())
    placed = sorted(
        ((*_placement(sheet, picture, unseen), picture) for picture in pictures), key=lambda p: -p[0]
    )
    covered = np.cumsum([visible for _, visible, _, _ in placed])
    scan = int(np.searchsorted(covered, area / 4, side="right"))
    scale = placed[scan][0] if scan < len(placed) else PDF_DPI / 72 * unit
    # A finer inset, a fragment on an empty sheet, or the text of mixed raster content, which is mostly gaps.
    enough = max(area / 50, min(area, covered[-1]) / 10) if placed else 0
    for finer, visible, masked, picture in placed[:scan]:
        enough -= visible * (5 if masked or picture.get_metadata().bits_per_pixel == 1 else 1)
        if enough < 0:
            return max(scale, min(finer, math.sqrt(MOST_PIXELS_FOR_DETAIL / area)))
    return scale


def _placement(sheet: Any, picture: Any, unseen: _Unseen) -> tuple[float, float, bool]:
    """A picture's pixels to a unit of the page, the area of the page that it covers, and if a finer mask cuts it."""
    import pypdfium2

    matrix, form = picture.get_matrix(), picture.container
    while form is not None:  # each form that holds it has a transform of its own
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    a, b, c, d, _, _ = matrix.get()
    corners = np.array([matrix.on_rect(0, 0, 1, 1), sheet.get_bbox()])
    overlap = (corners[:, 2:].min(0) - corners[:, :2].max(0)).clip(min=0)
    size = picture.get_px_size()
    length = pypdfium2.raw.FPDFImageObj_GetImageDataRaw(picture, None, 0) if unseen.masks else 0
    mask = unseen.masks.get((size, length), (0, 0))
    width, height = map(max, size, mask)
    if not a * d - b * c or width * height <= 4:  # a flat tint has no resolution
        return 0, 0, False
    across, down = width / math.hypot(a, b), height / math.hypot(c, d)
    # A difference of a hundredth comes from a rounded page size; a larger one from oblong pixels.
    scale = math.sqrt(across * down) if math.isclose(across, down, rel_tol=0.01) else max(across, down)
    return scale, min(abs(a * d - b * c), float(overlap.prod())), (width, height) != size


@functools.lru_cache(maxsize=16)
def _unseen(path: Path, stamp: tuple[int, ...]) -> _Unseen:
    import pikepdf

    unseen = _Unseen({}, set(), [])
    try:
        with pikepdf.open(path) as pdf:
            unseen.units.extend(float(page.obj.get("/UserUnit", 1)) for page in pdf.pages)
            for one in pdf.objects:
                if isinstance(one, pikepdf.Stream) and one.get("/Subtype") == "/Image":
                    size, mask = (int(one.Width), int(one.Height)), one.get("/SMask", one.get("/Mask"))
                    if isinstance(mask, pikepdf.Stream):
                        unseen.masks[size, len(one.read_raw_bytes())] = int(mask.Width), int(mask.Height)
                    elif one.get("/BitsPerComponent") == 16 and "/Decode" not in one:
                        unseen.sixteen_bits.add(size)
    except (pikepdf.PdfError, pikepdf.PasswordError, AttributeError, TypeError, ValueError) as error:
        warn(f"the file is damaged, so a picture's mask may not be read at its full resolution ({error})")
    return unseen


def _keep_grey_levels(picture: Any) -> None:
    """PDFium keeps the high byte of 16 bits, which is too little if only 10 to 14 of them are used."""
    import pypdfium2

    (width, height), content = picture.get_px_size(), picture.get_data(decode_simple=True)
    mode = {2 * width * height: "L", 6 * width * height: "RGB"}.get(len(content))
    if mode and (samples := np.frombuffer(content, ">u2").reshape(height, width, -1)).max() < DIM << 8:
        picture.set_bitmap(pypdfium2.PdfBitmap.from_pil(image_from_samples(samples, mode)))
