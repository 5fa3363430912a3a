"""Measure the distance between lines of writing, by the autocorrelation of the page's projection profiles.

Which parts of a page hold writing, once its lines are 48 pixels apart.

Test-time augmentation: further passes over a small piece of writing, shifted, rescaled, thinned or thickened.

A few words fill too few cells for a steady descriptor, and where the grid of cells happens to fall matters.

The impostor distribution of held-out writers: how often another hand comes as close as a given match.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.dense.network import STRIDE
from wrlib.pages.scans import resize

LINE_PITCH = 48  # pixels: the size of script that the retrievers know
STRIP = 80  # pixels of the stroke map: narrow enough that a sloping line stays a line
MAP_PIXELS = 1_200_000
SMALLEST_PITCH = 6  # pixels of the stroke map
LEAST_LINES = 3.4
LEAST_RHYTHM = 1.5  # the least peak of the autocorrelation, times the root of the number of pieces of line


def edges(grey: np.ndarray, across: bool) -> np.ndarray:
    """uint8: the absolute Sobel gradient, horizontal (`across`, as at an upright stroke) or vertical."""
    slope = cv2.Sobel(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_16S, int(across), int(not across))
    return cv2.convertScaleAbs(slope, alpha=0.25)


def line_pitch(grey: np.ndarray, within: np.ndarray | None = None) -> float | None:
    """The line spacing in pixels, or None if the lines are too few or uneven. `within` is a mask of any size."""
    scale = min(1.0, (MAP_PIXELS / grey.size) ** 0.5)
    strokes = edges(resize(grey, scale), across=True)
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
    # Lines are like each other, and unlike the gaps half-way between them. Twice the pitch fails the second test.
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


CELL = 6  # pixels
LINE = LINE_PITCH // CELL
LEAST_STRENGTH = 0.3  # of the strokes of the page's typical writing
LEAST_RIPPLE = 0.5  # of its ripple


def text_area(grey: np.ndarray, has_lines: bool) -> np.ndarray:
    """A coarse mask of the text: where slanting edges are dense, and periodic at the line spacing."""
    size = [-(-side // CELL) for side in grey.shape[::-1]]
    across, down = edges(grey, across=True), edges(grey, across=False)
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
    # Narrower than a few words, it is an ornament, an edge or a row of marks.
    blocks = cv2.morphologyEx(text, cv2.MORPH_OPEN, np.ones((LINE + 1, 3 * LINE + 1), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(blocks if blocks.any() else text)
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(count) > 0)
    return _widened((areas > 0.1 * areas.max())[labels], 0.5)


def _blur(image: np.ndarray, across: float, down: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), across * LINE, sigmaY=down * LINE)


def _typical(values: np.ndarray, weights: np.ndarray) -> float:
    return float((values * weights).sum() / (weights.sum() + 1e-12))


def _widened(mask: np.ndarray, lines: float) -> np.ndarray:
    side = 2 * round(lines * LINE) + 1
    return cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8))


PIXEL_BUDGET = 250_000  # passes are added only while they cost no more than one over a middling crop
# The shift down and to the right, the scale, and the threshold after blurring, if any.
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


def affordable_passes(pixels: int, most: int) -> int:
    """How many passes, from 1 to `most`, an image of so many pixels gets within the budget."""
    return max(1, min(most, 1 + len(CHANGES), PIXEL_BUDGET // pixels))


def changed(ink: Tensor, number: int) -> Tensor:
    """Ink (N, 1, H, W) as pass `number` sees it, padded to whole cells. Pass 0 changes nothing."""
    down, right, scale, threshold = CHANGES[number - 1] if number else (0, 0, 1.0, None)
    ink = F.pad(ink, (right, 0, down, 0))
    if threshold:
        ink = F.avg_pool2d(F.pad(ink, (1, 1, 1, 1)), 3, 1)
    if scale != 1:
        ink = F.interpolate(ink, scale_factor=scale, mode="bilinear")
    ink = (ink > (threshold or 0.5)).float()
    return F.pad(ink, (0, -ink.shape[3] % STRIDE, 0, -ink.shape[2] % STRIDE))


CHANCES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002])
TAIL = 6  # the last so many chances give the slope with which the table is continued


@dataclass(frozen=True)
class Strangers:
    """Similarities between held-out writers, for pairs of pages with several amounts of writing."""

    ink: np.ndarray  # (sizes,), rising: the ink pixels of a page
    similarities: np.ndarray  # (sizes, CHANCES): the similarity that this share of strangers reaches

    def chance(self, similarity: float, ink_pixels: float) -> float:
        """The share of impostors that reach this similarity. Beyond the table it is extrapolated exponentially."""
        size = np.log(max(ink_pixels, 1))
        levels = np.array([np.interp(size, np.log(self.ink), column) for column in self.similarities.T])
        logs = np.log(CHANCES)
        slope = (logs[-1] - logs[-TAIL]) / max(levels[-1] - levels[-TAIL], 1e-6)
        return float(np.exp(np.interp(similarity, levels, logs) + slope * max(similarity - levels[-1], 0)))

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.as_tensor(value) for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Strangers":
        return cls(tensors["ink"].cpu().numpy(), tensors["similarities"].cpu().numpy())


def tabulate_strangers(samples: Sequence[tuple[float, np.ndarray]]) -> Strangers:
    """Each sample is the typical ink of some queries, and their similarities to pages by other writers."""
    ordered = sorted(samples, key=lambda sample: sample[0])
    levels = [np.quantile(similarities, 1 - CHANCES) for _, similarities in ordered]
    return Strangers(np.array([ink for ink, _ in ordered], float), np.array(levels))
