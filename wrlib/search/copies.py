"""Near-duplicate detection: whether two scans are one picture, saved at another size, quality or turn."""

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.scans import Page, read_scan

SIDE, BLOCKS = 192, 6  # a thumbnail is compared in BLOCKS × BLOCKS parts
LEAST_CORRELATION = 0.4  # on real scans, copies mostly exceed 0.9, and other pages reach 0.2
FAINT = 0.05  # a block with less than this share of a full block's detail is paper, and is not compared


def thumbnail(page: Page) -> np.ndarray:
    """float32 (SIDE, SIDE), band-pass filtered: words remain, while lighting and pixel noise go."""
    # Unlike OpenCV, Pillow still averages along one side when it has to enlarge the other.
    small = np.asarray(Image.fromarray(read_scan(page)).resize((SIDE, SIDE), reducing_gap=3), np.float32)
    return cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), 2)


def is_same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Two thumbnails must agree in every block, since different pages can share a border or a printed form."""
    return any(_least_correlation(first, np.rot90(second, turns)) > LEAST_CORRELATION for turns in range(4))


def _least_correlation(first: np.ndarray, second: np.ndarray) -> float:
    def block_sums(values: np.ndarray) -> np.ndarray:
        return values.reshape(BLOCKS, SIDE // BLOCKS, BLOCKS, -1).sum((1, 3))

    products, norms = block_sums(first * second), np.sqrt([block_sums(first**2), block_sums(second**2)])
    detailed = (norms > FAINT * norms.max((1, 2), keepdims=True)).any(0)
    correlations = (
        np.sign(products.sum()) * products / np.maximum(norms.prod(0), 1e-6)
    )  # a negative is a copy
    return float(correlations[detailed].min()) if detailed.any() else 0
