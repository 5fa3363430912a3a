"""The dense retriever: describe every cell of a page in one pass, pool the inked ones, and apply WCCN."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from wrlib.io.compute import Compute, choose_compute
from wrlib.io.model_files import find_model, load_model, prefixed, save_model, under
from wrlib.models.dense import STRIDE, DenseNetwork, inked_cells
from wrlib.models.dense_pooling import descriptors, pooled_sums
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page
from wrlib.pages.writing import PlacedWriting, Rectangle, read_writing
from wrlib.retrieval.finder import load_finder
from wrlib.retrieval.retriever import Retriever
from wrlib.retrieval.strangers import Strangers
from wrlib.retrieval.test_time_augmentation import affordable_passes, changed
from wrlib.retrieval.whitening import Whitening

SHIPPED = Path(__file__).parents[1] / "weights" / "whole_page.safetensors"
LINE_PITCH_MODEL = SHIPPED.with_name("dense.safetensors")  # the model of format-1 indexes
TILE = 768  # pixels: a page is encoded in squares of this side, which bounds the memory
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
        for top in range(0, ink.shape[0], TILE):
            for left in range(0, ink.shape[1], TILE):
                if not ink[top : top + TILE, left : left + TILE].any():
                    continue
                above, before = min(top, MARGIN), min(left, MARGIN)
                piece = ink[top - above : top + TILE + MARGIN, left - before : left + TILE + MARGIN]
                piece = np.pad(piece, [(0, -side % STRIDE) for side in piece.shape])
                tile = torch.from_numpy(piece).to(self.compute.device)[None, None].float()
                cells = self.cells(tile)[:, above // STRIDE :, before // STRIDE :]
                inked = inked_cells(tile[..., above : above + TILE, before : before + TILE])
                yield top // STRIDE, left // STRIDE, cells[:, : TILE // STRIDE, : TILE // STRIDE], inked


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
    from wrlib.retrieval.whole_page import WholePageRetriever  # which builds on this module

    finder = load_finder(path, compute)
    return WholePageRetriever(**vars(retriever), finder=finder, most_tiles=description["most_tiles"])
