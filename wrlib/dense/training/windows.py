"""Prepared pages in the cache, from which training reads only the rows that it needs.

Random windows of writing, cut and distorted in batches on the device that trains.

Random windows of writing from pages on disk, augmented as other scanners, pens and thresholds would change them.

The pages of a dense run, prepared for training: in memory for a line-pitch model, else streamed from disk.
"""

import copy
import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from wrlib.datasets.writer_sets import WriterData
from wrlib.dense.finder import Finder
from wrlib.dense.line_pitch import read_by_line_pitch
from wrlib.dense.training.text_lines import MARKED_RECIPE, read_marked_page
from wrlib.dense.writing import STROKE, THRESHOLD, binarise, ink_strength
from wrlib.io.files import atomic_write, cache_folder, content_hash
from wrlib.io.parallel import parallel_map
from wrlib.pages.ink import read_ink
from wrlib.pages.layout_files import with_layout_file
from wrlib.pages.scans import Page


class PageStore:
    """`prepare` turns a page into `count` arrays. Memory does not grow with the number of pages.

    `recipe` names all that they depend on besides the page's files. A page that cannot be prepared is named in
    a warning, and moves from `pages` to `left_out`.
    """

    def __init__(
        self,
        pages: Sequence[Page],
        recipe: object,
        prepare: Callable[[Page], Sequence[np.ndarray]],
        count: int,
    ) -> None:
        hashes = cache(lambda path: [*map(content_hash, with_layout_file(path))])

        def store(page: Page) -> list[Path] | Exception:
            try:
                key = hashlib.sha256(repr((hashes(page.path), page.frame, recipe)).encode()).hexdigest()[:32]
                files = [cache_folder() / "pages" / f"{key}-{number}.npy" for number in range(count)]
                arrays = [] if all(map(_is_whole, files)) else prepare(page)
            except (ValueError, OSError) as error:
                return ValueError(f"{page}: {str(error).removeprefix(f'{page}: ')}")
            for file, array in zip(files, arrays, strict=False):
                with atomic_write(file) as temporary:
                    np.save(temporary, array)
            return files

        self.pages: list[Page] = []
        self.left_out: list[Page] = []
        self._files: list[list[Path]] = []
        stored = tqdm(parallel_map(store, pages), total=len(pages), desc="preparing", delay=10, mininterval=2)
        for page, files in zip(pages, stored, strict=True):
            if isinstance(files, Exception):
                warnings.warn(f"left out {files}", stacklevel=2)
                self.left_out.append(page)
            else:
                self.pages.append(page)
                self._files.append(files)

    def __len__(self) -> int:
        return len(self.pages)

    def select(self, pages: Sequence[Page]) -> "PageStore":
        """Some of its pages, in this order."""
        files, selected = dict(zip(self.pages, self._files, strict=True)), copy.copy(self)
        selected.pages, selected._files = list(pages), [files[page] for page in pages]
        return selected

    def read(self, page: int, array: int = 0) -> np.ndarray:
        """Mapped into memory until it is let go."""
        return np.load(self._files[page][array], mmap_mode="r")


def _is_whole(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


INK_PLACES = 1024  # inked pixels of a page that are kept as centres of windows


class InkWindows:
    """Holds the binary ink (H, W) of all its pages on the device, at a byte a pixel."""

    def __init__(self, inks: Sequence[np.ndarray], device: torch.device | str = "cpu") -> None:
        rng = np.random.default_rng(0)
        self._shapes = np.array([ink.shape for ink in inks])
        self._starts = self._shapes.prod(1).cumsum() - self._shapes.prod(1)
        self._places = np.array(
            [np.divmod(rng.choice(np.flatnonzero(ink), INK_PLACES), ink.shape[1]) for ink in inks]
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
        centres = (
            self._places[pages, :, rng.integers(INK_PLACES, size=count)].clip(reach, shapes - reach).round()
        )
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


class InkPages:
    """`data` has the pages that could be prepared. Each of the others is named in a warning."""

    def __init__(self, data: WriterData, find_writing: bool, device: torch.device) -> None:
        ink_of = (lambda page: read_by_line_pitch(page).ink) if find_writing else read_ink
        self.data, self._inks = without_blank_pages(data, ink_of)
        self.device = device

    def inks(self, pages: Sequence[Page]) -> Iterator[np.ndarray]:
        return (self._inks[page] for page in pages)

    def windows(self, pages: Sequence[Page]) -> InkWindows:
        return InkWindows(list(self.inks(pages)), self.device)


class StreamedPages:
    """The same, in a `PageStore`. The writing is found by `finder`, or with `layouts` in each page's ALTO lines."""

    def __init__(self, data: WriterData, find_writing: bool, finder: Finder, layouts: bool) -> None:
        def prepare(page: Page) -> tuple[np.ndarray, np.ndarray]:
            strength = finder.read(page).strength if find_writing else read_ink(page) * np.uint8(STROKE)
            return training_arrays(strength)

        recipe = find_writing and finder.recipe, LARGEST_SIDE
        pages = every_page(data)
        self.store = store_from_layouts(pages) if layouts else PageStore(pages, recipe, prepare, 2)
        self.data, self.device = _only(data, set(self.store.pages)), finder.compute.device

    def inks(self, pages: Sequence[Page]) -> Iterator[np.ndarray]:
        store = self.store.select(pages)
        return (binarise(store.read(page)) for page in range(len(store)))

    def windows(self, pages: Sequence[Page]) -> StreamedWindows:
        return StreamedWindows(self.store.select(pages), self.device)


def every_page(data: WriterData) -> list[Page]:
    return [page for pages in (data.train, *data.validation.values(), *data.tests.values()) for page in pages]


def without_blank_pages(
    data: WriterData, ink_of: Callable[[Page], np.ndarray]
) -> tuple[WriterData, dict[Page, np.ndarray]]:
    """Leave out the pages that are blank or cannot be read, with a warning each. Also returns the others' ink."""
    inks = {}
    for page in every_page(data):
        try:
            inks[page] = ink_of(page)
        except (ValueError, OSError) as error:
            warnings.warn(f"left out {error}", stacklevel=2)
    return _only(data, set(inks)), inks


def _only(data: WriterData, good: set[Page]) -> WriterData:
    def kept(pages: list[Page]) -> list[Page]:
        if pages and good.isdisjoint(pages):
            raise ValueError(f"{pages[0]} and all other pages of its split are blank or cannot be read")
        return [page for page in pages if page in good]

    validation, tests = (
        {k: kept(pages) for k, pages in part.items()} for part in (data.validation, data.tests)
    )
    left_out = len(set(every_page(data)) - good)
    description = data.description + (f", of all which {left_out} were left out" if left_out else "")
    return WriterData(description, kept(data.train), validation, tests)
