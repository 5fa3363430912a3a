"""Line segmentation by projection profiles, in each column, once its slope and bend are taken out."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, label
from scipy.signal import find_peaks

from wrlib.pages.ink_strength import SCRIPT_SIZE
from wrlib.pages.placement import Rectangle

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
