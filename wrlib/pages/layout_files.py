"""The lines of text that an ALTO or PAGE file beside a scan marks."""

import re
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from wrlib.pages.scans import Page, count_frames

MASK_SIDE = 1000
MAX_BYTES = 50_000_000


def find_layout_file(scan: Path) -> Path | None:
    """Beside the scan, or in the subfolder that Transkribus exports to."""
    names = [scan.stem + suffix for suffix in (".xml", ".XML", ".alto.xml", ".page.xml")]
    places = (scan.parent / folder / name for folder in ("", "alto", "page") for name in names)
    return next((path for path in places if path.is_file()), None)


def with_layout_file(scan: Path) -> list[Path]:
    """The files on which a page's writing depends."""
    return [path for path in (scan, find_layout_file(scan)) if path]


def marked_text(page: Page, shape: tuple[int, int]) -> tuple[np.ndarray | None, str]:
    """The main text that the page's layout file marks on its upright scan of `shape` (height, width).

    Returns a square uint8 mask that stretches over the scan, or None, and a note that says why a layout
    file was set aside, or "".
    """
    layout = find_layout_file(page.path)
    try:
        return (read_regions(layout) if layout and count_frames(page.path) == 1 else None), ""
    except ValueError as error:
        return None, f"{error}, so the writing was found without it"


def read_regions(path: Path) -> np.ndarray | None:
    """A square mask that stretches over the page, whatever its units or the scan's present resolution.

    Blocks stand in where there are no lines. None for other XML, and for a page with nothing marked.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than {MAX_BYTES // 10**6} MB")
    try:
        page = ElementTree.parse(path).find(".//{*}Page")
        if page is None:
            return None
        marked = (page.findall(f".//{{*}}{tag}") for tag in ("TextLine", "TextBlock", "TextRegion"))
        outlines = next(filter(None, ([o for o in map(_outline, kind) if len(o) > 2] for kind in marked)), [])
        if not outlines:
            return None
        size = [float(page.get(a) or page.attrib[b]) for a, b in _SIZE]
        factors = [MASK_SIDE / side for side in size]
    except (ElementTree.ParseError, ValueError, LookupError, ZeroDivisionError) as error:
        raise ValueError(f"{path.name} cannot be read as ALTO or PAGE ({error})") from None
    mask = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [(outline * factors).clip(-1, MASK_SIDE).round().astype(np.int32)], 1)
    # Outlines often clip ascenders and descenders.
    return cv2.dilate(mask, np.ones((9, 9), np.uint8))


_SIZE = ("WIDTH", "imageWidth"), ("HEIGHT", "imageHeight")


def _outline(element: ElementTree.Element) -> np.ndarray:
    shapes = [*element.findall("{*}Shape/{*}Polygon"), *element.findall("{*}Coords")]
    points = next((shape.get("POINTS") or shape.get("points") for shape in shapes), None)
    if points:
        return np.array(re.findall(r"-?[\d.]+", points), float).reshape(-1, 2)
    if "HPOS" not in element.attrib:
        return np.empty((0, 2))
    x, y, width, height = (float(element.attrib[name]) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]])
