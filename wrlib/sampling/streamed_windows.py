"""Random windows of writing from pages on disk, augmented as other scanners, pens and thresholds would change them."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from wrlib.pages.ink_strength import THRESHOLD, ink_strength
from wrlib.pages.scans import Page
from wrlib.pages.text_lines import MARKED_RECIPE, read_marked_page
from wrlib.sampling.page_store import PageStore

PLACES = 1024  # inked pixels of a page that are kept as centres of windows
LARGEST_SIDE = 2048  # pixels of a page that training keeps, which bounds the cache


def training_arrays(strength: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `StreamedWindows` needs of a page: its ink strength (H, W), and centres for windows (PLACES, 2)."""
    inked = np.argwhere(strength[::2, ::2] > THRESHOLD) * 2
    if not len(inked):
        raise ValueError("there is no ink to train on")
    first = np.maximum(
        inked.min(0), np.minimum(np.median(inked, 0) - LARGEST_SIDE // 2, inked.max(0) - LARGEST_SIDE)
    )
    top, left = first.astype(int)
    bottom, right = np.minimum(inked.max(0) + 2, (top + LARGEST_SIDE, left + LARGEST_SIDE))
    kept = strength[top:bottom, left:right]
    places = np.random.default_rng(0).choice(np.flatnonzero(kept > THRESHOLD), PLACES)
    return kept, np.stack(np.divmod(places, kept.shape[1]), 1).astype(np.int16)


def store_from_layouts(pages: Sequence[Page]) -> PageStore:
    """`training_arrays` of the text lines in each page's ALTO file, at the size measured in those lines."""

    def prepare(page: Page) -> tuple[np.ndarray, np.ndarray]:
        grey, sizes = read_marked_page(page)
        return training_arrays(ink_strength(grey, (sizes > 0).astype(np.uint8)))

    return PageStore(pages, (MARKED_RECIPE, LARGEST_SIDE), prepare, 2)


class StreamedWindows:
    """Like `InkWindows`, for a store of `training_arrays`."""

    def __init__(self, store: PageStore, device: torch.device | str = "cpu") -> None:
        self.store, self.device = store, device
        self._places = np.array([store.read(page, 1) for page in range(len(store))])

    def __len__(self) -> int:
        return len(self.store)

    def cut(
        self,
        pages: np.ndarray,
        size: tuple[int, int],
        rng: np.random.Generator,
        jitter: float = 0.0,
        warps: np.ndarray | None = None,
    ) -> Tensor:
        """A window (N, 1, height, width) of each page, 1 on ink. `warps` (N, 2, 2) map its (y, x) to the page's.

        A `jitter` of 1 varies the size by up to 28%, the angle by 3°, the resolution, the pen and the threshold.
        """
        warps = np.tile(np.eye(2), (len(pages), 1, 1)) if warps is None else warps
        windows = [
            _binarised(self._window(page, size, _distortion(rng, jitter) @ warp, rng), rng, jitter)
            for page, warp in zip(pages, warps, strict=True)
        ]
        return torch.from_numpy(np.stack(windows)).to(self.device)[:, None].float()

    def _window(
        self, page: int, size: tuple[int, int], warp: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        strength, half = self.store.read(page), np.array(size) // 2
        reach = np.minimum(np.abs(warp) @ half, np.array(strength.shape) // 2)
        centre = self._places[page, rng.integers(PLACES)].clip(reach, strength.shape - reach).round()
        to_page = np.column_stack([warp, centre - warp @ half])[::-1, [1, 0, 2]]  # OpenCV puts x first
        return cv2.warpAffine(strength, to_page, size[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _distortion(rng: np.random.Generator, jitter: float) -> np.ndarray:
    scale, angle = math.exp(0.25 * jitter * rng.uniform(-1, 1)), math.radians(3) * jitter * rng.uniform(-1, 1)
    return scale * np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def _binarised(window: np.ndarray, rng: np.random.Generator, jitter: float) -> np.ndarray:
    threshold = THRESHOLD * math.exp(0.25 * jitter * rng.uniform(-1, 1))
    values: np.ndarray = window.astype(np.float32)
    peak = cv2.norm(window, cv2.NORM_L2) ** 2 / (window.sum() + 1)
    if rng.random() < 0.07 * jitter:  # a broader pen
        values = cv2.dilate(values, np.ones(rng.choice([(2, 2), (1, 2), (2, 1), (2, 3)]), np.uint8))
    if rng.random() < 0.25 * jitter:  # a coarser scan, perhaps in black and white
        factor = rng.uniform(0.4, 0.9)
        coarse = cv2.resize(values, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        if factor > 0.6 and rng.random() < 0.3:
            coarse = (coarse > 0.8 * threshold) * np.float32(2 * THRESHOLD)
        values = cv2.resize(coarse, values.shape[::-1], interpolation=cv2.INTER_CUBIC).clip(min=0)
    if rng.random() < 0.25 * jitter:
        values = cv2.GaussianBlur(values, (0, 0), rng.uniform(0.4, 1.2))
    # Blurring makes strokes paler, which the binarisation of a real page would make up for.
    values *= peak * values.sum() / (np.square(values).sum() + 1)
    if rng.random() < 0.2 * jitter:
        values += rng.uniform(2, 10) * rng.standard_normal(values.shape, np.float32)
    return values > threshold
