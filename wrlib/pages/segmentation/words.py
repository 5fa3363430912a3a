"""Word segmentation: join the strokes in the body of each line, across all but the widest gaps."""

import cv2
import numpy as np

from wrlib.pages.ink_strength import SCRIPT_SIZE
from wrlib.pages.placement import Rectangle

# Hands space their words differently, so a page gets the widest gap that leaves little in very long runs.
GAPS, LONG_SHARE = (15, 11, 9, 7, 5, 3), 0.25  # pixels
REACH = 1.4  # of the script's size: how far ascenders and descenders go from the middle of their line
WIDTHS = 2.5, 14  # of the script's size: a word worth showing
MARGIN = 4  # pixels


def find_words(ink: np.ndarray) -> list[Rectangle]:
    """bool (H, W) -> a box for each word, or run of words without a clear gap, the best set apart first.

    Single letters and very long runs are left out, unless the page has nothing else.
    """
    middles = line_middles(ink)
    bodies = cv2.dilate(middles, np.ones((SCRIPT_SIZE + 3, 1), np.uint8))
    # A stroke anywhere in the body of the line fills the gap at that place.
    under = cv2.dilate(ink * bodies, np.ones((SCRIPT_SIZE + 3, 1), np.uint8))
    threads = cv2.dilate(middles, np.ones((5, 1), np.uint8))
    for gap in GAPS:
        runs = cv2.morphologyEx(under, cv2.MORPH_CLOSE, np.ones((1, gap), np.uint8)) * threads
        found = cv2.connectedComponentsWithStats(runs)[2][1:, :4].tolist()
        widths = np.array([run[2] for run in found]) / SCRIPT_SIZE
        if widths[widths > WIDTHS[1]].sum() <= LONG_SHARE * widths.sum():
            break
    shown = [run for run, width in zip(found, widths, strict=True) if WIDTHS[0] <= width <= WIDTHS[1]]
    chosen = shown or sorted(found, key=lambda run: -run[2])[:8]
    chosen.sort(key=lambda run: -_clearance(run, under))
    return [_with_extenders(run, ink.shape) for run in chosen] or [(0, 0, ink.shape[1], len(ink))]


def line_middles(ink: np.ndarray) -> np.ndarray:
    """uint8 (H, W): 1 along the ridge of each line, once the ink is smeared along it."""
    small = cv2.resize(
        ink.astype(np.float32), (max(1, ink.shape[1] // 4), len(ink)), interpolation=cv2.INTER_AREA
    )
    smeared = cv2.GaussianBlur(small, (0, 0), sigmaX=0.7 * SCRIPT_SIZE, sigmaY=0.4 * SCRIPT_SIZE)
    highest = cv2.dilate(smeared, np.ones((2 * SCRIPT_SIZE + 1, 1), np.uint8))
    ridges = (smeared == highest) & (smeared > 0.35 * np.sum(smeared**2) / max(smeared.sum(), 1e-6))
    return cv2.resize(ridges.view(np.uint8), ink.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _clearance(run: list[int], under: np.ndarray) -> int:
    """The narrower of the gaps before and after a run, up to the script's size."""
    left, top, width, height = run
    row = np.pad(under[top + height // 2], SCRIPT_SIZE)
    sides = row[left : left + SCRIPT_SIZE][::-1] | row[left + width + SCRIPT_SIZE :][:SCRIPT_SIZE]
    return int(sides.argmax()) if sides.any() else SCRIPT_SIZE


def _with_extenders(run: list[int], shape: tuple[int, ...]) -> Rectangle:
    left, top, width, height = run
    reach = round(REACH * SCRIPT_SIZE)
    x, y = max(0, left - MARGIN), max(0, top - reach)
    return x, y, min(left + width + MARGIN, shape[1]) - x, min(top + height + reach, shape[0]) - y
