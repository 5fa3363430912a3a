"""A large index, opened for searching: its codes give a shortlist, and that is ranked exactly."""

import os
import sqlite3
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wrlib.dense.adaptation import Adaptation
from wrlib.dense.retriever import DenseRetriever
from wrlib.retrieval.whitening import Whitening
from wrlib.search import store
from wrlib.search.adapting import AdaptedPages, read_adaptation
from wrlib.search.destinations import index_inputs
from wrlib.search.index import Eligible, Index
from wrlib.search.large.codes import BLOCK_ROWS, read_codes
from wrlib.search.store import Source

SHORTLIST, PER_MATCH = 1000, 10  # pages at least, and for each match that is asked for


class StoredRows(Sequence):
    """Some columns of each page, read when they are asked for, and passed to `make`."""

    def __init__(
        self,
        index: Path,
        encoding: store.Encoding,
        places: list[tuple[bytes, int]],
        columns: str,
        make: Callable,
    ) -> None:
        self.path, self.encoding, self.places = index, encoding, places
        self.columns, self.make = columns, make

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, row: Any) -> Any:
        return self.take(range(len(self))[row]) if isinstance(row, slice) else self.take([row])[0]

    def __iter__(self) -> Iterator:
        return (one for rows in _blocks(len(self)) for one in self.take(rows))

    def take(self, rows: Iterable[int]) -> list:
        select = f"SELECT {self.columns} FROM pages WHERE file = ? AND frame = ? AND ink"
        with store.open_database(self.path) as database:
            database.execute("BEGIN")  # one lock for all rows
            if store.read_about(database).encoding != self.encoding:
                raise ValueError(f"{self.path} has changed its model since it was opened: open it again")
            found = [database.execute(select, self.places[row]).fetchone() for row in rows]
        if None in found:
            raise ValueError(f"{self.path} has lost pages since it was opened: open it again")
        return [self.make(*cells) for cells in found]


class LargeIndex(Index):
    """Holds only the pages' names and codes. Asking for `embeddings` reads them all into memory."""

    exact = False

    def __init__(
        self, index: Path, database: sqlite3.Connection, retriever: DenseRetriever, coding: Whitening
    ) -> None:
        encoding, folder, labels = store.read_about(database)
        self._coding, self._adaptation = coding, read_adaptation(database)
        self._codes = read_codes(database, coding)
        self._places = self._codes.places
        count = "SELECT (SELECT count() FROM pages) - (SELECT count() FROM codes)"
        if waiting := database.execute(count).fetchone()[0]:
            message = f"{index}: {waiting:,} new pages are not searched until `wrlib index` has ended"
            warnings.warn(message, stacklevel=3)
        stored = partial(StoredRows, index.absolute(), encoding, self._places)
        self._embeddings = stored("embedding", lambda blob: np.frombuffer(blob, "<f2"))
        vars(self).update(  # the fields of `Index` are frozen
            folder=folder,
            retriever=retriever,
            pages=stored("file, frame, frames, columns", partial(store.stored_page, folder)),
            ink=stored("ink", int),
            sources=stored("stamp, hash", Source),
            inputs=index_inputs(index, folder, labels),
        )

    def __repr__(self) -> str:
        return f"LargeIndex({len(self.pages):,} pages of {self.folder})"

    @property
    def adaptation(self) -> Adaptation:
        return self._adaptation

    @cached_property
    def embeddings(self) -> Tensor:  # type: ignore[override]
        embeddings = torch.empty(len(self.pages), len(self._coding.mean), dtype=torch.float16)
        for rows in _blocks(len(self.pages)):
            embeddings[rows.start : rows.stop] = self.embeddings_of(rows)
        return embeddings

    @cached_property
    def adapted(self) -> AdaptedPages:  # type: ignore[override]
        blocks = map(self.embeddings_of, _blocks(len(self.pages)))
        lengths = [self.adaptation.lengths(embeddings.float()) for embeddings in blocks]
        return AdaptedPages(self.adaptation, torch.cat(lengths))

    def embeddings_of(self, rows: Sequence[int]) -> Tensor:
        return torch.from_numpy(np.stack(self._embeddings.take(rows)))

    def similarities(self, embedding: np.ndarray) -> np.ndarray:
        """Exact, and so as slow as reading the whole index."""
        return self._similarities(embedding, range(len(self.pages)))

    def nearest(self, embedding: np.ndarray, top: int, eligible: Eligible = iter) -> dict[int, float]:
        count = max(SHORTLIST, PER_MATCH * top)
        rows = sorted(islice(eligible(map(int, self._codes.ranking(embedding))), count))
        similarities = self._similarities(embedding, rows)
        return {rows[n]: float(similarities[n]) for n in np.argsort(-similarities, kind="stable")[:top]}

    def place(self, row: int) -> tuple[str, int]:
        file, frame = self._places[row]
        return os.path.join(self.folder, os.fsdecode(file)), frame

    def _row_at(self, path: str, frame: int) -> int | None:
        if not Path(path).is_relative_to(self.folder):
            return None
        place = os.fsencode(Path(path).relative_to(self.folder).as_posix()), frame
        row = bisect_left(self._places, place)
        return row if self._places[row : row + 1] == [place] else None

    def _similarities(self, embedding: np.ndarray, rows: Sequence[int]) -> np.ndarray:
        (query, offset), similarities = self.adaptation.probe(embedding), torch.empty(len(rows))
        for block in _blocks(len(rows)):
            plain = self.embeddings_of(rows[block.start : block.stop]).float()
            lengths = self.adaptation.lengths(plain)
            similarities[block.start : block.stop] = (plain @ query - offset) / lengths
        return similarities.clamp(-1, 1).numpy()


def _blocks(count: int) -> Iterator[range]:
    return (range(start, min(start + BLOCK_ROWS, count)) for start in range(0, count, BLOCK_ROWS))
