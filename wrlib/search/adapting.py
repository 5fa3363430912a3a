"""Keep an index's adaptation up to date with its pages. The index holds plain embeddings, and adapts when it ranks."""

import hashlib
import sqlite3
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from wrlib.dense.adaptation import (
    KEY_VALUES,
    SAMPLE_PAGES,
    Adaptation,
    fit_adaptation,
    pages_used,
    sample_key,
)
from wrlib.dense.retriever import WholePageRetriever
from wrlib.io.parallel import parallel_map
from wrlib.search import store
from wrlib.search.large import codes

BLOCK_ROWS = 1024


@dataclass(frozen=True)
class AdaptedPages:
    adaptation: Adaptation
    lengths: Tensor  # (pages,): of each page's `Adaptation.linear`


def update_adaptation(database: sqlite3.Connection, retriever: WholePageRetriever, folder: Path) -> None:
    """Fit again if the pages that count have changed, and store each page's adapted length, or else its code."""
    database.executescript(codes.SCHEMA)
    rows = _rows_by_key(database)
    used, is_large = pages_used(rows), len(rows) >= codes.LEAST_PAGES
    parts = _sample_parts(database, retriever, folder, {key: rows[key] for key in used[:SAMPLE_PAGES]})
    basis = hashlib.sha256(repr((used, list(parts), len(used) == len(rows))).encode()).hexdigest()

    def embedding_of(key: bytes) -> np.ndarray:
        (blob,) = database.execute("SELECT embedding FROM pages WHERE rowid = ?", [rows[key]]).fetchone()
        return np.frombuffer(blob, "<f2")

    stored_basis, adaptation, lengths = _read(database)
    if basis != stored_basis:
        adaptation, lengths = fit_adaptation(rows, embedding_of, parts.get), {}
    measured = [] if is_large or not adaptation else list(rows)  # a large index measures only its shortlist
    missing = [key for key in measured if key not in lengths]
    for keys in (missing[start : start + BLOCK_ROWS] for start in range(0, len(missing), BLOCK_ROWS)):
        embeddings = torch.from_numpy(np.stack([*map(embedding_of, keys)]))
        lengths |= zip(keys, cast(Adaptation, adaptation).lengths(embeddings.float()).tolist(), strict=True)
    with database:
        if basis != stored_basis or missing or len(lengths) != len(measured):
            _write(database, basis, adaptation, {key: lengths[key] for key in measured})
        codes.update_codes(database, adaptation.by_parts if adaptation and is_large else None, len(rows))


def read_adaptation(database: sqlite3.Connection) -> Adaptation:
    """That of an index which must have one."""
    if not (adaptation := _read(database)[1]):
        raise sqlite3.DatabaseError("its adaptation is missing")
    return adaptation


def read_adapted_pages(database: sqlite3.Connection, embeddings: Tensor) -> AdaptedPages | None:
    """None if the index has no adaptation. `embeddings` (pages, D) are those of the index."""
    _, adaptation, known = _read(database)
    if not adaptation:
        return None
    lengths = torch.tensor([known.get(sample_key(row), 0.0) for row in embeddings.numpy()])
    for rows in (lengths == 0).nonzero()[:, 0].split(BLOCK_ROWS):  # the pages of an update that has not ended
        lengths[rows] = adaptation.lengths(embeddings[rows].float())
    return AdaptedPages(adaptation, lengths)


def _rows_by_key(database: sqlite3.Connection) -> dict[bytes, int]:
    """A page that has a code has its key there, so its embedding need not be read."""
    head = f"CASE WHEN key IS NULL THEN substr(embedding, 1, {2 * KEY_VALUES}) END"
    select = f"SELECT key, {head}, pages.rowid FROM pages LEFT JOIN codes USING (file, frame) WHERE ink"
    return {key or sample_key(np.frombuffer(head, "<f2")): row for key, head, row in database.execute(select)}


def _write(
    database: sqlite3.Connection, basis: str, adaptation: Adaptation | None, lengths: dict[bytes, float]
) -> None:
    database.execute("DELETE FROM adaptation")
    if adaptation:
        tensors = safetensors.torch.save({k: v.contiguous() for k, v in adaptation.tensors().items()})
        row = basis, tensors, b"".join(lengths), np.array(list(lengths.values()), "<f4").tobytes()
        database.execute("INSERT INTO adaptation VALUES (?, ?, ?, ?, ?)", [*row, _checksum(*row[1:])])


def _read(database: sqlite3.Connection) -> tuple[str, Adaptation | None, dict[bytes, float]]:
    """A hash of what the adaptation was fitted on, the adaptation, and the lengths by `sample_key`."""
    for basis, tensors, keys, lengths, checksum in database.execute("SELECT * FROM adaptation").fetchall():
        if checksum != _checksum(tensors, keys, lengths):
            raise sqlite3.DatabaseError("its adaptation has been overwritten")
        by_key = zip(np.frombuffer(keys, "V8").tolist(), np.frombuffer(lengths, "<f4").tolist(), strict=True)
        return basis, Adaptation.from_tensors(safetensors.torch.load(tensors)), dict(by_key)
    return "", None, {}


def _checksum(*blobs: bytes) -> int:
    return sum(map(zlib.crc32, blobs))


def _sample_parts(
    database: sqlite3.Connection, retriever: WholePageRetriever, folder: Path, sample: dict[bytes, int]
) -> dict[bytes, np.ndarray]:
    """The parts of the pages in `sample` (key -> row), which are then the only ones that the index keeps."""
    stored = dict(database.execute("SELECT key, parts FROM parts").fetchall())
    select = "SELECT file, frame, frames FROM pages WHERE rowid = ?"
    missing = {
        key: store.stored_page(folder, *database.execute(select, [row]).fetchone())
        for key, row in sample.items()
        if key not in stored
    }

    def describe(key: bytes) -> bytes | None:
        with suppress(ValueError, OSError):  # a page on a disk that is not mounted stays out of the sample
            return retriever.parts_of(missing[key], key).astype("<f2").tobytes()
        return None

    new = {key: blob for key, blob in zip(missing, parallel_map(describe, missing), strict=True) if blob}
    with database:
        database.executemany(
            "DELETE FROM parts WHERE key = ?", [[key] for key in stored if key not in sample]
        )
        database.executemany("INSERT INTO parts VALUES (?, ?)", new.items())
    blobs, sizes = stored | new, retriever.sizes
    return {key: np.frombuffer(blobs[key], "<f2").reshape(sizes, 2, -1) for key in sample if key in blobs}
