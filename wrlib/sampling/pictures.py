"""The input of the networks of Studer et al.: colour pictures, either resized as a whole or randomly cropped."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from wrlib.io.parallel import parallel_map
from wrlib.pages.scans import Page, read_scan

MEMORY_BYTES = 2 << 30
TEST_CROPS = 10  # a test picture's output is the mean over this many crops


class Pictures:
    """Serve pages or grey images (N, H, W) as RGB squares of `side` pixels. They are cropped, or resized if `whole`.

    Files are decoded when they are first needed, and kept in memory up to `MEMORY_BYTES`.
    """

    def __init__(self, sources: Sequence[Page] | np.ndarray, side: int, whole: bool = False) -> None:
        self.sources, self.side, self.whole = sources, side, whole
        self._kept: dict[int, np.ndarray] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> np.ndarray:
        """Return one picture as uint8 (H, W, 3), resized to `side` if `whole` is set."""
        if index in self._kept:
            return self._kept[index]
        source = self.sources[index]
        picture = read_scan(source, colour=True) if isinstance(source, Page) else np.dstack([source] * 3)
        if self.whole:
            smooth = cv2.INTER_AREA if max(picture.shape) > self.side else cv2.INTER_LINEAR
            picture = cv2.resize(picture, (self.side, self.side), interpolation=smooth)
        if self._kept_bytes + picture.nbytes <= MEMORY_BYTES:
            self._kept[index] = picture
            self._kept_bytes += picture.nbytes
        return picture

    def random_views(self, indices: Sequence[int] | np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return one random crop of each picture, as uint8 (N, side, side, 3)."""
        return torch.from_numpy(np.stack([random_crop(p, self.side, rng) for p in self._read(indices)]))

    def test_views(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """Return the test crops, as uint8 (N, crops, side, side, 3). They are fixed, so that scores repeat."""
        views = []
        for picture in self._read(indices):
            rng = np.random.default_rng(picture.shape)
            views.append(
                [random_crop(picture, self.side, rng) for _ in range(1 if self.whole else TEST_CROPS)]
            )
        return torch.from_numpy(np.array(views))

    def statistics(self) -> tuple[Tensor, Tensor]:
        """Estimate each channel's mean and standard deviation from 256 crops, on a scale of 0 to 255."""
        rng = np.random.default_rng(0)
        parts = np.array_split(rng.integers(len(self), size=256), 16)
        deviation, mean = torch.std_mean(
            torch.cat([self.random_views(p, rng) for p in parts]).float(), (0, 1, 2)
        )
        return mean, deviation.clamp(min=1)

    def _read(self, indices: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        if isinstance(self.sources, np.ndarray) or all(index in self._kept for index in indices):
            return [self[index] for index in indices]
        return list(parallel_map(self.__getitem__, indices, most_workers=None))


def padded(picture: np.ndarray, side: int) -> np.ndarray:
    """Mirror-pad a picture (H, W, C) to at least `side` pixels each way."""
    missing = [(0, max(0, side - length)) for length in picture.shape[:2]]
    return np.pad(picture, [*missing, (0, 0)], "symmetric") if np.any(missing) else picture


def random_crop(picture: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    picture = padded(picture, side)
    top, left = (rng.integers(length - side + 1) for length in picture.shape[:2])
    return picture[top : top + side, left : left + side]
