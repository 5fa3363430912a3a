"""An index, loaded for searching."""

import os
import sqlite3
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wrlib.dense.adaptation import LEAST_COHORT, TOO_SMALL, Adaptation
from wrlib.dense.retriever import DenseRetriever, WholePageRetriever
from wrlib.io.compute import choose_compute
from wrlib.io.files import atomic_write
from wrlib.pages.scans import Page
from wrlib.search import store
from wrlib.search.adapting import AdaptedPages, read_adapted_pages
from wrlib.search.destinations import EXPORT, check_destination, index_inputs
from wrlib.search.large.codes import read_coding
from wrlib.search.store import Source

BLOCK_ROWS = 256  # few enough to stay in the processor's cache in single precision
NOT_ADAPTED = "the index is unfinished or mostly copies, so it cannot say how close other hands come"
Eligible = Callable[[Iterable[int]], Iterator[int]]  # keeps the rows that may be matches


@dataclass(frozen=True)
class Index:
    folder: Path  # of the scans
    retriever: DenseRetriever
    pages: Sequence[Page]
    ink: Sequence[int]  # pixels of each page
    embeddings: Tensor  # (pages, D) in half precision, not adapted
    sources: Sequence[Source] = ()  # each page's files, as they were when it was encoded
    inputs: Sequence[Path] = ()  # its own files and its label files, which no output may replace
    adapted: AdaptedPages | None = None  # without, the plain embeddings are compared
    exact = True  # whether `nearest` compares every page

    @property
    def adaptation(self) -> Adaptation | None:
        return self.adapted.adaptation if self.adapted else None

    def embeddings_of(self, rows: Sequence[int]) -> Tensor:
        return self.embeddings[list(rows)]

    def similarities(self, embedding: np.ndarray) -> np.ndarray:
        """A plain unit vector (D,) -> its cosine with each page (pages,), once both are adapted."""
        query = torch.from_numpy(embedding)
        if self.adapted:
            query, offset = self.adapted.adaptation.probe(embedding)
        products = torch.cat([rows.float() @ query for rows in self.embeddings.split(BLOCK_ROWS)])
        return ((products - offset) / self.adapted.lengths if self.adapted else products).clamp(-1, 1).numpy()

    def nearest(self, embedding: np.ndarray, top: int, eligible: Eligible = iter) -> dict[int, float]:
        """The rows of the `top` most similar pages, the closest first, with their `similarities`."""
        similarities = self.similarities(embedding)
        ranking = np.argsort(-similarities, kind="stable").tolist()
        return {row: float(similarities[row]) for row in islice(eligible(ranking), top)}

    def place(self, row: int) -> tuple[str, int]:
        """A page's path and frame."""
        return str(self.pages[row].path), self.pages[row].frame

    def row_of(self, page: Page) -> int | None:
        """Where the index has this page, however its path is spelt."""
        paths = os.path.abspath(page.path), os.path.realpath(page.path.parent) + os.sep + page.path.name
        return next((row for path in paths if (row := self._row_at(path, page.frame)) is not None), None)

    def _row_at(self, path: str, frame: int) -> int | None:
        return self._rows.get((path, frame))

    @cached_property
    def _rows(self) -> dict[tuple[str, int], int]:
        return {self.place(row): row for row in range(len(self.pages))}

    @property
    def caveat(self) -> str:
        """Why this index gives no `expected_strangers` though its model would, or ""."""
        if not isinstance(self.retriever, WholePageRetriever):
            return ""
        if self.adaptation:
            return self.adaptation.cohort.caveat
        return TOO_SMALL if len(self.pages) < LEAST_COHORT else NOT_ADAPTED


def open_index(index: Path, model: Path | None = None, *, device: str = "auto") -> Index:
    """Load an index, without writing to it. A `model` that is given must be the index's own.

    From 50,000 pages on it stays on disk: see `wrlib.search.large.on_disk`.
    """
    index, compute = Path(index), choose_compute(device)
    with store.open_database(index) as database:
        database.execute("BEGIN")  # one view of the model and the pages, even during an update or upgrade
        retriever = store.load_retriever(index, store.read_about(database).encoding, model, compute)
        _, coding = read_coding(database)
        if coding:
            from wrlib.search.large.on_disk import LargeIndex

            opened: Index = LargeIndex(index, database, retriever, coding)
        else:
            opened = _in_memory(index, database, retriever)
    if not opened.folder.is_dir():
        warnings.warn(
            f"the scans are no longer in {opened.folder}: run `wrlib index` on their new place", stacklevel=2
        )
    return opened


def _in_memory(index: Path, database: sqlite3.Connection, retriever: DenseRetriever) -> Index:
    _, folder, labels = store.read_about(database)
    store.check_integrity(database)
    count, size = database.execute("SELECT count(), max(length(embedding)) FROM pages WHERE ink").fetchone()
    if not count:
        raise ValueError(f"{index} holds no pages: run `wrlib index` again, and see what it leaves out")
    rows, embeddings = [], np.empty((count, size // 2), np.float16)
    select = "SELECT file, frame, frames, columns, stamp, hash, ink, embedding FROM pages"
    for number, row in enumerate(database.execute(f"{select} WHERE ink ORDER BY file, frame")):
        rows.append(row[:-1])
        embeddings[number] = np.frombuffer(row[-1], "<f2")
    adapts = isinstance(retriever, WholePageRetriever)
    return Index(
        folder,
        retriever,
        pages=[store.stored_page(folder, *row[:4]) for row in rows],
        ink=[row[6] for row in rows],
        embeddings=torch.from_numpy(embeddings),
        sources=[Source(*row[4:6]) for row in rows],
        inputs=index_inputs(index, folder, labels),
        adapted=read_adapted_pages(database, torch.from_numpy(embeddings)) if adapts else None,
    )


def export_embeddings(index: Index, path: Path) -> None:
    """Write NumPy's .npz, with `names` (pages,) and `embeddings` (pages, D), adapted as a search compares them."""
    check_destination(path, EXPORT, index.inputs)
    embeddings = index.embeddings.float().numpy()
    if index.adaptation:
        for start in range(0, len(embeddings), BLOCK_ROWS):
            rows = embeddings[start : start + BLOCK_ROWS]
            rows[:] = index.adaptation(rows)
    with atomic_write(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez(file, names=[page.name for page in index.pages], embeddings=embeddings)
