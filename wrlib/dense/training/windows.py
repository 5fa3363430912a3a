"""Prepare pages for training the dense network, and cut random windows of writing from them.

A page is stored as its ink strength, and a window is binarised only after it has been distorted. That lets
the augmentation imitate other scanners, pens and thresholds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from wrlib.datasets.writer_sets import WriterData, load_writer_set, page_set
from wrlib.dense.finder import Finder
from wrlib.dense.training.page_store import PageStore
from wrlib.dense.training.text_lines import MARKED_RECIPE, read_marked_page
from wrlib.dense.writing import THRESHOLD, binarise, ink_strength
from wrlib.pages.collections import split_by_writer
from wrlib.pages.scans import Page

PLACES = 1024  # the number of inked pixels that are drawn from each page as centres for its windows
LARGEST_SIDE = 2048  # pixels: a larger page is cropped to this, so that it takes at most 4 MB in the cache


def training_and_held_out(data: str, labels: bool, validation_share: float) -> WriterData:
    """Split a data set or folder. Without `labels`, each page counts as a writer, and there are no test pages."""
    if not 0 < validation_share < 1:
        raise ValueError(
            "validation_share must lie between 0 and 1, since this notebook needs held-out pages"
        )
    if labels:
        return load_writer_set(data, validation_share, keep_unreadable=True)
    pages = [replace(page, writer=page.name) for page in page_set(data, keep_unreadable=True)]
    train, held_out = split_by_writer(pages, validation_share)
    if min(len(train), len(held_out)) < 2:
        raise ValueError(f"{data}: {len(pages)} pages are too few to train on some and hold out others")
    description = (
        f"{Path(data).name} without labels: {len(train)} training and {len(held_out)} held-out pages"
    )
    return WriterData(description, train, {"val_": held_out}, {})


class PreparedPages:
    """The writing of every page in `data`, found by `finder` or, with `layouts`, in the marked text lines.

    The attribute `data` keeps only the pages that could be prepared. Each other page is named in a warning.
    """

    def __init__(self, data: WriterData, finder: Finder, layouts: bool) -> None:
        def from_layout(page: Page) -> tuple[np.ndarray, np.ndarray]:
            grey, sizes = read_marked_page(page)
            return training_arrays(ink_strength(grey, (sizes > 0).astype(np.uint8)))

        def from_finder(page: Page) -> tuple[np.ndarray, np.ndarray]:
            strength = finder.read(page).strength
            assert strength is not None
            return training_arrays(strength)

        recipe, prepare = (MARKED_RECIPE, from_layout) if layouts else (finder.recipe, from_finder)
        self.store = PageStore(_every_page(data), (recipe, LARGEST_SIDE), prepare)
        self.data, self.device = _only(data, set(self.store.pages)), finder.compute.device

    def inks(self, pages: Sequence[Page]) -> Iterator[np.ndarray]:
        """Yield the binary ink of each of these pages."""
        store = self.store.select(pages)
        return (binarise(store.read(page)) for page in range(len(store)))

    def windows(self, pages: Sequence[Page]) -> "Windows":
        return Windows(self.store.select(pages), self.device)


def training_arrays(strength: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a page's ink strength cropped to its writing, and the y and x (PLACES, 2) of random inked pixels."""
    inked = np.argwhere(strength[::2, ::2] > THRESHOLD) * 2
    if not len(inked):
        raise ValueError("there is no ink to train on")
    # Centre the crop on the median ink, as far as it then stays within the writing.
    first = np.maximum(
        inked.min(0), np.minimum(np.median(inked, 0) - LARGEST_SIDE // 2, inked.max(0) - LARGEST_SIDE)
    )
    top, left = first.astype(int)
    bottom, right = np.minimum(inked.max(0) + 2, (top + LARGEST_SIDE, left + LARGEST_SIDE))
    kept = strength[top:bottom, left:right]
    places = np.random.default_rng(0).choice(np.flatnonzero(kept > THRESHOLD), PLACES)
    return kept, np.stack(np.divmod(places, kept.shape[1]), 1).astype(np.int16)


class Windows:
    """Cuts random windows from a store of `training_arrays`."""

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
        """Cut one window (N, 1, height, width), 1 on ink, from each of the pages with these numbers.

        A `jitter` of 1 varies the size by up to 28% and the angle by up to 3°, and also the resolution, the pen
        and the threshold. `warps` (N, 2, 2) are further linear maps from a window's (y, x) to the page's.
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
    """Return the matrix of a random scaling and rotation."""
    scale, angle = math.exp(0.25 * jitter * rng.uniform(-1, 1)), math.radians(3) * jitter * rng.uniform(-1, 1)
    return scale * np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])


def _binarised(window: np.ndarray, rng: np.random.Generator, jitter: float) -> np.ndarray:
    """Degrade a window of ink strength at random, and threshold it."""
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
    # Restore the strength that blurring took from the strokes, as `ink_strength` would on a real page.
    values *= peak * values.sum() / (np.square(values).sum() + 1)
    if rng.random() < 0.2 * jitter:
        values += rng.uniform(2, 10) * rng.standard_normal(values.shape, np.float32)
    return values > threshold


def _every_page(data: WriterData) -> list[Page]:
    return [page for pages in (data.train, *data.validation.values(), *data.tests.values()) for page in pages]


def _only(data: WriterData, good: set[Page]) -> WriterData:
    """Keep the `good` pages of each split. Raise if that empties a split."""

    def kept(pages: list[Page]) -> list[Page]:
        if pages and good.isdisjoint(pages):
            raise ValueError(f"{pages[0]} and all other pages of its split are blank or cannot be read")
        return [page for page in pages if page in good]

    validation, tests = (
        {k: kept(pages) for k, pages in part.items()} for part in (data.validation, data.tests)
    )
    left_out = len(set(_every_page(data)) - good)
    description = data.description + (f", of all which {left_out} were left out" if left_out else "")
    return WriterData(description, kept(data.train), validation, tests)
