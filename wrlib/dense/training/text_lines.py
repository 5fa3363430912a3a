"""Ground truth for the finder: the text lines of a scan's ALTO file, and the size of the script in each."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

from wrlib.dense.writing import SCRIPT_SIZE
from wrlib.pages.layout_files import find_layout_file
from wrlib.pages.scans import Page, read_scan, resize

BODY = 0.15, 0.85  # the body of a line is the band that holds this middle part of its upright strokes
SAME_SIZE = 1.4  # a line within this factor of its page's median size is given that size
MAP_STEP = 4  # pixels
MARKED_RECIPE = "marked", 1, SCRIPT_SIZE  # raise the number when a page would be marked otherwise


class MarkedPage(NamedTuple):
    grey: np.ndarray  # uint8 (H, W), resized so that its main script has `SCRIPT_SIZE`
    sizes: np.ndarray  # uint8 (H / 4, W / 4): the size of the script in and around each line, and 0 elsewhere


def read_text_lines(page: Page, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The outline (points, 2) of every text line, as x and y in a scan of this `shape`."""
    path = find_layout_file(page.path)
    sheet = ElementTree.parse(path).find(".//{*}Page") if path else None
    polygons = sheet.findall(".//{*}TextLine/{*}Shape/{*}Polygon") if sheet is not None else []
    if sheet is None or not polygons:
        raise ValueError(f"{page}: needs an ALTO file of the same name, with a polygon for each text line")
    scale = np.divide(
        shape[1::-1], [float(sheet.get("WIDTH", shape[1])), float(sheet.get("HEIGHT", shape[0]))]
    )
    outlines = (np.array(re.findall(r"-?[\d.]+", p.attrib["POINTS"]), float).reshape(-1, 2) for p in polygons)
    return [outline * scale for outline in outlines if len(outline) > 2]


def line_size(grey: np.ndarray, outline: np.ndarray) -> float:
    """The height of a line's body in pixels, about its x-height. NaN for a line too short to measure.

    Upright strokes are counted, so ruling is not. The line is cut into strips, so it may slope.
    """
    left, top, width, height = cv2.boundingRect(outline.clip(0, grey.shape[::-1]).astype(np.int32))
    part = grey[top : top + height, left : left + width]
    if width < 3 * height or min(part.shape) < 4:
        return np.nan
    inside = cv2.fillPoly(np.zeros(part.shape, np.uint8), [(outline - (left, top)).astype(np.int32)], 1)
    strokes = (cv2.Sobel(cv2.GaussianBlur(part, (3, 3), 0), cv2.CV_32F, 1, 0) * inside) ** 2
    strips = max(
        1, int(width**2 / (3 * inside.sum() + 1))
    )  # each about three times as wide as the line is high
    profiles = np.array([strip.sum(1).cumsum() for strip in np.array_split(strokes, strips, axis=1)])
    written = profiles[profiles[:, -1] >= 0.3 * profiles[:, -1].max()]
    bands = [np.interp(np.multiply(BODY, p[-1]), p, np.arange(len(p))) for p in written]
    return float(np.median(np.diff(bands))) or np.nan


def read_marked_page(page: Page) -> MarkedPage:
    grey = read_scan(page)
    outlines = read_text_lines(page, grey.shape)
    sizes = np.array([line_size(grey, outline) for outline in outlines])
    if np.isnan(sizes).all():
        raise ValueError(f"{page}: none of its text lines is long enough to measure")
    main = np.nanmedian(sizes)
    sizes = np.where(np.abs(np.log(sizes / main)) > np.log(SAME_SIZE), sizes, main) * SCRIPT_SIZE / main
    grey = resize(grey, SCRIPT_SIZE / main)
    drawn = np.zeros([-(-side // MAP_STEP) for side in grey.shape], np.uint8)
    for line in np.argsort(sizes):
        points = [(outlines[line] * SCRIPT_SIZE / main / MAP_STEP).round().astype(np.int32)]
        size = int(np.clip(round(sizes[line]), 1, 255))
        # Outlines often clip ascenders and descenders, so each is widened.
        cv2.polylines(cv2.fillPoly(drawn, points, size), points, True, size, max(1, size // MAP_STEP))
    return MarkedPage(grey, drawn)
