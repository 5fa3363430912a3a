"""Which pixels of a page are ink: one threshold for the page, whichever its polarity."""

import cv2
import numpy as np

from wrlib.data.scans import Page, read_scan

# Darker and lighter pixels that differ by less than this are the grain of an empty sheet.
MIN_CONTRAST = 0.06  # as a share of the lighter tone
MIN_GREY_LEVELS = 6


def find_ink(grey: np.ndarray) -> np.ndarray:
    """uint8 (H, W) -> bool (H, W), by Otsu's threshold. Exact on a binary page; all False on a blank one."""
    _, dark = cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    count = cv2.countNonZero(dark)
    if count in (0, dark.size):
        return np.zeros(grey.shape, bool)
    dark_tone = cv2.mean(grey, dark)[0]
    light_tone = (cv2.sumElems(grey)[0] - dark_tone * count) / (dark.size - count)
    if light_tone - dark_tone < max(MIN_GREY_LEVELS, MIN_CONTRAST * light_tone):
        return np.zeros(grey.shape, bool)
    # Heavy script can cover half of a crop, so a bare majority of dark pixels does not make a negative.
    if count > 0.6 * dark.size and _is_strokes(1 - dark):
        return dark == 0
    return dark.view(bool)


def read_ink(page: Page) -> np.ndarray:
    ink = find_ink(read_scan(page))
    if not ink.any():
        raise ValueError(f"{page}: the page is blank: no ink stands out from the paper")
    return ink


def _is_strokes(mask: np.ndarray) -> bool:
    """Tells light writing on black from a light sheet on a black table: little of it survives erosion."""
    side = max(9, min(mask.shape) // 100)
    return cv2.countNonZero(cv2.erode(mask, np.ones((side, side), np.uint8))) < 0.25 * cv2.countNonZero(mask)
