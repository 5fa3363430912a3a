"""The outlines of the main text in an ALTO or PAGE file, in the file's own units."""

import functools
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from wrlib.pages.decoding.formats import file_stamp

MAX_BYTES = 50_000_000
# How the types of other zones and lines start: SegmOnto's, PAGE's region types, and ALTO's margins.
NOT_MAIN_TEXT = re.compile(
    "(top|bottom|left|right|inner|outer)?margin|numbering|pagenum|foliation|running(title|head)|header$|footer"
    "|footnote|endnote|quiremark|catchword|signaturemark|dropcapital|caption|stamp|seal|graphic|decoration"
    "|illustration|digiti[sz]ationartefact|music|interlinear|gloss(zone|line)?$"
)
_SIZE = ("WIDTH", "imageWidth"), ("HEIGHT", "imageHeight")


class Layout(NamedTuple):
    outlines: list[np.ndarray]  # each (N, 2), as x and y: the lines, or the blocks if there are no lines
    size: tuple[float, float] | None  # the page's width and height, which ALTO need not state
    unit: str  # "pixel", "mm10" or "inch1200"
    has_other_text: bool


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
    main: dict[str, list[np.ndarray]] = {"TextLine": [], "TextBlock": [], "TextRegion": []}
    has_other_text, waiting = False, [(child, True) for child in page]
    while waiting:
        element, is_main = waiting.pop()
        tag = element.tag.rpartition("}")[2]
        is_main = is_main and not any(map(NOT_MAIN_TEXT.match, _types(tag, element, labels)))
        if tag in main and len(outline := _outline(element)) > 2:
            main[tag] += [outline] * is_main
            has_other_text |= not is_main
        if tag != "TextLine":
            waiting += [(child, is_main) for child in element]
    width, height = (float(page.get(alto) or page.get(other) or 0) for alto, other in _SIZE)
    size = (width, height) if 0 < width < np.inf and 0 < height < np.inf else None
    return Layout(next(filter(None, main.values()), []), size, unit, has_other_text)


def _types(tag: str, element: Element, labels: dict[str, str]) -> list[str]:
    """Each type that the element is given, in lower case and with letters only."""
    types = [tag, element.get("type", ""), element.get("TYPE", "")]
    types += [labels.get(reference, "") for reference in element.get("TAGREFS", "").split()]
    types += re.findall(
        r"structure\s*\{[^}]*?type:([^;}]*)", element.get("custom", "")
    )  # Transkribus, eScriptorium
    return [re.sub("[^a-z]", "", name.lower()) for name in types]


def _outline(element: Element) -> np.ndarray:
    shapes = [*element.findall("{*}Shape/{*}Polygon"), *element.findall("{*}Coords")]
    if points := next((shape.get("POINTS") or shape.get("points") for shape in shapes), None):
        numbers: list = re.findall(r"[^\s,;()]+", points)
    elif corners := element.findall("{*}Coords/{*}Point"):  # PAGE until 2010
        numbers = [(corner.attrib["x"], corner.attrib["y"]) for corner in corners]
    elif all(name in element.attrib for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT")):
        x, y, width, height = (float(element.attrib[name]) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
        numbers = [x, y, x + width, y, x + width, y + height, x, y + height]
    else:
        numbers = []
    outline = np.array(numbers, float)
    if outline.size % 2 or not np.isfinite(outline).all():
        raise ValueError("an outline is not made of pairs of numbers")
    return outline.reshape(-1, 2)
