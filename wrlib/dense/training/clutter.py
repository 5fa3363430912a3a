"""Draw synthetic pictures and stamps for the finder to ignore, since the training scans have too few.

Each function paints on a float32 grey window, given the tone of its paper, and returns the mask of what it covers.
"""

import cv2
import numpy as np

ANGLES = np.linspace(0, 2 * np.pi, 120)  # of the points on an outline


def draw_shapes(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a few large shapes on stems, outlined and perhaps coloured."""
    covered, centre = np.zeros(grey.shape, np.uint8), rng.uniform(0, len(grey), 2)
    pen = paper * rng.uniform(0.1, 0.7)
    for _ in range(rng.integers(1, 12)):
        outline = centre + rng.normal(0, 40, 2) + _outline(rng) @ rng.normal(0, rng.uniform(6, 22), (2, 2))
        _paint(grey, covered, outline, paper * rng.choice([1, *rng.uniform(0.2, 0.9, 2)]), pen)
        cv2.polylines(
            grey, [np.array([outline[0], centre], np.int32)], False, (pen,), int(rng.integers(1, 3))
        )
    return _mottled(grey, covered, rng)


def draw_pattern(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw one small shape many times, like leaves, berries or stars, and erase any writing between them."""
    covered, centre = np.zeros(grey.shape, np.uint8), rng.uniform(0, len(grey), 2)
    radius, spread = rng.uniform(2.5, 14), rng.uniform(15, 60, 2)
    shape = radius * _outline(rng) * (1, rng.uniform(0.3, 1))
    count = int(np.clip(spread.prod() / radius**2 * rng.uniform(0.3, 1), 3, 60))
    places = centre + rng.uniform(-1, 1, (count, 2)) * spread
    ground = cv2.fillConvexPoly(np.zeros_like(covered), cv2.convexHull(places.astype(np.int32)), (1,)) > 0
    grey[ground] = paper
    fill = paper * rng.choice([1, *rng.uniform(0.2, 0.9, 2)])
    pen, turning = paper * rng.uniform(0.1, 0.7), rng.uniform(0, 2)
    for place, angle in zip(places, rng.normal(0, turning, len(places)), strict=True):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        _paint(grey, covered, place + shape @ turn * rng.uniform(0.8, 1.2), fill, min(pen, fill))
    return _mottled(grey, covered, rng) | ground


def draw_stamp(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw two rings around an emblem, with capitals between them."""
    radius, stamp = int(rng.integers(16, 60)), np.zeros(grey.shape, np.uint8)
    x, y = rng.integers(len(grey), size=2).tolist()
    for ring in (radius, int(0.65 * radius)):
        cv2.circle(stamp, (x, y), ring, (255,), int(rng.integers(1, 3)), cv2.LINE_AA)
    for angle in ANGLES[::6]:
        place = (
            int(x + radius * (0.82 * np.cos(angle) - 0.08)),
            int(y + radius * (0.82 * np.sin(angle) + 0.08)),
        )
        cv2.putText(stamp, chr(rng.integers(65, 91)), place, cv2.FONT_HERSHEY_SIMPLEX, radius / 110, (255,))
    emblem = [((x, y) + _outline(rng) @ rng.normal(0, radius / 5, (2, 2))).astype(np.int32) for _ in range(4)]
    cv2.polylines(stamp, emblem, True, (255,), 1, cv2.LINE_AA)
    covered = cv2.circle(np.zeros_like(stamp), (x, y), radius + 2, (1,), cv2.FILLED)
    grey[covered > 0] = paper
    grey *= 1 - stamp * np.float32(rng.uniform(0.3, 0.9) / 255)
    return _mottled(grey, covered, rng)


def _outline(rng: np.random.Generator) -> np.ndarray:
    """Return the points (120, 2) of a unit circle with random lobes and teeth."""
    lobes = rng.uniform(0, 0.6) * np.cos(rng.integers(2, 9) * ANGLES)
    teeth = rng.uniform(0, 0.25) * np.cos(rng.integers(2, 20) * ANGLES + rng.uniform(0, 6))
    return np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) * (1 + lobes + teeth)[:, None]


def _paint(grey: np.ndarray, covered: np.ndarray, outline: np.ndarray, fill: float, pen: float) -> None:
    points = [outline.round().astype(np.int32)]
    cv2.polylines(cv2.fillPoly(grey, points, (fill,)), points, True, (pen,))
    cv2.fillPoly(covered, points, (1,))


def _mottled(grey: np.ndarray, covered: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Soften what was drawn and make it as uneven as paint. Return the mask of the pixels that changed."""
    mask = cv2.dilate(covered, np.ones((3, 3), np.uint8)) > 0
    mottle = cv2.resize(rng.standard_normal((48, 48), np.float32), grey.shape, interpolation=cv2.INTER_CUBIC)
    grey[mask] = (cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, 0.9)) + rng.uniform(0, 14) * mottle)[mask]
    return mask
