"""Tell the thumbnails and pyramid levels in a file from pages that merely are small, by what they show."""

import functools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

PREVIEW_SIDE = 192
LARGEST_SCALE = 0.9
LEAST_CORRELATION = 0.45  # of the fine detail: other leaves of one manuscript share only their layout
MOST_TONE_DIFFERENCE = 16  # grey levels


def smaller_versions(sizes: Sequence[tuple[int, int]], read: Callable[[int], np.ndarray | None]) -> set[int]:
    """The numbers of the pictures that show a larger one again.

    `read` gives a picture's grey pixels, or None. It is called, at most once each, only for pictures that
    have the proportions of another at a different size.
    """
    sides = np.array(sizes, float).reshape(-1, 2).clip(min=1)
    sketches = np.full((len(sides), 16 * 16), np.nan, np.float32)

    @functools.cache
    def preview(number: int) -> np.ndarray | None:
        grey = read(number)
        if grey is not None:
            grey = _square(grey, PREVIEW_SIDE)
            sketches[number] = _square(grey, 16).ravel()
        return grey

    found, previewed = set(), np.zeros(len(sides), bool)
    for size in np.unique(sides, axis=0):
        scales = size / sides
        alike = np.abs(scales[:, 0] - scales[:, 1]) <= (0.02 + 1.5 / size.min()) * scales.max(1)
        larger = np.flatnonzero(alike & (scales.max(1) <= LARGEST_SCALE))
        for number in larger[~previewed[larger]]:
            preview(int(number))
        previewed[larger] = True
        for number in np.flatnonzero((sides == size).all(1)).tolist() if larger.size else ():
            if (small := preview(number)) is not None:
                nearest = larger[np.abs(sketches[larger] - sketches[number]).sum(1).argsort()[:8]]
                if any(_show_the_same(small, preview(int(other)), int(size.min())) for other in nearest):
                    found.add(number)
    return found


def _square(grey: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def _show_the_same(small: np.ndarray, large: np.ndarray | None, small_side: int) -> bool:
    if large is None or abs(small.mean() - large.mean()) > MOST_TONE_DIFFERENCE:
        return False
    side = min(PREVIEW_SIDE, small_side // 2)  # halved, so that the way it was resampled matters little
    if side < 12:  # too small to be a page
        return True
    squares = (_square(grey, side).astype(np.float32) for grey in (small, large))
    # Less the mean of each row and column: leaves with the same ruling and edges have those in common.
    details = (square - cv2.GaussianBlur(square, (0, 0), 2) for square in squares)
    one, other = (d - d.mean(0) - d.mean(1, keepdims=True) + d.mean() for d in details)
    if max(one.std(), other.std()) < 0.5:  # neither has any detail
        return True
    return bool((one * other).mean() > LEAST_CORRELATION * one.std() * other.std())
