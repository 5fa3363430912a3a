"""An index, loaded for searching."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wrlib.io.compute import choose_compute
from wrlib.io.files import atomic_write
from wrlib.pages.scans import Page
from wrlib.retrieval.dense import DenseRetriever
from wrlib.search import store
from wrlib.search.destinations import EXPORT, check_destination, index_inputs
from wrlib.search.sources import Source

BLOCK_ROWS = 256  # few enough to stay in the processor's cache in single precision


@dataclass(frozen=True)
class Index:
    folder: Path  # of the scans
    retriever: DenseRetriever
    pages: list[Page]
    ink: list[int]  # pixels of each page
    embeddings: Tensor  # (pages, D) in half precision
    sources: Sequence[Source] = ()  # each page's files, as they were when it was encoded
    inputs: Sequence[Path] = ()  # its own files and its label files, which no output may replace

    def similarities(self, embedding: np.ndarray) -> np.ndarray:
        """A unit vector (D,) -> its cosine with each page (pages,)."""
        query = torch.from_numpy(embedding)
        return (
            torch.cat([rows.float() @ query for rows in self.embeddings.split(BLOCK_ROWS)])
            .clamp(-1, 1)
            .numpy()
        )


def open_index(index: Path, model: Path | None = None, *, device: str = "auto") -> Index:
    """Load an index into memory, without writing to it. A `model` that is given must be the index's own."""
    index, compute = Path(index), choose_compute(device)
    with store.open_database(index) as database:
        database.execute("BEGIN")  # one view of the model and the pages, even during an update or upgrade
        encoding, folder, labels = store.read_about(database)
        retriever = store.load_retriever(index, encoding, model, compute)
        store.check_integrity(database)
        count, size = database.execute(
            "SELECT count(), max(length(embedding)) FROM pages WHERE ink"
        ).fetchone()
        if not count:
            raise ValueError(f"{index} holds no pages: run `wrlib index` again, and see what it leaves out")
        rows, embeddings = [], np.empty((count, size // 2), np.float16)
        select = "SELECT file, frame, frames, columns, stamp, hash, ink, embedding FROM pages"
        for number, row in enumerate(database.execute(f"{select} WHERE ink ORDER BY file, frame")):
            rows.append(row[:-1])
            embeddings[number] = np.frombuffer(row[-1], "<f2")
    if not folder.is_dir():
        warnings.warn(
            f"the scans are no longer in {folder}: run `wrlib index` on their new place", stacklevel=2
        )
    return Index(
        folder,
        retriever,
        pages=[store.stored_page(folder, *row[:4]) for row in rows],
        ink=[row[6] for row in rows],
        embeddings=torch.from_numpy(embeddings),
        sources=[Source(*row[4:6]) for row in rows],
        inputs=index_inputs(index, folder, labels),
    )


def export_embeddings(index: Index, path: Path) -> None:
    """Write NumPy's .npz, with `names` (pages,) and `embeddings` (pages, D)."""
    check_destination(path, EXPORT, index.inputs)
    with atomic_write(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez(file, names=[page.name for page in index.pages], embeddings=index.embeddings.float().numpy())
