"""Local binarisation: how dark each pixel is beside the strokes around it, so that a pale hand is kept too.

How writing was cut from a scan, resized and turned upright: the way back to the scan.

A scan's writing as binary ink at one size, and the way to find it by its line spacing, without a network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from wrlib.dense.line_pitch import LINE_PITCH, line_pitch, text_area
from wrlib.pages.ink import BLANK, BlankPage, ink_threshold, is_negative
from wrlib.pages.layout_files import find_layout_file, marked_text
from wrlib.pages.scans import Page, read_scan, resize

SCRIPT_SIZE = 18  # pixels: the height of the body of a line, once a page is resized for the retriever
STROKE = 128  # the strength of a typical stroke
THRESHOLD = 64  # the strength at which a typical stroke is cut
HAIRLINE = 80  # a paler stroke is cut as if it had this strength
PAPER_CELL, STROKE_CELL = 4, 16  # pixels: the tones of paper and of strokes are estimated on these grids
PALEST = 0.4  # of the page's typical stroke: anything paler is not amplified further
LEAST_DARKNESS = 20  # of 255


def ink_strength(grey: np.ndarray, area: np.ndarray) -> np.ndarray:
    """uint8 (H, W): 0 on paper and outside `area`, and about `STROKE` in the middle of a stroke.

    `grey` has dark writing of about `SCRIPT_SIZE`. `area` is a uint8 mask of any size, 1 on writing.
    """
    size = grey.shape[::-1]
    inside = cv2.resize(area * np.uint8(255), size, interpolation=cv2.INTER_NEAREST)
    darkness = 255 - cv2.divide(cv2.add(grey, 8), cv2.add(_paper(grey), 8), scale=255)
    sample = darkness[::3, ::3][inside[::3, ::3] > 0]
    grain = float(np.quantile(sample, 0.3)) if sample.size else 0
    darkness = cv2.bitwise_and(cv2.subtract(darkness, grain), inside)  # type: ignore[call-overload]
    strokes = cv2.resize(_stroke_darkness(darkness), size, interpolation=cv2.INTER_LINEAR)
    return cv2.divide(darkness, strokes, scale=STROKE)


def binarise(strength: np.ndarray) -> np.ndarray:
    """Ink strength -> bool. Each stroke is cut at half of its own peak, so that hairlines survive."""
    peaks = cv2.dilate(strength, np.ones((5, 5), np.uint8)).clip(HAIRLINE, STROKE)
    return strength > peaks // 2


def local_contrast(grey: np.ndarray) -> np.ndarray:
    """float32 (H, W): each pixel's difference from its surroundings, compressed so that pale strokes count."""
    difference = cv2.subtract(grey, cv2.blur(grey, (31, 31)), dtype=cv2.CV_32F)
    return difference / cv2.sqrt(16 * np.abs(difference) + 160)


def _paper(grey: np.ndarray) -> np.ndarray:
    """The page without its strokes, by grey-level closing. Stains, shadows and borders are wider, and stay."""
    small = cv2.resize(
        grey, [-(-side // PAPER_CELL) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA
    )
    closed = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    return cv2.resize(closed, grey.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _stroke_darkness(darkness: np.ndarray) -> np.ndarray:
    """A coarse map of the darkness of nearby strokes: a Lehmer mean, in which pale pixels hardly count."""
    values = darkness[::2, ::2].astype(np.float32)
    cells = [-(-side // STROKE_CELL) for side in darkness.shape[::-1]]
    squares = values * values
    weights, weighted = (
        cv2.GaussianBlur(cv2.resize(power, cells, interpolation=cv2.INTER_AREA), (0, 0), 1.5)
        for power in (squares, squares * values)
    )
    least = max(LEAST_DARKNESS, PALEST * weighted.sum() / (weights.sum() + 1e-6))
    return (weighted / (weights + 1e-6)).clip(least, 255).round().astype(np.uint8)


Rectangle = tuple[int, int, int, int]  # left, top, width and height, in pixels of the upright scan


@dataclass(frozen=True)
class Placement:
    box: Rectangle  # the part of the scan that was cut out
    shape: tuple[int, int]  # its height and width once resized and upright
    turns: int  # quarters by which the writing lay turned anticlockwise in the scan
    negative: bool  # whether it was lighter than its ground
    script_size: float  # in pixels of the scan

    def to_scan(self, points: np.ndarray) -> np.ndarray:
        """Points (..., 2) as x and y in the writing's `ink` -> the same points in the scan."""
        x, y = np.moveaxis(np.asarray(points) / self.shape[::-1], -1, 0)
        for _ in range(self.turns):
            x, y = y, 1 - x
        left, top, width, height = self.box
        return np.stack([left + width * x, top + height * y], -1)

    def box_in_scan(self, box: Rectangle) -> Rectangle:
        """The same for a rectangle."""
        left, top, width, height = box
        corners = np.sort(self.to_scan(np.array([[left, top], [left + width, top + height]])), 0)
        (left, top), (right, bottom) = corners.round().astype(int).tolist()
        return left, top, max(1, right - left), max(1, bottom - top)


SIZE_TOLERANCE = 1.14  # training varies the size by more than this, and resampling would only blur
MOST_PIXELS = 30_000_000  # after resizing: some 130 lines of 100 words
UNMEASURED_SIDE = 2000  # a large scan without lines to measure is taken for a page of about 40 lines
LEAST_INK = 100  # pixels


class Writing(NamedTuple):
    ink: np.ndarray  # bool (H, W)
    grey: np.ndarray  # the same part of the scan, at the same size
    pitch: float | None  # pixels between lines in the scan, if that could be measured
    note: str = ""  # what the user should know, such as why a layout file was not used

    @property
    def compared_ink(self) -> np.ndarray:
        """What a retriever embeds."""
        return self.ink

    def with_note(self, note: str) -> "Writing":
        return self._replace(note="; ".join(filter(None, [self.note, note])))


class PlacedWriting(Writing):
    """The fields below are no part of the tuple. From the finder, `pitch` is the usual one for the script's size."""

    placement: Placement
    strength: np.ndarray  # from the finder alone: the `ink_strength` from which `ink` was binarised
    both_ways = False  # whether it is unsure which way up the writing is

    @property
    def compared_ink(self) -> np.ndarray:
        """Writing that may be upside down is embedded both ways up, and so matches its hand either way."""
        return np.vstack([self.ink, np.rot90(self.ink, 2)]) if self.both_ways else self.ink

    def with_note(self, note: str) -> "PlacedWriting":
        noted = PlacedWriting(*super().with_note(note))
        vars(noted).update(vars(self))
        return noted


Find = Callable[[np.ndarray, np.ndarray | None, Rectangle | None], Writing]  # like `find_writing`


def find_writing(
    grey: np.ndarray, regions: np.ndarray | None = None, rectangle: Rectangle | None = None
) -> PlacedWriting:
    """Resize a grey scan to a line spacing of 48 pixels, find its text areas, and binarise them by Otsu's method.

    `regions`, a mask of any size, replaces the text areas. A `rectangle` is taken whole, at its page's spacing.
    """
    if rectangle:
        part = cut_rectangle(grey, rectangle)
        pitch = line_pitch(grey, regions) or line_pitch(part)
    else:
        part, pitch = grey, line_pitch(grey, regions)
    scale = LINE_PITCH / pitch if pitch else min(1, UNMEASURED_SIDE / max(grey.shape))
    scale = min(scale, (MOST_PIXELS / part.size) ** 0.5)
    sized = part if 1 / SIZE_TOLERANCE < scale < SIZE_TOLERANCE else resize(part, scale)
    negative = is_negative(sized)
    even = _on_even_paper(255 - sized if negative else sized)
    if rectangle:
        area = np.ones((1, 1), np.uint8)
    else:
        area = text_area(even, has_lines=pitch is not None) if regions is None else regions
    area = cv2.resize(area, even.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)
    ink = area & (even <= ink_threshold(even[area]))
    if np.count_nonzero(ink) < LEAST_INK:
        raise BlankPage(BLANK)
    left, top, width, height = cv2.boundingRect(area.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    writing = PlacedWriting(ink[box], sized[box], pitch)
    x, y = rectangle[:2] if rectangle else (0, 0)
    back = len(part) / len(sized)
    in_scan = x + round(left * back), y + round(top * back), round(width * back), round(height * back)
    writing.placement = Placement(in_scan, (height, width), 0, negative, SCRIPT_SIZE * back)
    return writing


def read_writing(page: Page, rectangle: Rectangle | None = None, find: Find = find_writing) -> Writing:
    """Read a page and `find` its writing, within the main text of its ALTO or PAGE file if that is sound."""
    grey = read_scan(page)
    regions, note = marked_text(page, (len(grey), grey.shape[1]))
    try:
        writing = find(grey, regions, rectangle)
    except ValueError as error:
        within = regions is not None and not rectangle
        where = f" within the regions of {find_layout_file(page.path)}" if within else ""
        raise type(error)(f"{page}: {error}{where}") from None
    return writing.with_note(note) if note else writing


def cut_rectangle(grey: np.ndarray, rectangle: Rectangle) -> np.ndarray:
    """That part of a scan, as far as it lies on it."""
    left, top, width, height = rectangle
    part = grey[top : top + height, left : left + width]
    if min(rectangle) < 0 or not part.size:
        raise ValueError(
            f"the rectangle {','.join(map(str, rectangle))} (left, top, width, height) holds nothing "
            f"of the page's {grey.shape[1]} × {grey.shape[0]} pixels"
        )
    return part


def _on_even_paper(grey: np.ndarray) -> np.ndarray:
    """Divide by the paper's own tone. Whatever is dark and wider than a stroke goes: stains, shadows, borders."""
    paper = cv2.morphologyEx(cv2.GaussianBlur(grey, (3, 3), 0), cv2.MORPH_CLOSE, np.ones((31, 31), np.uint8))
    return cv2.divide(cv2.add(grey, 8), cv2.add(paper, 8), scale=255)
