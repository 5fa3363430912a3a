"""An index, loaded for searching."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wrlib.io.files import atomic_write
from wrlib.pages.scans import Page
from wrlib.retrieval.dense import DenseRetriever
from wrlib.search import store

BLOCK_ROWS = 256  # few enough to stay in the processor's cache in single precision


@dataclass(frozen=True)
class Index:
    folder: Path  # of the scans
    retriever: DenseRetriever
    pages: list[Page]
    ink: list[int]  # pixels of each page
    embeddings: Tensor  # (pages, D) in half precision

    def similarities(self, embedding: np.ndarray) -> np.ndarray:
        query = torch.from_numpy(embedding)
        return (
            torch.cat([rows.float() @ query for rows in self.embeddings.split(BLOCK_ROWS)])
            .clamp(-1, 1)
            .numpy()
        )


def open_index(index: Path, model: Path | None = None) -> Index:
    with store.connect(Path(index), model) as (database, retriever):
        database.execute("BEGIN")  # one view of the pages, even while they are being added to
        folder = Path(os.fsdecode(database.execute("SELECT folder FROM about").fetchone()[0]))
        count, size = database.execute(
            "SELECT count(), max(length(embedding)) FROM pages WHERE ink"
        ).fetchone()
        if not count:
            raise ValueError(f"{index} holds no pages: run `wrlib index` again, and see what it leaves out")
        pages, inks, embeddings = [], [], np.empty((count, size // 2), np.float16)
        select = (
            "SELECT file, frame, frames, columns, ink, embedding FROM pages WHERE ink ORDER BY file, frame"
        )
        for row, (file, frame, frames, columns, ink, embedding) in enumerate(database.execute(select)):
            pages.append(store.stored_page(folder, file, frame, frames, columns))
            inks.append(ink)
            embeddings[row] = np.frombuffer(embedding, "<f2")
    if not folder.is_dir():
        warnings.warn(
            f"the scans are no longer in {folder}: run `wrlib index` on their new place", stacklevel=2
        )
    return Index(folder, retriever, pages, inks, torch.from_numpy(embeddings))


def export_embeddings(index: Index, path: Path) -> None:
    """NumPy's .npz, with `names` and `embeddings`."""
    with atomic_write(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez(file, names=[page.name for page in index.pages], embeddings=index.embeddings.float().numpy())
