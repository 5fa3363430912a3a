"""Which parts of a page hold writing, once its lines are 48 pixels apart."""

import cv2
import numpy as np

from wrlib.pages.line_pitch import LINE_PITCH, edges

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
