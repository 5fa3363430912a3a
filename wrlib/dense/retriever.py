"""A bounded sample of a page's writing as tiles of one shape, with multi-scale test-time augmentation.

The dense retriever: describe every cell of a page in one pass, pool the inked ones, and apply WCCN.

The dense retriever for whole scans: a network finds the writing, and the embeddings adapt to the collection.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from wrlib.dense.adaptation import SAMPLE_PAGES, fit_adaptation, sample_key
from wrlib.dense.finder import Finder, load_finder
from wrlib.dense.int8 import Int8DenseNetwork
from wrlib.dense.line_pitch import Strangers, affordable_passes, changed
from wrlib.dense.network import STRIDE, DenseNetwork, descriptors, inked_cells, pooled_sums
from wrlib.dense.writing import PlacedWriting, Rectangle, read_writing
from wrlib.io.compute import Compute, choose_compute
from wrlib.io.model_files import find_model, load_model, prefixed, save_model, under
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever, Transform
from wrlib.retrieval.whitening import Whitening

TILE = 128, 256  # pixels
# Each pass: its relative size, the threshold after blurring that thins or thickens the ink, and its shift (y, x).
PASSES = [
    (1.0, None, (0, 0)),
    (0.85, None, (4, 0)),
    (1.18, None, (2, 2)),
    (1.0, 0.3, (4, 4)),
    (1.0, 0.6, (0, 4)),
    (0.88, 0.3, (6, 2)),
    (1.14, 0.6, (2, 6)),
    (1.0, None, (6, 6)),
    (1.14, 0.3, (3, 1)),
    (0.88, 0.6, (1, 5)),
]
LEAST_PASSES = 3


def page_tiles(ink: np.ndarray, most_tiles: int, most_passes: int) -> list[np.ndarray]:
    """bool (H, W) -> for each pass its tiles, bool (n, 128, 256), in reading order.

    A full page gives each of three passes an even sample. A few words get more passes instead.
    """
    rows, columns = (np.flatnonzero(ink.any(axis)) for axis in (1, 0))
    shades = ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8) * np.uint8(255)
    share = -(-most_tiles // min(most_passes, LEAST_PASSES))
    passes: list[np.ndarray] = []
    for number, (size, threshold, shift) in enumerate(PASSES[:most_passes]):
        shape = [max(1, round(side * size)) for side in shades.shape[::-1]]
        seen = cv2.resize(cv2.blur(shades, (3, 3)) if threshold else shades, shape)
        tiles = _written_tiles(seen > int(255 * (threshold or 0.5)), shift, share)
        if len(tiles) > share:  # each pass starts elsewhere, so that together they cover more of the page
            steps = np.arange(share) + (number % LEAST_PASSES + 0.5) / LEAST_PASSES
            tiles = tiles[(steps * len(tiles) / share).astype(int)]
        if number >= LEAST_PASSES and sum(len(own) for own in passes) + len(tiles) > most_tiles:
            break
        passes.append(tiles)
    return passes


def _written_tiles(ink: np.ndarray, shift: tuple[int, int], most: int) -> np.ndarray:
    """The inked tiles of a grid. If they are more than `most`, those with little ink beside the rest are left out."""
    padding = [(gap, -(side + gap) % tile) for gap, side, tile in zip(shift, ink.shape, TILE, strict=True)]
    padded = np.pad(np.ascontiguousarray(ink), padding)
    rows, columns = padded.shape[0] // TILE[0], padded.shape[1] // TILE[1]
    tiles = padded.reshape(rows, TILE[0], columns, TILE[1]).swapaxes(1, 2)
    # Counted in squares of 16 pixels that have any ink, so that a blot or a picture does not outweigh the writing.
    # A word of 64 bits holds 8 pixels.
    words = np.bitwise_or.reduce(padded.view(np.uint64).reshape(-1, 16, padded.shape[1] // 8), 1)
    squares = (words[:, ::2] | words[:, 1::2]) > 0
    amounts = squares.reshape(rows, TILE[0] // 16, columns, -1).sum((1, 3))
    if np.count_nonzero(amounts) <= most:
        return tiles[amounts > 0] if amounts.any() else tiles[0, :1]
    return tiles[amounts >= 0.3 * np.average(amounts, weights=amounts)]


SHIPPED = Path(__file__).parent / "weights" / "whole_page.safetensors"
LINE_PITCH_MODEL = SHIPPED.with_name("dense.safetensors")  # the model of format-1 indexes
BLOCK = 768  # pixels: a page is encoded in squares of this side, which bounds the memory
MARGIN = 56  # pixels around a tile: more than a cell sees beyond itself, so that tiles leave no seams


@dataclass
class DenseRetriever(Retriever):
    """Prepares a page by its line spacing, and describes all of its ink.

    A small piece of writing gets up to `passes` passes of test-time augmentation.
    """

    network: DenseNetwork
    compute: Compute
    second_order: bool = True
    cell_whitening: Whitening | None = None
    whitening: Whitening | None = None
    strangers: Strangers | None = None
    passes: int = 1
    thread_safe = True

    @property
    def preparation(self) -> str:
        """The name of the way in which `read` prepares a page. Embeddings of two ways cannot be compared."""
        return "line-pitch"

    def read(self, page: Page, rectangle: Rectangle | None = None) -> PlacedWriting:
        """The page's writing, prepared as this model expects it."""
        return cast(PlacedWriting, read_writing(page, rectangle))

    def embed_page(self, page: Page) -> np.ndarray:
        return self.embed([self.read(page).compared_ink])[0]

    def embed(self, inks: Sequence[np.ndarray] | Iterator[np.ndarray]) -> np.ndarray:
        """Pages as bool (H, W) -> unit rows (N, D) in float32."""
        return self.whiten(torch.cat([descriptors(self._sums(ink)) for ink in inks]))

    def embed_together(self, inks: Sequence[np.ndarray]) -> np.ndarray:
        """Several pages of one hand -> one unit vector, as if they were one page."""
        return self.whiten(descriptors(torch.stack([self._sums(ink) for ink in inks]).sum(0)))[0]

    def whiten(self, described: Tensor) -> np.ndarray:
        return self.whitening(described) if self.whitening else described.cpu().numpy()

    def window_sums(self, windows: Tensor) -> Tensor:
        """Ink (N, 1, H, W) on the device -> the pooled sums of each window, as the mean over the passes."""
        seen = (changed(windows, n) for n in range(affordable_passes(windows[0].numel(), self.passes)))
        sums = [
            pooled_sums(self.cells(ink).flatten(1, 2), inked_cells(ink), self.second_order) for ink in seen
        ]
        return torch.stack(sums).mean(0)

    @torch.no_grad()
    def cells(self, windows: Tensor) -> Tensor:
        """Ink (N, 1, H, W) on the device -> features (N, H / 8, W / 8, C)."""
        cells = self._folded(windows.to(self._precision)).float()
        return self.cell_whitening.apply(cells) if self.cell_whitening else cells

    def cell_map(self, ink: np.ndarray) -> Tensor:
        """bool (H, W) -> features (⌈H / 8⌉, ⌈W / 8⌉, C), with zeros where a cell has no ink."""
        tiles = list(self._tiles(ink))
        features = torch.zeros(*(-(-side // STRIDE) for side in ink.shape), tiles[0][2].shape[3])
        for row, column, cells, inked in tiles:
            _, rows, columns, _ = cells.shape
            features[row : row + rows, column : column + columns] = cells[0] * inked.view(rows, columns, 1)
        return features

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the model's file holds."""
        digest = hashlib.sha256(str(self.passes).encode())
        for name, tensor in sorted(self._tensors().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        save_model(path, self._tensors(), self._description())

    def _description(self) -> dict[str, Any]:
        settings = {
            "network": self.network.settings,
            "second_order": self.second_order,
            "passes": self.passes,
        }
        return {"kind": "dense", **settings}

    def _tensors(self) -> dict[str, Tensor]:
        tensors = prefixed("network", self.network.state_dict())
        for name in ("cell_whitening", "whitening", "strangers"):
            if part := getattr(self, name):
                tensors |= prefixed(name, part.tensors())
        # Half precision halves the file, and moves no score.
        return {name: tensor.half() if tensor.numel() > 2**14 else tensor for name, tensor in tensors.items()}

    @property
    def _precision(self) -> torch.dtype:
        return torch.bfloat16 if self.compute.bf16 else torch.float32

    @cached_property
    def _folded(self) -> torch.nn.Module:
        return self.network.folded().to(self.compute.device, self._precision)

    def _sums(self, ink: np.ndarray) -> Tensor:
        if affordable_passes(ink.size, self.passes) > 1:
            whole = torch.from_numpy(ink.copy()).to(self.compute.device)[None, None].float()
            parts = [self.window_sums(whole)]
        else:
            tiles = self._tiles(ink)
            parts = [pooled_sums(cells.flatten(1, 2), inked, self.second_order) for *_, cells, inked in tiles]
        if not any(part.any() for part in parts):
            raise BlankPage("there is no ink to describe")
        return torch.stack(parts).sum(0)

    def _tiles(self, ink: np.ndarray) -> Iterator[tuple[int, int, Tensor, Tensor]]:
        """Of each tile with ink: its first row and column of cells, its cells, and which of them count."""
        for top in range(0, ink.shape[0], BLOCK):
            for left in range(0, ink.shape[1], BLOCK):
                if not ink[top : top + BLOCK, left : left + BLOCK].any():
                    continue
                above, before = min(top, MARGIN), min(left, MARGIN)
                piece = ink[top - above : top + BLOCK + MARGIN, left - before : left + BLOCK + MARGIN]
                piece = np.pad(piece, [(0, -side % STRIDE) for side in piece.shape])
                tile = torch.from_numpy(piece).to(self.compute.device)[None, None].float()
                cells = self.cells(tile)[:, above // STRIDE :, before // STRIDE :]
                inked = inked_cells(tile[..., above : above + BLOCK, before : before + BLOCK])
                yield top // STRIDE, left // STRIDE, cells[:, : BLOCK // STRIDE, : BLOCK // STRIDE], inked


def load_dense(path: Path | None = None, compute: Compute | None = None) -> DenseRetriever:
    """The model in a file or a run's folder, such as `SHIPPED`.

    Without a path it is the line-pitch model, since released programs give it the ink of `read_writing`.
    """
    path, compute = find_model(Path(path or LINE_PITCH_MODEL)), compute or choose_compute()
    stored, description = load_model(path)
    if description.get("kind") != "dense":
        raise ValueError(f"{path} holds a model of kind {description.get('kind')!r}, not a dense retriever")
    tensors = {name: tensor.to(compute.device) for name, tensor in stored.items()}
    network = DenseNetwork(**description["network"])
    network.load_state_dict(under("network", tensors))
    cells, pages, strangers = (under(name, tensors) for name in ("cell_whitening", "whitening", "strangers"))
    retriever = DenseRetriever(
        network.eval(),
        compute,
        description["second_order"],
        Whitening.from_tensors(cells) if cells else None,
        Whitening.from_tensors(pages) if pages else None,
        Strangers.from_tensors(strangers) if strangers else None,
        description["passes"],
    )
    if "finder" not in description:
        return retriever

    finder = load_finder(path, compute)
    return WholePageRetriever(**vars(retriever), finder=finder, most_tiles=description["most_tiles"])


TILES_AT_ONCE = 4  # on a CPU, where small batches stay in the cache


class Description(NamedTuple):
    embedding: np.ndarray  # (D,)
    parts: np.ndarray  # (sizes, 2, D): the embeddings of the page's two halves, at up to three sizes


@dataclass(kw_only=True)
class WholePageRetriever(DenseRetriever):
    """Describes at most `most_tiles` tiles of a page, so that no page costs more than about a megapixel."""

    finder: Finder
    most_tiles: int = 24
    _recent_parts: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's packed weights cannot be copied or pickled, and are made again."""
        return {name: value for name, value in vars(self).items() if name != "_tile_network"}

    @property
    def preparation(self) -> str:
        return "finder"

    @property
    def sizes(self) -> int:
        """At how many sizes a page's parts are described."""
        return min(LEAST_PASSES, self.passes)

    def read(self, page: Page, rectangle: Rectangle | None = None) -> PlacedWriting:
        return self.finder.read(page, rectangle)

    def describe(self, ink: np.ndarray) -> Description:
        sums = self._part_sums(ink)
        rows = self.whiten(descriptors(torch.cat([sums.sum((0, 1))[None], sums.flatten(0, 1)])))
        return Description(rows[0], rows[1:].reshape(len(sums), 2, -1))

    def embed(self, inks: Sequence[np.ndarray] | Iterator[np.ndarray]) -> np.ndarray:
        """Also keeps the parts of the pages that the adaptation is likely to ask for."""
        embeddings = []
        for embedding, parts in map(self.describe, inks):
            embeddings.append(embedding)
            with self._lock:
                self._recent_parts[sample_key(embedding)] = parts.astype(np.float16)
                if len(self._recent_parts) > 2 * SAMPLE_PAGES:  # enough for a gallery and as many queries
                    del self._recent_parts[max(self._recent_parts)]
        return np.stack(embeddings)

    def parts_of(self, page: Page, key: bytes) -> np.ndarray:
        """The parts of a page whose embedding has this `sample_key`. It is read again unless they are at hand."""
        known = self._recent_parts.get(key)
        return (
            self.describe(self.read(page).compared_ink).parts.astype(np.float16) if known is None else known
        )

    def adapt(self, pages: Sequence[Page], embeddings: np.ndarray) -> Transform:
        """The `Adaptation` that an index of these pages would hold, unless they are too few."""
        rows = {sample_key(embedding): row for row, embedding in enumerate(embeddings)}
        adaptation = fit_adaptation(
            rows, lambda key: embeddings[rows[key]], lambda key: self.parts_of(pages[rows[key]], key)
        )
        return adaptation or super().adapt(pages, embeddings)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr((super().fingerprint, self.most_tiles)).encode()).hexdigest()

    def window_sums(self, windows: Tensor) -> Tensor:
        return pooled_sums(self.cells(windows).flatten(1, 2), inked_cells(windows), self.second_order)

    def _sums(self, ink: np.ndarray) -> Tensor:
        return self._part_sums(ink).sum((0, 1))[None]

    def _part_sums(self, ink: np.ndarray) -> Tensor:
        """(sizes, 2, ...): the pooled sums of the first and second half of the inked cells."""
        passes = page_tiles(ink, self.most_tiles, self.passes) if ink.any() else []
        sums = []
        for tiles in passes:
            whole = torch.from_numpy(tiles).to(self.compute.device)[:, None].float()
            batches = whole.split(TILES_AT_ONCE if whole.is_cpu else self.most_tiles)
            # Column by column, so that the halves of a single tile are its left and right.
            cells = torch.cat([self._tile_network(batch) for batch in batches]).transpose(1, 2)
            inked = cells[inked_cells(whole).view(len(whole), -1, cells.shape[1]).mT]
            inked = self.cell_whitening.apply(inked) if self.cell_whitening else inked
            counted = torch.ones(1, len(inked), dtype=torch.bool, device=inked.device)
            halves = zip(inked[None].tensor_split(2, 1), counted.tensor_split(2, 1), strict=True)
            sums.append(torch.cat([pooled_sums(*half, self.second_order) for half in halves]))
        if not any(part.any() for part in sums):
            raise BlankPage("there is no ink to describe")
        return torch.stack([torch.stack(sums[size :: self.sizes]).sum(0) for size in range(self.sizes)])

    @cached_property
    def _tile_network(self) -> Callable[[Tensor], Tensor]:
        """Tiles -> their cells, not yet whitened."""
        if self.compute.int8:
            return Int8DenseNetwork(self.network)
        return lambda tiles: self._folded(tiles.to(self._precision)).float()

    def _description(self) -> dict[str, Any]:
        return super()._description() | {
            "finder": self.finder.network.settings,
            "most_tiles": self.most_tiles,
        }

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | prefixed("finder", self.finder.network.state_dict())
