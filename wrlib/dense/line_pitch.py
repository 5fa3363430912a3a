"""Run the dense models of early releases, which stored runs and indexes of format 1 still hold.

They have no finder. A page is resized by its line pitch (the distance from one line to the next), its text areas are
found by their texture, and all of its ink is embedded. Such models can no longer be trained. The results of this
module must never change, or new queries would stop matching the embeddings in old indexes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.writing import (
    LEAST_INK,
    MOST_PIXELS,
    SCRIPT_SIZE,
    Placement,
    Rectangle,
    Writing,
    cut_rectangle,
    read_writing,
)
from wrlib.pages.ink import BLANK, BlankPage, ink_threshold, is_negative
from wrlib.pages.scans import Page, resize
from wrlib.retrieval.retriever import Retriever, Transform

LINE_PITCH = 48  # pixels from line to line, once a page is resized
SIZE_TOLERANCE = 1.14  # a page within this factor of that size is not resized, which would only blur it
UNMEASURED_SIDE = 2000  # pixels: a scan without measurable lines is shrunk to this, as if it had 40 lines

MAP_PIXELS = 1_200_000  # the pitch is measured on a map of edges that has at most this size
STRIP = 80  # the width of a vertical strip of the edge map, in which even a sloping line gives one peak
SMALLEST_PITCH = 6  # in pixels of the edge map
LEAST_LINES = 3.4  # a page needs this many lines for its pitch to be measured
LEAST_RHYTHM = 1.5  # the autocorrelation's peak must exceed this / sqrt(lines × strips)

CELL = 6  # pixels: text areas are found on a grid of this size
LINE = LINE_PITCH // CELL  # cells from line to line
LEAST_STRENGTH = 0.3  # text has at least this share of the edge density of the page's typical writing,
LEAST_RIPPLE = 0.5  # and at least this share of that writing's periodic variation from line to line

PIXEL_BUDGET = 250_000  # a small piece of writing gets as many augmented passes as fit into this many pixels
# Test-time augmentation: each pass after the first has a shift down and to the right, a scale, and perhaps a
# threshold after blurring.
CHANGES = [
    (4, 4, 1.0, 0.3),
    (0, 4, 1.0, 0.6),
    (4, 0, 0.88, None),
    (2, 2, 1.14, None),
    (6, 2, 0.88, 0.3),
    (2, 6, 1.14, 0.6),
    (6, 6, 1.0, None),
    (3, 1, 1.14, 0.3),
    (1, 5, 0.88, 0.6),
]


@dataclass
class LinePitchRetriever(DenseRetriever):
    """A `DenseRetriever` without a finder, for searching only. It does not adapt, and cannot be saved again."""

    finder: None = None  # type: ignore[assignment]

    preparation = "line-pitch"
    adapts = False

    def read(self, page: Page, rectangle: Rectangle | None = None) -> Writing:
        return read_by_line_pitch(page, rectangle)

    def embed(self, inks: Iterable[np.ndarray]) -> np.ndarray:
        return self.whiten(torch.cat([descriptors(self._page_sums(ink)) for ink in inks]))

    def adapt(self, pages: Sequence[Page], embeddings: np.ndarray) -> Transform:
        return Retriever.adapt(self, pages, embeddings)

    @cached_property
    def fingerprint(self) -> str:
        return self._hash(self._tensors())

    def _page_sums(self, ink: np.ndarray) -> Tensor:
        passes = min(self.passes, 1 + len(CHANGES), PIXEL_BUDGET // ink.size)
        if passes > 1:
            whole = torch.from_numpy(ink.copy()).to(self.compute.device)[None, None].float()
            sums = torch.stack([self.window_sums(_augmented(whole, n)) for n in range(passes)])
            parts = [sums.mean(0)]
        else:
            blocks = self._blocks(ink, self._float_network)
            parts = [
                pooled_sums(cells.flatten(1, 2), inked, self.second_order) for *_, cells, inked in blocks
            ]
        if not any(part.any() for part in parts):
            raise BlankPage("there is no ink to describe")
        return torch.stack(parts).sum(0)


def _augmented(ink: Tensor, number: int) -> Tensor:
    """Return `ink` (N, 1, H, W) as pass `number` sees it, padded to whole cells. Pass 0 only pads it."""
    down, right, scale, threshold = CHANGES[number - 1] if number else (0, 0, 1.0, None)
    ink = F.pad(ink, (right, 0, down, 0))
    if threshold:
        ink = F.avg_pool2d(F.pad(ink, (1, 1, 1, 1)), 3, 1)
    if scale != 1:
        ink = F.interpolate(ink, scale_factor=scale, mode="bilinear")
    ink = (ink > (threshold or 0.5)).float()
    return F.pad(ink, (0, -ink.shape[3] % STRIDE, 0, -ink.shape[2] % STRIDE))


def read_by_line_pitch(page: Page, rectangle: Rectangle | None = None) -> Writing:
    """Return the writing of a page, or of a rectangle on it, as a line-pitch model expects it."""
    return read_writing(page, rectangle, find_writing)


def find_writing(
    grey: np.ndarray, regions: np.ndarray | None = None, rectangle: Rectangle | None = None
) -> Writing:
    """Resize a grey scan to a line pitch of 48 pixels, find its text areas, and binarise them by Otsu's method.

    `regions`, a mask of any size, replaces the text areas. A `rectangle` is taken as all text, and is resized
    by the pitch of the whole page.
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
        area = _text_area(even, has_lines=pitch is not None) if regions is None else regions
    area = cv2.resize(area, even.shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)
    ink = area & (even <= ink_threshold(even[area]))
    if np.count_nonzero(ink) < LEAST_INK:
        raise BlankPage(BLANK)
    left, top, width, height = cv2.boundingRect(area.view(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    x, y = rectangle[:2] if rectangle else (0, 0)
    back = len(part) / len(sized)
    in_scan = x + round(left * back), y + round(top * back), round(width * back), round(height * back)
    placement = Placement(in_scan, (height, width), 0, negative, SCRIPT_SIZE * back)
    return Writing(ink[box], sized[box], placement, size_is_guessed=pitch is None)


def line_pitch(grey: np.ndarray, within: np.ndarray | None = None) -> float | None:
    """Measure the line pitch in pixels, by the autocorrelation of the projection profiles of vertical strips.

    Return None if the lines are too few or uneven. The mask `within`, of any size, limits the area that is measured.
    """
    scale = min(1.0, (MAP_PIXELS / grey.size) ** 0.5)
    strokes = _edges(resize(grey, scale), across=True)
    if within is not None:
        strokes *= cv2.resize(within, strokes.shape[::-1], interpolation=cv2.INTER_NEAREST)
    height, width = strokes.shape
    strips = cv2.resize(
        strokes.astype(np.float32), (max(1, width // STRIP), height), interpolation=cv2.INTER_AREA
    )
    profiles = np.sqrt(strips)  # so that one bold picture does not outweigh the text
    profiles -= profiles.mean(axis=0)
    power = (np.abs(np.fft.rfft(profiles, 2 * height, axis=0)) ** 2).sum(axis=1)
    autocorrelation = np.fft.irfft(power)[:height]
    lags = np.arange(SMALLEST_PITCH, int(height / LEAST_LINES))
    if len(lags) < 3 or autocorrelation[0] <= 0:
        return None
    # The true pitch has a high autocorrelation and a low one at half its lag. Twice the pitch is high at both.
    gap = np.interp(lags / 2, np.arange(height), autocorrelation)
    ripple = autocorrelation[lags] - gap
    pieces = height / lags * profiles.shape[1]
    is_sure = ripple > (autocorrelation[0] - gap) * np.clip(LEAST_RHYTHM / np.sqrt(pieces), 0.1, 0.3)
    is_peak = (
        (autocorrelation[lags] >= autocorrelation[lags - 1])
        & (autocorrelation[lags] > autocorrelation[lags + 1])
        & is_sure
    )
    if not is_peak.any():
        return None
    lag = lags[is_peak & (ripple >= 0.6 * ripple[is_peak].max())][0]
    before, peak, after = autocorrelation[lag - 1 : lag + 2]
    return float(lag + (before - after) / (2 * (before - 2 * peak + after))) / scale


def _text_area(grey: np.ndarray, has_lines: bool) -> np.ndarray:
    """Return a coarse mask of the text, which is where slanting edges are dense and repeat at the line pitch."""
    size = [-(-side // CELL) for side in grey.shape[::-1]]
    across, down = _edges(grey, across=True), _edges(grey, across=False)
    # Frames, rulers and colour charts have straight edges, and next to no slanting ones.
    slanting = cv2.addWeighted(cv2.min(across, down), 1, cv2.max(across, down), -0.25, 0)
    strokes, minims = (
        cv2.resize(e.astype(np.float32), size, interpolation=cv2.INTER_AREA) for e in (slanting, across)
    )
    strength = _blur(strokes, 0.7, 0.7)
    if not strength.any():
        return np.zeros(strokes.shape, np.uint8)
    if not has_lines:
        return _widened(strength > LEAST_STRENGTH * _typical(strength, strokes), 1)
    phase = (2 * np.pi / LINE * np.arange(len(strokes), dtype=np.float32))[:, None]
    wave = np.hypot(*(_blur(minims * turn(phase), 0.6, 0.8) for turn in (np.cos, np.sin)))
    wave = _blur(wave, 0.7, 0.7)
    ripple = wave / (_blur(minims, 0.7, 0.7) + 1e-3)
    weights = (wave * ripple) ** 2
    strong = strength > LEAST_STRENGTH * _typical(strength, weights)
    text = (strong & (ripple > LEAST_RIPPLE * _typical(ripple, weights))).astype(np.uint8)
    # Drop areas narrower than a few words: they are ornaments, page edges or columns of marks.
    blocks = cv2.morphologyEx(text, cv2.MORPH_OPEN, np.ones((LINE + 1, 3 * LINE + 1), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(blocks if blocks.any() else text)
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(count) > 0)
    return _widened((areas > 0.1 * areas.max())[labels], 0.5)


def _blur(image: np.ndarray, across: float, down: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), across * LINE, sigmaY=down * LINE)


def _typical(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted mean, or 0 if all weights are 0."""
    return float((values * weights).sum() / (weights.sum() + 1e-12))


def _widened(mask: np.ndarray, lines: float) -> np.ndarray:
    """Dilate a mask of cells by this many line pitches on every side."""
    side = 2 * round(lines * LINE) + 1
    return cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8))


def _edges(grey: np.ndarray, across: bool) -> np.ndarray:
    """Return the absolute Sobel gradient as uint8: the horizontal one if `across`, else the vertical one."""
    slope = cv2.Sobel(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_16S, int(across), int(not across))
    return cv2.convertScaleAbs(slope, alpha=0.25)


def _on_even_paper(grey: np.ndarray) -> np.ndarray:
    """Divide by the paper's tone, which removes stains, shadows and all else that is wider than a stroke."""
    paper = cv2.morphologyEx(cv2.GaussianBlur(grey, (3, 3), 0), cv2.MORPH_CLOSE, np.ones((31, 31), np.uint8))
    return cv2.divide(cv2.add(grey, 8), cv2.add(paper, 8), scale=255)
