"""The outlines of the main text in an ALTO or PAGE file, in the file's own units.

Fit the main text that an ALTO or PAGE file marks to its scan, or say why the file does not fit.
"""

import functools
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.formats import file_stamp
from wrlib.pages.pixels import Geometry
from wrlib.pages.scans import Page, count_frames, read_scan, stored_geometry

MAX_BYTES = 50_000_000
# How the types of other zones and lines start: SegmOnto's, PAGE's region types, and ALTO's margins.
NOT_MAIN_TEXT = re.compile(
    "(top|bottom|left|right|inner|outer)?margin|numbering|pagenum|foliation|running(title|head)|header$|footer"
    "|footnote|endnote|quiremark|catchword|signaturemark|dropcapital|caption|stamp|seal|graphic|decoration"
    "|illustration|digiti[sz]ationartefact|music|interlinear|gloss(zone|line)?$"
)
_SIZE = ("WIDTH", "imageWidth"), ("HEIGHT", "imageHeight")


class TextLine(NamedTuple):
    """Points are arrays (N, 2) of x and y. They are empty where the file gives none."""

    outline: np.ndarray
    baseline: np.ndarray
    is_main: bool  # False for marginalia, page numbers and the like
    has_polygon: bool  # False if the outline is only ALTO's bounding box


class Block(NamedTuple):
    """An ALTO `TextBlock` or a PAGE `TextRegion`. A line outside any of them gets a block without an outline."""

    outline: np.ndarray
    lines: list[TextLine]
    is_main: bool


class Layout(NamedTuple):
    """One page of a layout file, in the file's own units."""

    blocks: list[Block]
    size: tuple[float, float] | None  # the page's width and height, which ALTO need not state
    unit: str  # "pixel", "mm10" or "inch1200"

    @property
    def lines(self) -> list[TextLine]:
        return [line for block in self.blocks for line in block.lines]

    @property
    def outlines(self) -> list[np.ndarray]:
        """The outlines of the main text's lines or, if there are none, of its blocks."""
        lines = [line.outline for line in self.lines if line.is_main and len(line.outline)]
        return lines or [block.outline for block in self.blocks if block.is_main and len(block.outline)]

    @property
    def has_other_text(self) -> bool:
        return any(len(part.outline) and not part.is_main for part in (*self.blocks, *self.lines))


def read_text_lines(page: Page, shape: tuple[int, ...]) -> list[TextLine]:
    """Return every line that the page's layout file outlines with a polygon, marginalia included.

    The lines are in the file's order, and in pixels of a scan of `shape` (height, width). The file is trusted
    to fit the scan, as ground truth does. Raise a `ValueError` if there is no such line.
    """
    path = find_layout_file(page.path)
    for layout in read_layouts(path)[page.frame : page.frame + 1] if path else ():
        scale = np.divide(shape[1::-1], layout.size or shape[1::-1])
        if lines := [line for line in layout.lines if line.has_polygon]:
            return [
                line._replace(outline=line.outline * scale, baseline=line.baseline * scale) for line in lines
            ]
    raise ValueError(
        f"{page}: needs an ALTO or PAGE file of the same name, with a polygon for each text line"
    )


def read_layouts(path: Path) -> list[Layout]:
    """One for each page that the file describes; none for other XML."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than {MAX_BYTES // 10**6} MB")
    try:
        return _read(path, file_stamp(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ValueError(f"{path.name} cannot be read as ALTO or PAGE ({error})") from None


@functools.lru_cache(maxsize=4)  # a book's file is asked for once for each of its pages
def _read(path: Path, stamp: tuple[int, ...]) -> list[Layout]:
    root = ElementTree.parse(path).getroot()
    labels = {tag.get("ID", ""): tag.get("LABEL", "") for tag in root.iterfind(".//{*}Tags/*")}
    unit = (root.findtext(".//{*}MeasurementUnit") or "").strip().lower() or "pixel"
    return [_layout(page, labels, unit) for page in root.iterfind(".//{*}Page")]


def _layout(page: Element, labels: dict[str, str], unit: str) -> Layout:
    blocks: list[Block] = []
    waiting: list[tuple[Element, bool, Block | None]] = [(child, True, None) for child in reversed(page)]
    while waiting:
        element, is_main, block = waiting.pop()
        tag = element.tag.rpartition("}")[2]
        is_main = is_main and not any(map(NOT_MAIN_TEXT.match, _types(tag, element, labels)))
        if tag in ("TextBlock", "TextRegion"):
            blocks.append(block := Block(_outline(element), [], is_main))
        if tag == "TextLine":
            if block is None:
                blocks.append(block := Block(_points(""), [], is_main))
            has_polygon = len(_polygon(element)) > 2
            block.lines.append(TextLine(_outline(element), _baseline(element), is_main, has_polygon))
        else:
            waiting += [(child, is_main, block) for child in reversed(element)]
    width, height = (float(page.get(alto) or page.get(other) or 0) for alto, other in _SIZE)
    size = (width, height) if 0 < width < np.inf and 0 < height < np.inf else None
    return Layout(blocks, size, unit)


def _types(tag: str, element: Element, labels: dict[str, str]) -> list[str]:
    """Each type that the element is given, in lower case and with letters only."""
    types = [tag, element.get("type", ""), element.get("TYPE", "")]
    types += [labels.get(reference, "") for reference in element.get("TAGREFS", "").split()]
    types += re.findall(
        r"structure\s*\{[^}]*?type:([^;}]*)", element.get("custom", "")
    )  # Transkribus, eScriptorium
    return [re.sub("[^a-z]", "", name.lower()) for name in types]


def _outline(element: Element) -> np.ndarray:
    """Return the element's polygon, or else its bounding box. Fewer than three points are no outline."""
    outline = _polygon(element)
    if not len(outline) and all(name in element.attrib for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT")):
        (x, y), (width, height) = _points("{HPOS} {VPOS} {WIDTH} {HEIGHT}".format_map(element.attrib))
        return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])
    return outline if len(outline) > 2 else _points("")


def _polygon(element: Element) -> np.ndarray:
    for shape in (*element.findall("{*}Shape/{*}Polygon"), *element.findall("{*}Coords")):
        corners = (
            f"{point.attrib['x']},{point.attrib['y']}" for point in shape.findall("{*}Point")
        )  # PAGE 2010
        return _points(shape.get("POINTS") or shape.get("points") or " ".join(corners))
    return _points("")


def _baseline(line: Element) -> np.ndarray:
    baseline = line.find("{*}Baseline")
    points = line.get("BASELINE", "") if baseline is None else baseline.get("points", "")
    if len(points.split()) == 1 and "," not in points:  # before version 4.2, ALTO gives only a height
        left, width = float(line.get("HPOS", 0)), float(line.get("WIDTH", 0))
        points = f"{left},{points} {left + width},{points}"
    try:
        return _points(points)
    except ValueError:  # the line can be used without its baseline
        return _points("")


def _points(text: str) -> np.ndarray:
    numbers = np.array(re.findall(r"[^\s,;()]+", text), float)
    if numbers.size % 2 or not np.isfinite(numbers).all():
        raise ValueError("an outline is not made of pairs of numbers")
    return numbers.reshape(-1, 2)


MASK_SIDE = 1000
PROPORTION_TOLERANCE = 0.02
OVERHANG = 0.05  # of the page's side, by which an outline may leave it
CLEARLY_MORE = 1.15  # times as many edges under one mask as under another
UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}


def find_layout_file(scan: Path) -> Path | None:
    """Beside the scan, or in the subfolder that Transkribus exports to."""
    # An update asks this for every scan of a library, and pathlib would take most of its time.
    folder, stem = os.path.join(os.path.dirname(scan), ""), scan.stem
    names = [stem + suffix for suffix in (".xml", ".XML", ".alto.xml", ".page.xml")]
    beside = [Path(folder, name) for name in names if os.access(folder + name, os.F_OK)]
    subfolders = [name for name in ("alto", "page") if os.access(folder + name, os.F_OK)]
    below = (Path(folder, subfolder, name) for subfolder in subfolders for name in names)
    return next((path for path in (*beside, *below) if path.is_file()), None)


def with_layout_file(scan: Path) -> list[Path]:
    """The files on which a page's writing depends."""
    return [path for path in (scan, find_layout_file(scan)) if path]


def marked_text(page: Page, shape: Any) -> tuple[np.ndarray | None, str]:
    """The main text that the page's layout file marks on its upright scan of `shape` (height, width).

    Returns a square uint8 mask that stretches over the scan, or None, and a note that says why a layout
    file was set aside, or "". Other XML, and a layout with nothing marked, give neither.
    """
    path, shape = find_layout_file(page.path), getattr(shape, "shape", shape)
    try:
        if path is None or not (layouts := read_layouts(path)):
            return None, ""
        if len(layouts) != (frames := count_frames(page.path)):
            raise ValueError(f"{path.name} describes {len(layouts)} page(s), but the scan has {frames}")
        layout = layouts[page.frame]
        if layout.has_other_text and not layout.outlines:
            raise ValueError(f"{path.name} marks no main text")
        return (_widened(_fitted(layout, page, shape, path.name)) if layout.outlines else None), ""
    except (ValueError, OSError) as error:
        return None, f"{error}, so the writing was found without it"


def _fitted(layout: Layout, page: Page, shape: tuple[int, int], name: str) -> np.ndarray:
    """Some programs describe a scan as it is shown, and others as it is stored, before its EXIF orientation."""
    shown = Geometry((shape[1], shape[0]))
    stored = stored_geometry(page)
    if stored and stored.dpi:
        shown = shown._replace(dpi=(max(stored.dpi), max(stored.dpi)))
    views = [shown]
    if stored and (stored.orientation != 1 or stored.stretch != (1, 1)):
        views.append(stored)
    masks, errors = [], []
    for view in views:
        try:
            mask = _mask(layout, _page_size(layout, view, name), name)
            masks.append(np.array(view.upright(Image.fromarray(mask))))
        except ValueError as error:
            errors.append(error)
    if not masks:
        raise errors[0]
    if len(masks) == 1 or (masks[0] & masks[1]).sum() >= 0.9 * (masks[0] | masks[1]).sum():
        return masks[0]
    return _on_the_writing(masks, read_scan(page), name)


def _page_size(layout: Layout, view: Geometry, name: str) -> tuple[float, float]:
    """The scan's width and height in the layout's units."""
    width, height = view.size
    if layout.size:
        # Only pixels can be oblong: lengths describe the sheet.
        across, down = (1, 1) if layout.unit == "pixel" else view.stretch
        proportion = width * across / (height * down)
        if not math.isclose(layout.size[0] / layout.size[1], proportion, rel_tol=PROPORTION_TOLERANCE):
            raise ValueError(
                f"{name} describes a page of {layout.size[0]:g} × {layout.size[1]:g}, which has other proportions "
                f"than the scan's {width} × {height} pixels"
            )
        return layout.size
    if layout.unit == "pixel":
        return width, height
    # Programs write 72 or 96 dpi where they do not know the resolution.
    if layout.unit not in UNITS_PER_INCH or not view.dpi or max(view.dpi) < 99:
        raise ValueError(
            f"{name} measures in {layout.unit}, but states no page size, and the scan no resolution"
        )
    return width / view.dpi[0] * UNITS_PER_INCH[layout.unit], height / view.dpi[1] * UNITS_PER_INCH[
        layout.unit
    ]


def _mask(layout: Layout, size: tuple[float, float], name: str) -> np.ndarray:
    mask = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
    for outline in layout.outlines:
        points = outline * [MASK_SIDE / side for side in size]
        if np.abs(points / MASK_SIDE - 0.5).max() > 0.5 + OVERHANG:
            raise ValueError(f"{name} has outlines beyond its page of {size[0]:g} × {size[1]:g}")
        cv2.fillPoly(mask, [points.clip(-1, MASK_SIDE).round().astype(np.int32)], 1)
    if not mask.any():
        raise ValueError(f"{name} marks nothing within its page")
    return mask


def _on_the_writing(masks: list[np.ndarray], grey: np.ndarray, name: str) -> np.ndarray:
    """The mask under which the scan has clearly more edges."""
    small = cv2.resize(grey, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
    edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # Where the masks overlap, there is nothing to tell them apart.
    own = [mask > other if (mask > other).any() else mask > 0 for mask, other in (masks, masks[::-1])]
    amounts = [float(edges[part].mean()) for part in own]
    if max(amounts) <= CLEARLY_MORE * min(amounts):
        raise ValueError(
            f"{name} could describe the scan either before or after the turn that its header asks for"
        )
    return masks[int(np.argmax(amounts))]


def _widened(mask: np.ndarray) -> np.ndarray:
    """Outlines often clip ascenders and descenders."""
    return cv2.dilate(mask, np.ones((9, 9), np.uint8))
