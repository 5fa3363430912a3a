"""The dense retriever: describe every cell of a page in one pass, pool the inked ones, and whiten."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.data.ink import read_ink
from wrlib.data.scans import Page
from wrlib.models.dense import STRIDE, DenseNetwork, inked_cells
from wrlib.models.dense_pooling import root_descriptors, second_moments
from wrlib.retrieval.strangers import Strangers
from wrlib.retrieval.whitening import Whitening
from wrlib.training.checkpoints import load_model, prefixed, save_model, under
from wrlib.training.compute import Compute, choose_compute

SHIPPED = Path(__file__).parents[1] / "weights" / "dense.safetensors"
TILE = 1024  # pixels: a page is encoded in squares of this side, which bounds the memory
MARGIN = 56  # pixels around a tile: more than a cell sees beyond itself, so that tiles leave no seams


@dataclass
class DenseRetriever:
    """Writing is expected at a line spacing of about 48 pixels."""

    network: DenseNetwork
    cell_whitening: Whitening
    whitening: Whitening
    strangers: Strangers
    compute: Compute
    stride = STRIDE

    def __call__(self, pages: Sequence[Page]) -> np.ndarray:
        """Unit rows (N, D) in float32, of pages at their own scale."""
        return np.stack([self.embed_ink(read_ink(page)) for page in pages])

    def embed_ink(self, ink: np.ndarray) -> np.ndarray:
        """bool (H, W) -> a unit vector (D,)."""
        moments = [second_moments(cells.flatten(1, 2), inked) for _, _, cells, inked in self._tiles(ink)]
        if not any(moment.any() for moment in moments):
            raise ValueError("there is no ink to describe")
        return self.whitening(root_descriptors(torch.stack(moments).sum(0)))[0]

    def cell_features(self, ink: np.ndarray) -> np.ndarray:
        """bool (H, W) -> (⌈H / stride⌉, ⌈W / stride⌉, C): unit vectors, and zeros where a cell has no ink."""
        shape = [-(-side // STRIDE) for side in ink.shape]
        features = np.zeros((*shape, len(self.cell_whitening.scales)), np.float32)
        for row, column, cells, inked in self._tiles(ink):
            _, rows, columns, _ = cells.shape
            tile = cells[0] * inked.view(rows, columns, 1)
            features[row : row + rows, column : column + columns] = tile.cpu().numpy()
        return features

    def chance_of_stranger(self, similarity: float, ink_pixels: int) -> float:
        """The chance that one page by another hand is this similar to a query with so much ink."""
        return self.strangers.chance(similarity, ink_pixels)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that the model's file holds."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self._tensors().items()):
            digest.update(name.encode() + tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        save_model(path, self._tensors(), {"kind": "dense", "network": self.network.settings})

    def _tensors(self) -> dict[str, Tensor]:
        tensors = prefixed("network", self.network.state_dict()) | self.strangers.tensors()
        return tensors | prefixed("cells", self.cell_whitening.tensors()) | self.whitening.tensors()

    @torch.no_grad()
    def _tiles(self, ink: np.ndarray) -> Iterator[tuple[int, int, Tensor, Tensor]]:
        """Of each tile with ink: its first row and column of cells, its cells, and which of them count."""
        for top in range(0, ink.shape[0], TILE):
            for left in range(0, ink.shape[1], TILE):
                if not ink[top : top + TILE, left : left + TILE].any():
                    continue
                above, before = min(top, MARGIN), min(left, MARGIN)
                piece = ink[top - above : top + TILE + MARGIN, left - before : left + TILE + MARGIN]
                tile = torch.tensor(np.ascontiguousarray(piece), device=self.compute.device)[None, None]
                tile = F.pad(tile.float(), (0, -piece.shape[1] % STRIDE, 0, -piece.shape[0] % STRIDE))
                with self.compute.autocast():
                    cells = self.network(tile)
                cells = cells[:, above // STRIDE :, before // STRIDE :][:, : TILE // STRIDE, : TILE // STRIDE]
                inked = inked_cells(tile[..., above : above + TILE, before : before + TILE])
                yield top // STRIDE, left // STRIDE, torch.as_tensor(self.cell_whitening(cells)), inked.cpu()


def load_dense(path: Path | None = None, compute: Compute | None = None) -> DenseRetriever:
    """The model in a file, by default the one that comes with wrlib."""
    path, compute = Path(path or SHIPPED), compute or choose_compute()
    tensors, description = load_model(path)
    if description.get("kind") != "dense":
        raise ValueError(f"{path} holds a model of kind {description.get('kind')!r}, not a dense retriever")
    network = DenseNetwork(**description["network"])
    network.load_state_dict(under("network", tensors))
    return DenseRetriever(
        network.to(compute.device).eval(),
        Whitening.from_tensors(under("cells", tensors)),
        Whitening.from_tensors(tensors),
        Strangers.from_tensors(tensors),
        compute,
    )
