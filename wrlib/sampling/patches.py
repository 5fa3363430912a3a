"""The input of the patch methods: 32 × 32 patches of a page's binarised ink, centred on its SIFT keypoints.

Patches overlap many times over, so a page is stored as its ink, at one bit a pixel, and its keypoints. Each batch
is cut from these on the training device. `erode` and `dilate` are the two augmentations of Mattick et al.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from wrlib.io.files import cached_arrays, remembered_hash
from wrlib.io.parallel import parallel_map
from wrlib.pages.formats import file_stamp
from wrlib.pages.ink import BlankPage, read_ink
from wrlib.pages.scans import Page

PATCH_SIDE = 32  # pixels
MIN_KEYPOINTS = 4  # a page with fewer keypoints counts as blank
HOST_MEMORY_BYTES = 256 << 20
# These are part of the cache's keys. Increase the first number whenever binarisation or keypoint detection changes.
KEYPOINT_SETTINGS = (1, PATCH_SIDE, cv2.__version__)


def create_sift() -> cv2.SIFT:
    return cv2.SIFT.create(contrastThreshold=0.01, edgeThreshold=40, enable_precise_upscale=True)


def sift_keypoints(ink: np.ndarray) -> np.ndarray:
    """Return the distinct pixels (n, 2), as x and y, at which SIFT finds keypoints in the ink (H, W)."""
    found = create_sift().detect(np.where(ink, np.uint8(0), np.uint8(255)), None)
    points = np.array([keypoint.pt for keypoint in found]).reshape(-1, 2).round().astype(np.int32)
    return np.unique(points.clip(0, np.array(ink.shape[::-1], np.int32) - 1), axis=0)


def page_key(page: Page) -> tuple[object, ...]:
    """Return what a page's keypoints depend on, as a key for the cache. A file of many pages is hashed only once."""
    return remembered_hash(page.path, file_stamp(page.path)), page.frame, KEYPOINT_SETTINGS


class PatchBank:
    """The patches of a collection of pages. `counts` holds each page's number of keypoints.

    Ink and keypoints are found once, and cached on disk. They are held on `device` if they fit in `memory` bytes,
    by default a quarter of a GPU's memory or 256 MiB. Otherwise each batch reads its own pages from the cache, which
    is slower, but needs no more memory for a larger collection.
    """

    def __init__(self, pages: Sequence[Page], device: torch.device | str = "cpu", memory: int | None = None):
        self.pages, self.device = list(pages), torch.device(device)
        if memory is None:
            on_gpu = self.device.type == "cuda"
            memory = torch.cuda.mem_get_info(self.device)[1] // 4 if on_gpu else HOST_MEMORY_BYTES
        self.keys = [page_key(page) for page in self.pages]
        counts, held, size = [], [], 0
        loaded = parallel_map(self._load, range(len(self)), most_workers=None)
        quiet = len(self) == 1  # A caller that takes one page at a time shows its own progress.
        for arrays in tqdm(loaded, "keypoints", len(self), disable=quiet, delay=10, mininterval=2):
            counts.append(len(arrays["keypoints"]))
            size += arrays["bits"].nbytes + arrays["keypoints"].nbytes
            held.append(arrays)
            if size > memory:
                held.clear()
        self.counts = np.array(counts)
        self._held = _Packed.of(held, self.device) if held else None

    def __len__(self) -> int:
        return len(self.pages)

    def keypoints(self, page: int) -> np.ndarray:
        return self._load(page)["keypoints"]

    def cut(self, page_index: Tensor | np.ndarray, keypoint_index: Tensor | np.ndarray) -> Tensor:
        """Return uint8 patches (N, 32, 32), with 1 for ink, given the page and the keypoint of each."""
        pages, keypoints = (
            torch.as_tensor(index, device=self.device) for index in (page_index, keypoint_index)
        )
        if self._held:
            return self._held.cut(pages, keypoints)
        needed, places = pages.unique(return_inverse=True)
        return _Packed.of([self._load(page) for page in needed.tolist()], self.device).cut(places, keypoints)

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Return random patches (count, 32, 32). Each page is equally likely, however many keypoints it has."""
        rng = np.random.default_rng(seed)
        pages = rng.integers(len(self), size=count)
        return self.cut(pages, rng.integers(self.counts[pages]))

    def _load(self, index: int) -> dict[str, np.ndarray]:
        return cached_arrays("patches", self.keys[index], lambda: _extract(self.pages[index]))


def _extract(page: Page) -> dict[str, np.ndarray]:
    """Binarise a page, and return its padded, bit-packed ink and its keypoints."""
    ink = read_ink(page)
    keypoints = sift_keypoints(ink)
    if len(keypoints) < MIN_KEYPOINTS:
        raise BlankPage(
            f"{page}: nearly blank: it has {len(keypoints)} keypoints of the {MIN_KEYPOINTS} needed"
        )
    # With this margin, a keypoint's coordinates are those of its patch's corner, and the five bytes that
    # hold a patch's row always exist.
    margin = PATCH_SIDE // 2
    padded = np.pad(ink, ((margin, margin), (margin, margin + 8)))
    return {"bits": np.packbits(padded, axis=1, bitorder="little"), "keypoints": keypoints}


@dataclass
class _Packed:
    """The bit-packed ink and the keypoints of several pages, concatenated in flat tensors."""

    bits: Tensor
    keypoints: Tensor
    layout: Tensor  # (pages, 3): each page's first byte, bytes per row, and first keypoint

    @classmethod
    def of(cls, pages: list[dict[str, np.ndarray]], device: torch.device) -> "_Packed":
        sizes = np.array([(page["bits"].size, len(page["keypoints"])) for page in pages])
        starts = sizes.cumsum(0) - sizes
        layout = np.stack([starts[:, 0], [page["bits"].shape[1] for page in pages], starts[:, 1]], 1)
        bits = np.concatenate([page["bits"].ravel() for page in pages])
        keypoints = np.concatenate([page["keypoints"] for page in pages])
        return cls(*(torch.from_numpy(array).to(device) for array in (bits, keypoints, layout)))

    def cut(self, pages: Tensor, keypoints: Tensor) -> Tensor:
        """Read the five bytes that hold each row of a patch, shift its 32 bits into place, and unpack them."""
        first_byte, row_bytes, first_keypoint = self.layout[pages].T
        x, y = self.keypoints[first_keypoint + keypoints].T
        rows = y[:, None] + torch.arange(PATCH_SIDE, device=x.device)
        spans = self.bits.unfold(0, 5, 1)[(first_byte + x // 8)[:, None] + rows * row_bytes[:, None]].int()
        aligned = ((spans[..., :4] | spans[..., 1:] << 8) >> (x % 8)[:, None, None]).to(torch.uint8)
        return (aligned[..., None] >> torch.arange(8, dtype=torch.uint8, device=x.device) & 1).flatten(2)


def dilate(patches: Tensor) -> Tensor:
    """Thicken the strokes of uint8 patches (N, H, W), with 1 for ink, by a 3 × 3 structuring element."""
    padded = F.pad(patches, (1, 1, 1, 1))
    rows = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]


def erode(patches: Tensor) -> Tensor:
    """Thin the strokes of uint8 patches (N, H, W), with 1 for ink, by a 3 × 3 structuring element."""
    return 1 - dilate(1 - patches)
