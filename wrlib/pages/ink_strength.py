"""Local binarisation: how dark each pixel is beside the strokes around it, so that a pale hand is kept too."""

import cv2
import numpy as np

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
