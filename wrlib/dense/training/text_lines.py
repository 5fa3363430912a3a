"""Ground truth from layout files: where the text lines of a scan are, and how large the script is in each."""

from collections.abc import Sequence

import cv2
import numpy as np

from wrlib.dense.training.page_store import PageStore
from wrlib.dense.writing import SCRIPT_SIZE
from wrlib.pages.layout_files import read_text_lines
from wrlib.pages.scans import Page, read_scan, resize

BODY = 0.15, 0.85  # the body of a line lies between these quantiles of the heights of its upright strokes
SAME_SIZE = 1.4  # a line whose size is within this factor of its page's median is given the median
MAP_STEP = 4  # pixels of the scan for each entry in the map of sizes
MARKED_RECIPE = "marked", 1, SCRIPT_SIZE  # a cache key: raise the number when `read_marked_page` changes


def marked_store(pages: Sequence[Page]) -> PageStore:
    """Store the two arrays of `read_marked_page` for each page."""
    return PageStore(pages, MARKED_RECIPE, read_marked_page)


def read_marked_page(page: Page) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey scan, resized so that its main script has `SCRIPT_SIZE`, and a map of its text lines.

    The map is uint8 (H / 4, W / 4). It holds the size of the script in and around each line, and 0 elsewhere.
    """
    grey = read_scan(page)
    outlines = [line.outline for line in read_text_lines(page, grey.shape)]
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
    return grey, drawn


def line_size(grey: np.ndarray, outline: np.ndarray) -> float:
    """Measure the height of a line's body, about its x-height, in pixels. Return NaN if the line is too short.

    Only upright strokes count, so ruling is ignored. The line is measured in short strips, so it may slope.
    """
    left, top, width, height = cv2.boundingRect(outline.clip(0, grey.shape[::-1]).astype(np.int32))
    part = grey[top : top + height, left : left + width]
    if width < 3 * height or min(part.shape) < 4:
        return np.nan
    inside = cv2.fillPoly(np.zeros(part.shape, np.uint8), [(outline - (left, top)).astype(np.int32)], 1)
    strokes = (cv2.Sobel(cv2.GaussianBlur(part, (3, 3), 0), cv2.CV_32F, 1, 0) * inside) ** 2
    # Each strip is about three times as wide as the line is high.
    strips = max(1, int(width**2 / (3 * inside.sum() + 1)))
    profiles = np.array([strip.sum(1).cumsum() for strip in np.array_split(strokes, strips, axis=1)])
    written = profiles[profiles[:, -1] >= 0.3 * profiles[:, -1].max()]
    bands = [np.interp(np.multiply(BODY, p[-1]), p, np.arange(len(p))) for p in written]
    return float(np.median(np.diff(bands))) or np.nan
