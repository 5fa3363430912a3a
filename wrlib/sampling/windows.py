"""Random windows of writing, cut and distorted in batches on the device that trains."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

PLACES = 1024  # inked pixels of a page that are kept as centres of windows


class InkWindows:
    """Holds the binary ink (H, W) of all its pages on the device, at a byte a pixel."""

    def __init__(self, inks: Sequence[np.ndarray], device: torch.device | str = "cpu") -> None:
        rng = np.random.default_rng(0)
        self._shapes = np.array([ink.shape for ink in inks])
        self._starts = self._shapes.prod(1).cumsum() - self._shapes.prod(1)
        self._places = np.array(
            [np.divmod(rng.choice(np.flatnonzero(ink), PLACES), ink.shape[1]) for ink in inks]
        )
        self._ink = torch.from_numpy(np.concatenate([ink.ravel() for ink in inks])).to(device)

    def __len__(self) -> int:
        return len(self._shapes)

    def cut(
        self,
        pages: np.ndarray,
        size: tuple[int, int],
        rng: np.random.Generator,
        jitter: float = 0.0,
        warps: np.ndarray | None = None,
    ) -> Tensor:
        """A window (N, 1, height, width) of each page, 1 on ink.

        A `jitter` of 1 varies the scale by 15%, the angle by 2° and the width of the strokes, as scanning and
        thresholding do. `warps` (N, 2, 2) map a window's (y, x) to the page's.
        """
        count, device = len(pages), self._ink.device
        scale, angle = (
            np.exp(0.15 * jitter * rng.uniform(-1, 1, count)),
            math.radians(2) * jitter * rng.uniform(-1, 1, count),
        )
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        maps = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
        maps = maps if warps is None else maps @ warps
        shapes = self._shapes[pages]
        reach = np.minimum(np.abs(maps) @ (np.array(size) / 2), shapes / 2)
        centres = self._places[pages, :, rng.integers(PLACES, size=count)].clip(reach, shapes - reach).round()
        thresholds = 0.5 + 0.2 * jitter * rng.uniform(-1, 1, count)
        blurs = jitter * rng.uniform(0, 1, count)

        def on_device(values: np.ndarray, kind: torch.dtype = torch.float32) -> Tensor:
            return torch.as_tensor(values, dtype=kind, device=device)[..., None, None]

        rows, columns = (torch.arange(side, device=device) - side // 2 for side in size)
        matrix = on_device(maps)
        points = matrix[:, :, 0] * rows[:, None] + matrix[:, :, 1] * columns + on_device(centres)
        windows = self._bilinear(
            points, on_device(shapes, torch.int32), on_device(self._starts[pages], torch.long)
        )
        if jitter:
            windows = windows.lerp(F.avg_pool2d(windows, 3, 1, 1), on_device(blurs))
        return (windows > on_device(thresholds)).float()[:, None]

    def _bilinear(self, points: Tensor, shapes: Tensor, starts: Tensor) -> Tensor:
        """Points (N, 2, H, W) -> the ink at each (N, H, W); none beyond the page."""
        inside = ((points >= 0) & (points < shapes - 1)).all(1)
        corner = points.floor()
        down, right = (points - corner).unbind(1)
        y, x = (corner.int() * inside[:, None]).unbind(1)
        width = shapes[:, 1]
        first = starts + (y * width + x)
        upper, lower = (
            self._ink[row].float().lerp(self._ink[row + 1].float(), right) for row in (first, first + width)
        )
        return upper.lerp(lower, down) * inside
