"""How writing was cut from a scan, resized and turned upright: the way back to the scan."""

from dataclasses import dataclass

import numpy as np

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
