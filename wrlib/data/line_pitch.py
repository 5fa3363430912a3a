"""Measure the distance between lines of writing, from the rhythm of curved strokes down the page."""

from typing import NamedTuple

import cv2
import numpy as np

LINE_PITCH = 48  # pixels: the size of script that the retrievers know
SAMPLES = 8  # to a line, in the coarse maps below
SMALLEST_PITCH = 7  # pixels of the stroke map


class Pitch(NamedTuple):
    pixels: float
    regularity: float  # correlation of each line with the next: about 0 for a single line or no writing


def resize(image: np.ndarray, scale: float) -> np.ndarray:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def curved_strokes(grey: np.ndarray) -> np.ndarray:
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8)
    across, down = (np.abs(cv2.Sobel(smooth, -1, *order, scale=1 / 8)) for order in ((1, 0), (0, 1)))
    return (np.minimum(across, down) - 0.25 * np.maximum(across, down)).clip(0)
