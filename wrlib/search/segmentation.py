"""Find the lines and the words in a page's ink, once it is upright and scaled to `SCRIPT_SIZE`.

Retrieval needs neither. Lines serve to locate a change of hand, and words are shown as evidence.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, label
from scipy.signal import find_peaks

from wrlib.dense.writing import SCRIPT_SIZE, Rectangle

# For finding lines:
STRIP = 96  # pixels; lines are taken to be level within a vertical strip of this width
MOST_STEP = 10  # pixels by which lines may rise or fall from one strip to the next
GUTTER = 0.15  # columns are parted where the ink falls below this fraction of its typical density
MAIN_COLUMN = 0.4  # a column narrower than this fraction of the widest is taken for a marginal note
LEAST_PEAK = (
    0.25  # a peak with less than this fraction of a typical line's ink is a gloss or a row of ascenders
)

# For finding words:
GAPS = 15, 11, 9, 7, 5, 3  # pixels; the widths of gap to try bridging within a word
LONG_SHARE = 0.25  # the fraction of the writing that may end up in runs too long to be words
WIDTHS = 2.5, 14  # of the shortest and the longest word worth showing, in units of `SCRIPT_SIZE`
REACH = 1.4  # of ascenders and descenders from the middle of their line, in units of `SCRIPT_SIZE`
MARGIN = 4  # pixels added before and after a word


class Line(NamedTuple):
    """A line of text, which may slope or bend."""

    left: int
    middles: np.ndarray  # (width,): the y of the line's middle, for each x from `left` on

    @property
    def box(self) -> Rectangle:
        top = max(0, int(self.middles.min()) - SCRIPT_SIZE)
        return self.left, top, len(self.middles), int(self.middles.max()) + SCRIPT_SIZE - top


def find_lines(ink: np.ndarray) -> list[Line]:
    """Return the lines of the main text in a boolean image: columns from left to right, each from the top down."""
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
    """Return the middle of each line in one column, as a y for every x.

    The projection profiles of vertical strips are shifted until they match, which removes slope and bend.
    The peaks of their sum are the lines.
    """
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


def find_words(ink: np.ndarray) -> list[Rectangle]:
    """Return a box for each word in a boolean image, those with the clearest gaps around them first.

    Strokes along each line are joined into runs by bridging small gaps. Hands space their words differently,
    so each page gets the widest gap that makes few overlong runs. A run may still hold several words.
    Single letters and very long runs are left out, unless the page has nothing else.
    """
    middles = _ridges(ink)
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


def _ridges(ink: np.ndarray) -> np.ndarray:
    """Return a uint8 image that is 1 along the middle of each line: the ridges of the ink, blurred sideways."""
    small = cv2.resize(
        ink.astype(np.float32), (max(1, ink.shape[1] // 4), len(ink)), interpolation=cv2.INTER_AREA
    )
    smeared = cv2.GaussianBlur(small, (0, 0), sigmaX=0.7 * SCRIPT_SIZE, sigmaY=0.4 * SCRIPT_SIZE)
    highest = cv2.dilate(smeared, np.ones((2 * SCRIPT_SIZE + 1, 1), np.uint8))
    ridges = (smeared == highest) & (smeared > 0.35 * np.sum(smeared**2) / max(smeared.sum(), 1e-6))
    return cv2.resize(ridges.view(np.uint8), ink.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _clearance(run: list[int], under: np.ndarray) -> int:
    """Return the narrower of the gaps before and after a run, in pixels, up to `SCRIPT_SIZE`."""
    left, top, width, height = run
    row = np.pad(under[top + height // 2], SCRIPT_SIZE)
    sides = row[left : left + SCRIPT_SIZE][::-1] | row[left + width + SCRIPT_SIZE :][:SCRIPT_SIZE]
    return int(sides.argmax()) if sides.any() else SCRIPT_SIZE


def _with_extenders(run: list[int], shape: tuple[int, ...]) -> Rectangle:
    """Enlarge the box of a run to include its ascenders and descenders."""
    left, top, width, height = run
    reach = round(REACH * SCRIPT_SIZE)
    x, y = max(0, left - MARGIN), max(0, top - reach)
    return x, y, min(left + width + MARGIN, shape[1]) - x, min(top + height + reach, shape[0]) - y
