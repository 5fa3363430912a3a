"""Line segmentation by projection profiles, in each column, once its slope and bend are taken out.

Word segmentation: join the strokes in the body of each line, across all but the widest gaps.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, label
from scipy.signal import find_peaks

from wrlib.dense.writing import SCRIPT_SIZE, Rectangle

STRIP, MOST_STEP = 96, 10  # pixels: lines count as level within a strip, and may rise so far to the next
GUTTER = 0.15  # of the usual ink at a place across the page: less is the space between columns
MAIN_COLUMN = 0.4  # of the widest: a narrower column is a margin
LEAST_PEAK = 0.25  # of the usual line's ink: less is a gloss, or a row of ascenders


class Line(NamedTuple):
    left: int
    middles: np.ndarray  # (width,): the y of the line's middle, for each x from `left` on

    @property
    def box(self) -> Rectangle:
        top = max(0, int(self.middles.min()) - SCRIPT_SIZE)
        return self.left, top, len(self.middles), int(self.middles.max()) + SCRIPT_SIZE - top


def find_lines(ink: np.ndarray) -> list[Line]:
    """bool (H, W) -> the lines of the main text: columns from left to right, each from the top down."""
    across = gaussian_filter1d(ink.sum(0, float), SCRIPT_SIZE / 2)
    runs, count = label(across > GUTTER * np.average(across, weights=across))
    columns = [np.flatnonzero(runs == number + 1) for number in range(count)]
    main = [column for column in columns if len(column) >= MAIN_COLUMN * max(map(len, columns))]
    return [
        Line(int(column[0]), middles)
        for column in main
        for middles in _line_middles(ink[:, column[0] : column[-1] + 1])
    ]


def _line_middles(ink: np.ndarray) -> list[np.ndarray]:
    strips = np.array_split(ink, max(1, ink.shape[1] // STRIP), axis=1)
    room = MOST_STEP * len(strips)
    profiles = [gaussian_filter1d(np.pad(strip.sum(1, float), room), SCRIPT_SIZE / 4) for strip in strips]
    total, drops = profiles[0], [0]
    for profile in profiles[1:]:
        tried = range(drops[-1] - MOST_STEP, drops[-1] + MOST_STEP + 1)
        drops.append(max(tried, key=lambda drop: total @ np.roll(profile, -drop)))
        total = total + np.roll(profile, -drops[-1])
    peaks, found = find_peaks(total, distance=1.5 * SCRIPT_SIZE, prominence=0)
    prominences = found["prominences"]
    lines = peaks[prominences > LEAST_PEAK * np.average(prominences, weights=prominences)]
    bend = np.interp(
        np.arange(ink.shape[1]), (np.arange(len(drops)) + 0.5) * ink.shape[1] / len(drops), drops
    )
    return [peak - room + bend for peak in lines]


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
