"""Writing that was cut from a scan, resized and turned upright, with the way back to the scan."""

from dataclasses import dataclass

import numpy as np

from wrlib.pages.writing import Rectangle, Writing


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


class PlacedWriting(Writing):
    """Its `pitch` is the usual line spacing for its script's size. The fields below are no part of the tuple."""

    placement: Placement
    strength: np.ndarray  # the `ink_strength` from which `ink` was binarised
    both_ways = False  # whether it is unsure which way up the writing is

    @property
    def compared_ink(self) -> np.ndarray:
        """Writing that may be upside down is embedded both ways up, and so matches its hand either way."""
        return np.vstack([self.ink, np.rot90(self.ink, 2)]) if self.both_ways else self.ink

    def with_note(self, note: str) -> "PlacedWriting":
        noted = PlacedWriting(*super().with_note(note))
        vars(noted).update(vars(self))
        return noted
