"""`DenseRetriever`, which takes a page through every step from scan to embedding.

The network sees only a sample of tiles from a page's ink, so the cost of a page does not grow with its size. The
tiles are sampled in several passes, each a little rescaled, shifted, thinned or thickened (test-time augmentation).
"""

import hashlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from wrlib.dense.adaptation import SAMPLE_PAGES, fit_adaptation, sample_key
from wrlib.dense.finder import Finder
from wrlib.dense.int8 import Int8DenseNetwork
from wrlib.dense.network import STRIDE, DenseNetwork, descriptors, folded, inked_cells, pooled_sums
from wrlib.dense.writing import Rectangle, Writing
from wrlib.io.compute import Compute
from wrlib.io.files import user_path
from wrlib.io.model_files import prefixed, save_model
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever, Transform
from wrlib.retrieval.whitening import Whitening

TILE = 128, 256  # a tile's height and width in pixels
# Each pass has a scale, a threshold that is applied after blurring (under 0.5 it thickens the strokes, over 0.5
# it thins them), and a shift down and to the right in pixels. A full page gets only the first three. They differ in
# both size and pen, so that the adaptation learns from them to discount both.
PASSES = [
    (1.0, None, (0, 0)),
    (0.88, 0.6, (1, 5)),
    (1.14, 0.3, (3, 1)),
    (1.0, 0.3, (4, 4)),
    (0.85, None, (4, 0)),
    (1.18, None, (2, 2)),
    (1.0, 0.6, (0, 4)),
    (0.88, 0.3, (6, 2)),
    (1.14, 0.6, (2, 6)),
    (1.0, None, (6, 6)),
]
# Models of earlier releases take the same passes in another order.
EARLIER_PASSES = [PASSES[number] for number in (0, 4, 5, 3, 6, 7, 8, 9, 2, 1)]
LEAST_PASSES = 3  # even a full page gets this many passes, one at each of three sizes
# A tile with less than this share of a typical tile's ink is used only on a page that has few tiles.
SCANT = 0.3
TILES_AT_ONCE = 6  # the batch size on a CPU, where small batches stay in the cache
BLOCK = 768  # pixels: `cell_map` runs the network on squares of this side, which bounds the memory
MARGIN = 56  # pixels of context around a block. It covers a cell's receptive field, so blocks leave no seams.


@dataclass
class DenseRetriever(Retriever):
    """Finds the writing on a scan, and embeds it by pooling the features of its inked cells.

    Besides its embedding, a page has *parts*: the embeddings of its two halves in up to three sizes and pens.
    The adaptation learns from them how one hand varies.
    """

    network: DenseNetwork
    compute: Compute
    finder: Finder
    second_order: bool = True  # whether cells are pooled by their outer products, or else by their mean
    passes: int = 1  # the maximum number of passes of test-time augmentation
    most_tiles: int = 18  # the limit on tiles per page; 18 tiles are 0.6 megapixels
    # A page with tiles to spare skips those with less than this share of a typical tile's ink.
    least_fill: float = 0.95
    graded_links: bool = True  # whether the adaptation weights its links, which earlier releases did not
    varied_pens: bool = True  # whether the first passes differ in pen, which they did not in earlier releases
    cell_whitening: Whitening | None = None  # PCA whitening of each cell's features
    whitening: Whitening | None = None  # whitening of the pooled descriptor
    # A table in earlier model files. Nothing reads it, but it is part of the fingerprint that their indexes hold.
    strangers: dict[str, Tensor] = field(default_factory=dict)
    _recent_parts: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    adapts = True  # whether pages have parts, so that an `Adaptation` can be fitted to a collection
    thread_safe = True
    _lock = threading.Lock()

    @property
    def preparation(self) -> str:
        """Names how `read` prepares a page. It must be the same throughout an index."""
        return self.finder.preparation

    def including_print(self) -> "DenseRetriever":
        """Return this retriever, but reading a page that seems to be printed instead of raising `PrintedPage`."""
        return replace(self, finder=replace(self.finder, include_print=True)) if self.finder else self

    def read(self, page: Page, rectangle: Rectangle | None = None) -> Writing:
        """Return the writing of a page, or of a rectangle on it, ready to be embedded."""
        return self.finder.read(page, rectangle)

    def embed_page(self, page: Page) -> np.ndarray:
        return self.embed([self.read(page).compared_ink])[0]

    def embed(self, inks: Iterable[np.ndarray]) -> np.ndarray:
        """Embed pages of binary ink (H, W) as unit rows (N, D) in float32.

        The parts of the pages that the adaptation is likely to sample are cached, so that those pages need not be
        read again.
        """
        embeddings = []
        for embedding, parts in map(self.embedding_and_parts, inks):
            embeddings.append(embedding)
            with self._lock:
                self._recent_parts[sample_key(embedding)] = parts
                if len(self._recent_parts) > 2 * SAMPLE_PAGES:  # enough for a gallery and as many queries
                    del self._recent_parts[max(self._recent_parts)]
        return np.stack(embeddings)

    def embed_together(self, inks: Sequence[np.ndarray]) -> np.ndarray:
        """Embed several pages of one hand as one unit vector, as if they were one page."""
        return self.whiten(descriptors(torch.stack([self._page_sums(ink) for ink in inks]).sum(0)))[0]

    def whiten(self, described: Tensor) -> np.ndarray:
        """Turn pooled descriptors (N, D) into embeddings."""
        return self.whitening(described) if self.whitening else described.cpu().numpy()

    def adapt(self, pages: Sequence[Page], embeddings: np.ndarray) -> Transform:
        """Fit the `Adaptation` that an index of these pages would hold.

        If there are too few pages, the embeddings are left unchanged.
        """
        rows = {sample_key(embedding): row for row, embedding in enumerate(embeddings)}
        adaptation = fit_adaptation(
            rows,
            lambda key: embeddings[rows[key]],
            lambda key: self.parts_of(pages[rows[key]], key),
            self.graded_links,
        )
        return adaptation or super().adapt(pages, embeddings)

    def parts_of(self, page: Page, key: bytes) -> np.ndarray:
        """Return a page's parts as float16 (sizes, 2, D). `key` is the `sample_key` of its embedding."""
        known = self._recent_parts.get(key)
        return self.embedding_and_parts(self.read(page).compared_ink)[1] if known is None else known

    @property
    def sizes(self) -> int:
        """The number of sizes at which a page has parts."""
        return min(LEAST_PASSES, self.passes)

    @torch.no_grad()
    def cells(self, windows: Tensor) -> Tensor:
        """Return the whitened features (N, H / 8, W / 8, C) of ink (N, 1, H, W) that is on the device."""
        return self._whiten_cells(self._float_network(windows))

    def window_sums(self, windows: Tensor) -> Tensor:
        """Return the `pooled_sums` of each window of ink (N, 1, H, W)."""
        return pooled_sums(self.cells(windows).flatten(1, 2), inked_cells(windows), self.second_order)

    def cell_map(self, ink: np.ndarray) -> Tensor:
        """Return the features (⌈H / 8⌉, ⌈W / 8⌉, C) of every cell of a page. Cells without ink are zero."""
        blocks = list(self._blocks(ink, self._fast_network))
        features = torch.zeros(*(-(-side // STRIDE) for side in ink.shape), blocks[0][2].shape[3])
        for row, column, cells, inked in blocks:
            _, rows, columns, _ = cells.shape
            features[row : row + rows, column : column + columns] = cells[0] * inked.view(rows, columns, 1)
        return features

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and settings, by which an index recognises the model that made it."""
        weights = self._hash(self._tensors() | self.finder.tensors())
        settings = (self.most_tiles, "varied pens") if self.varied_pens else (self.most_tiles,)
        return hashlib.sha256(repr((weights, *settings)).encode()).hexdigest()

    def save(self, path: Path) -> None:
        """Write the model file that `load_dense` reads."""
        description = {
            "kind": "dense",
            "network": self.network.settings,
            "second_order": self.second_order,
            "passes": self.passes,
            "finder": self.finder.network.settings,
            "most_tiles": self.most_tiles,
            "least_fill": self.least_fill,
            "graded_links": self.graded_links,
            "varied_pens": self.varied_pens,
        }
        save_model(user_path(path), self._tensors() | self.finder.tensors(), description)

    def embedding_and_parts(self, *inks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Embed one or more pages as one, and return the parts (sizes, 2, D) too."""
        sums = torch.stack([self._part_sums(ink) for ink in inks]).sum(0)
        rows = self.whiten(descriptors(torch.cat([sums.sum((0, 1))[None], sums.flatten(0, 1)])))
        return rows[0], rows[1:].reshape(len(sums), 2, -1).astype(np.float16)

    def _page_sums(self, ink: np.ndarray) -> Tensor:
        return self._part_sums(ink).sum((0, 1))[None]

    def _part_sums(self, ink: np.ndarray) -> Tensor:
        """Return the `pooled_sums` (sizes, 2, ...) of the first and the second half of a page's inked cells."""
        changes = (PASSES if self.varied_pens else EARLIER_PASSES)[: self.passes]
        passes = page_tiles(ink, self.most_tiles, changes, self.least_fill) if ink.any() else []
        sums = []
        for tiles in passes:
            whole = torch.from_numpy(tiles).to(self.compute.device)[:, None].float()
            batches = whole.split(TILES_AT_ONCE if whole.is_cpu else self.most_tiles)
            # Cells are ordered by column, so that a single tile splits into a left and a right half.
            cells = torch.cat([self._fast_network(batch) for batch in batches]).transpose(1, 2)
            inked = self._whiten_cells(cells[inked_cells(whole).view(len(whole), -1, cells.shape[1]).mT])
            counted = torch.ones(1, len(inked), dtype=torch.bool, device=inked.device)
            halves = zip(inked[None].tensor_split(2, 1), counted.tensor_split(2, 1), strict=True)
            sums.append(torch.cat([pooled_sums(*half, self.second_order) for half in halves]))
        if not any(part.any() for part in sums):
            raise BlankPage("there is no ink to describe")
        return torch.stack([torch.stack(sums[size :: self.sizes]).sum(0) for size in range(self.sizes)])

    def _blocks(
        self, ink: np.ndarray, network: Callable[[Tensor], Tensor]
    ) -> Iterator[tuple[int, int, Tensor, Tensor]]:
        """For each block with ink, yield the row and column of its first cell, its features and `inked_cells`."""
        for top in range(0, ink.shape[0], BLOCK):
            for left in range(0, ink.shape[1], BLOCK):
                if not ink[top : top + BLOCK, left : left + BLOCK].any():
                    continue
                above, before = min(top, MARGIN), min(left, MARGIN)
                piece = ink[top - above : top + BLOCK + MARGIN, left - before : left + BLOCK + MARGIN]
                piece = np.pad(piece, [(0, -side % STRIDE) for side in piece.shape])
                block = torch.from_numpy(piece).to(self.compute.device)[None, None].float()
                cells = self._whiten_cells(network(block)[:, above // STRIDE :, before // STRIDE :])
                inked = inked_cells(block[..., above : above + BLOCK, before : before + BLOCK])
                yield top // STRIDE, left // STRIDE, cells[:, : BLOCK // STRIDE, : BLOCK // STRIDE], inked

    def _whiten_cells(self, cells: Tensor) -> Tensor:
        return self.cell_whitening.apply(cells) if self.cell_whitening else cells

    @cached_property
    def _float_network(self) -> Callable[[Tensor], Tensor]:
        precision = torch.bfloat16 if self.compute.bf16 else torch.float32
        network = folded(self.network).to(self.compute.device, precision)
        return lambda ink: network(ink.to(precision)).float()

    @cached_property
    def _fast_network(self) -> Callable[[Tensor], Tensor]:
        """The network in int8 if that is allowed and works, and otherwise in floating point."""
        if self.compute.int8:
            try:
                network = Int8DenseNetwork(self.network)
                network(torch.zeros(TILES_AT_ONCE, 1, *TILE))
                return network
            except (RuntimeError, AttributeError, TypeError) as error:
                # oneDNN's operators are private to PyTorch, and vary with its version and the processor.
                cause = str(error).partition("\n")[0]
                warnings.warn(f"int8 does not work here, so embedding is slower: {cause}", stacklevel=2)
        return self._float_network

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the networks that were prepared for inference, which cannot be pickled and are rebuilt."""
        return {name: value for name, value in vars(self).items() if not name.endswith("_network")}

    def _tensors(self) -> dict[str, Tensor]:
        """Return all tensors but the finder's, as the model file stores them."""
        tensors = prefixed("network", self.network.state_dict()) | prefixed("strangers", self.strangers)
        for name in ("cell_whitening", "whitening"):
            if part := getattr(self, name):
                tensors |= prefixed(name, part.tensors())
        # Storing the large tensors in half precision halves the file, and changes no score.
        return {name: tensor.half() if tensor.numel() > 2**14 else tensor for name, tensor in tensors.items()}

    def _hash(self, tensors: Mapping[str, Tensor]) -> str:
        digest = hashlib.sha256(str(self.passes).encode())
        for name, tensor in sorted(tensors.items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


def page_tiles(
    ink: np.ndarray, most_tiles: int, changes: Sequence[tuple], least_fill: float = SCANT
) -> list[np.ndarray]:
    """Return the tiles of each pass over `ink` (H, W), as bool (n, 128, 256) in reading order.

    A full page spends `most_tiles` on three passes, each evenly spread over the page. A few words need fewer
    tiles, and get more of the passes in `changes` instead.
    """
    rows, columns = (np.flatnonzero(ink.any(axis)) for axis in (1, 0))
    shades = np.multiply(
        ink[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], np.uint8(255), dtype=np.uint8
    )
    blurred = cv2.blur(shades, (3, 3))
    share = -(-most_tiles // min(len(changes), LEAST_PASSES))
    passes: list[np.ndarray] = []
    for number, (size, threshold, shift) in enumerate(changes):
        height, width = (max(1, round(side * size)) for side in shades.shape)
        # The ink is resized straight into a sheet of whole tiles, which saves copying it.
        ends = height + shift[0], width + shift[1]
        sheet = np.zeros([end + -end % tile for end, tile in zip(ends, TILE, strict=True)], np.uint8)
        seen = sheet[shift[0] : ends[0], shift[1] : ends[1]]
        cv2.resize(blurred if threshold else shades, (width, height), seen)
        cv2.threshold(sheet, int(255 * (threshold or 0.5)), 1, cv2.THRESH_BINARY, sheet)
        tiles = _written_tiles(sheet.view(bool), share, least_fill)
        if len(tiles) > share:  # each pass picks other tiles, so that the passes cover more of the page
            steps = np.arange(share) + (number % LEAST_PASSES + 0.5) / LEAST_PASSES
            tiles = tiles[(steps * len(tiles) / share).astype(int)]
        if number >= LEAST_PASSES and sum(len(own) for own in passes) + len(tiles) > most_tiles:
            break
        passes.append(tiles)
    return passes


def _written_tiles(padded: np.ndarray, most: int, least_fill: float) -> np.ndarray:
    """Cut ink that is `padded` to whole tiles into a grid, and return the tiles with ink.

    If there are over `most`, drop those under `least_fill` as long as `most` remain, and the nearly empty ones anyway.
    """
    rows, columns = padded.shape[0] // TILE[0], padded.shape[1] // TILE[1]
    tiles = padded.reshape(rows, TILE[0], columns, TILE[1]).swapaxes(1, 2)
    # A tile's amount of ink is its number of 16 × 16 squares with any ink, so that a blot or a picture does not
    # outweigh the writing. For speed, each 8 pixels of a row are tested as one 64-bit integer.
    words = np.bitwise_or.reduce(padded.view(np.uint64).reshape(-1, 16, padded.shape[1] // 8), 1)
    squares = (words[:, ::2] | words[:, 1::2]) > 0
    amounts = squares.reshape(rows, TILE[0] // 16, columns, -1).sum((1, 3))
    if np.count_nonzero(amounts) <= most:
        return tiles[amounts > 0] if amounts.any() else tiles[0, :1]
    typical, enough = np.average(amounts, weights=amounts), np.sort(amounts, None)[-most]
    return tiles[amounts >= max(SCANT * typical, min(least_fill * typical, enough))]
