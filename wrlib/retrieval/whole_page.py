"""The dense retriever for whole scans: a network finds the writing, and the embeddings adapt to the collection."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wrlib.io.model_files import prefixed
from wrlib.models.dense import inked_cells
from wrlib.models.dense_pooling import descriptors, pooled_sums
from wrlib.models.int8.dense import Int8DenseNetwork
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page
from wrlib.pages.writing import PlacedWriting, Rectangle
from wrlib.retrieval.adaptation import SAMPLE_PAGES, fit_adaptation, sample_key
from wrlib.retrieval.dense import DenseRetriever
from wrlib.retrieval.finder import Finder
from wrlib.retrieval.retriever import Transform
from wrlib.sampling.tiles import LEAST_PASSES, page_tiles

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
