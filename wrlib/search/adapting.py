"""Fit the adaptation of an index to its pages, and store it. `wrlib.dense.adaptation` has the method itself.

The index keeps its embeddings unadapted, because the adaptation changes as pages come and go. A search adapts
only the query, and then needs one number for each page: the length of its adapted embedding, which is stored here.
Pages are identified by their `sample_key`, a hash of the embedding, so renaming a file changes nothing.
"""

import hashlib
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from wrlib.dense import DenseRetriever
from wrlib.dense.adaptation import (
    KEY_VALUES,
    SAMPLE_PAGES,
    Adaptation,
    fit_adaptation,
    pages_used,
    sample_key,
)
from wrlib.io.parallel import parallel_map
from wrlib.search import codes, store

BLOCK_ROWS = 1024  # pages whose lengths are computed at once


def update_adaptation(database: sqlite3.Connection, retriever: DenseRetriever, folder: Path) -> None:
    """Fit the adaptation again if the pages on which it depends have changed.

    Then store each page's adapted length, or in a large index each page's binary code.
    """
    database.executescript(codes.SCHEMA)
    rows = _rows_by_key(database)
    used, is_large = pages_used(rows), len(rows) >= codes.LEAST_PAGES
    parts = _update_parts(database, retriever, folder, {key: rows[key] for key in used[:SAMPLE_PAGES]})
    basis = hashlib.sha256(repr((used, list(parts), len(used) == len(rows))).encode()).hexdigest()

    def embedding_of(key: bytes) -> np.ndarray:
        (blob,) = database.execute("SELECT embedding FROM pages WHERE rowid = ?", [rows[key]]).fetchone()
        return np.frombuffer(blob, "<f2")

    stored_basis, adaptation, stored_lengths = _read(database)
    if basis != stored_basis:
        adaptation, stored_lengths = fit_adaptation(rows, embedding_of, parts.get), {}
    lengths = {}
    if adaptation and not is_large:  # a search of a large index computes the lengths of its shortlist
        lengths = {key: stored_lengths.get(key, 0.0) for key in rows}
        missing = [key for key in rows if key not in stored_lengths]
        for keys in (missing[start : start + BLOCK_ROWS] for start in range(0, len(missing), BLOCK_ROWS)):
            embeddings = torch.from_numpy(np.stack([*map(embedding_of, keys)]))
            lengths |= zip(keys, adaptation.lengths(embeddings.float()).tolist(), strict=True)
    with database:
        if basis != stored_basis or lengths != stored_lengths:
            _write(database, basis, adaptation, lengths)
        codes.update_codes(database, adaptation.by_parts if adaptation and is_large else None, len(rows))


def read_adaptation(database: sqlite3.Connection) -> Adaptation | None:
    return _read(database)[1]


def read_with_lengths(
    database: sqlite3.Connection, embeddings: Tensor
) -> tuple[Adaptation | None, Tensor | None]:
    """Return the adaptation, if there is one, and the adapted length of each of the index's `embeddings`."""
    _, adaptation, stored_lengths = _read(database)
    if not adaptation:
        return None, None
    lengths = torch.tensor([stored_lengths.get(sample_key(row), 0.0) for row in embeddings.numpy()])
    # The pages of an unfinished update have no stored length yet.
    for rows in (lengths == 0).nonzero()[:, 0].split(BLOCK_ROWS):
        lengths[rows] = adaptation.lengths(embeddings[rows].float())
    return adaptation, lengths


def _rows_by_key(database: sqlite3.Connection) -> dict[bytes, int]:
    """Map each page's key to its SQLite rowid. Keys that the table `codes` holds need not be computed again."""
    head = f"CASE WHEN key IS NULL THEN substr(embedding, 1, {2 * KEY_VALUES}) END"
    select = f"SELECT key, {head}, pages.rowid FROM pages LEFT JOIN codes USING (file, frame) WHERE ink"
    return {key or sample_key(np.frombuffer(head, "<f2")): row for key, head, row in database.execute(select)}


def _update_parts(
    database: sqlite3.Connection, retriever: DenseRetriever, folder: Path, sample: dict[bytes, int]
) -> dict[bytes, np.ndarray]:
    """Make the table `parts` hold the pages in `sample`, which maps keys to rowids, and return their parts.

    A page's parts are the embeddings of its two halves at several sizes, with shape (sizes, 2, D).
    """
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
        database.executemany("DELETE FROM parts WHERE key = ?", [[key] for key in stored.keys() - sample])
        database.executemany("INSERT INTO parts VALUES (?, ?)", new.items())
    blobs, sizes = stored | new, retriever.sizes
    return {key: np.frombuffer(blobs[key], "<f2").reshape(sizes, 2, -1) for key in sample if key in blobs}


def _write(
    database: sqlite3.Connection, basis: str, adaptation: Adaptation | None, lengths: dict[bytes, float]
) -> None:
    database.execute("DELETE FROM adaptation")
    if adaptation:
        tensors = safetensors.torch.save({k: v.contiguous() for k, v in adaptation.tensors().items()})
        row = basis, tensors, b"".join(lengths), np.array(list(lengths.values()), "<f4").tobytes()
        database.execute("INSERT INTO adaptation VALUES (?, ?, ?, ?, ?)", [*row, _checksum(*row[1:])])


def _read(database: sqlite3.Connection) -> tuple[str, Adaptation | None, dict[bytes, float]]:
    """Return the basis (a hash of the pages that were fitted on), the adaptation, and the lengths by key."""
    for basis, tensors, keys, lengths, checksum in database.execute("SELECT * FROM adaptation").fetchall():
        if checksum != _checksum(tensors, keys, lengths):
            raise sqlite3.DatabaseError("its adaptation has been overwritten")
        by_key = zip(np.frombuffer(keys, "V8").tolist(), np.frombuffer(lengths, "<f4").tolist(), strict=True)
        return basis, Adaptation.from_tensors(safetensors.torch.load(tensors)), dict(by_key)
    return "", None, {}


def _checksum(*blobs: bytes) -> int:
    return sum(map(zlib.crc32, blobs))
