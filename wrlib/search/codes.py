"""Binary codes, by which a search of a large index picks the few pages that it reads from disk.

A page's code has one bit for each dimension: the sign of its whitened embedding. The Hamming distance between two
codes follows the angle between the embeddings (locality-sensitive hashing), closely enough for a shortlist. For
that purpose the whitening need not follow every change of the adaptation, so adding pages leaves old codes valid.
"""

import sqlite3
import zlib
from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from tqdm import tqdm

from wrlib.dense.adaptation import sample_key
from wrlib.io.parallel import parallel_map
from wrlib.retrieval.whitening import Whitening
from wrlib.search.store import has_table

LEAST_PAGES = 50_000  # an index with this many different pages counts as large, and gets codes
GROWTH = 2  # when the index has grown by this factor, all pages are coded again with the current whitening
BLOCK_ROWS = 4096  # pages that are coded, or compared with a query, at once

# `coding` has one row: the whitening, and the number of pages when it was chosen. `codes` has a row for each row of
# `pages`, and the triggers keep the two in step. A blank page has neither a key nor a code.
SCHEMA = """
CREATE TABLE IF NOT EXISTS coding (pages INTEGER, tensors BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS codes (
    file BLOB, frame INTEGER, key BLOB, code BLOB, PRIMARY KEY (file, frame)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS drop_code AFTER DELETE ON pages BEGIN
    DELETE FROM codes WHERE file = old.file AND frame = old.frame;
END;
CREATE TRIGGER IF NOT EXISTS rename_code AFTER UPDATE OF file ON pages WHEN new.file != old.file BEGIN
    UPDATE codes SET file = new.file WHERE file = old.file AND frame = old.frame;
END;
"""


def encode(whitening: Whitening, embeddings: np.ndarray) -> np.ndarray:
    """Turn unadapted embeddings (N, D) into codes, as uint8 (N, ⌈D / 8⌉)."""
    centred = torch.from_numpy(embeddings).float() - whitening.mean
    return np.packbits(whitening.rescale(centred).numpy() > 0, axis=1)


@dataclass(frozen=True)
class PageCodes:
    """The codes of all searchable pages, in memory.

    NumPy compares them about as fast as FAISS would. FAISS is avoided because on macOS its OpenMP library
    crashes beside PyTorch's.
    """

    whitening: Whitening
    places: list[tuple[bytes, int]]  # each page's file and frame, sorted
    blocks: list[np.ndarray]  # uint64 (words, pages): the codes as columns, which NumPy sums faster than rows

    def ranking(self, embedding: np.ndarray) -> np.ndarray:
        """Return the rows of all pages, ordered by the Hamming distance of their codes to this embedding's."""
        query = _as_words(encode(self.whitening, embedding[None]))
        distances = parallel_map(lambda block: np.bitwise_count(block ^ query).sum(0, np.uint16), self.blocks)
        return np.argsort(np.concatenate(list(distances)), kind="stable")


def has_codes(database: sqlite3.Connection) -> bool:
    return has_table(database, "coding") and bool(database.execute("SELECT 1 FROM coding").fetchall())


def count_uncoded(database: sqlite3.Connection) -> int:
    """Count the pages that an unfinished update has embedded, but not coded yet."""
    return database.execute("SELECT (SELECT count() FROM pages) - (SELECT count() FROM codes)").fetchone()[0]


def read_codes(database: sqlite3.Connection) -> PageCodes:
    places, blocks = [], []
    cursor = database.execute("SELECT file, frame, code FROM codes WHERE code NOT NULL ORDER BY file, frame")
    while rows := cursor.fetchmany(BLOCK_ROWS):
        places += [(file, frame) for file, frame, _ in rows]
        codes = np.frombuffer(b"".join(code for _, _, code in rows), np.uint8)
        blocks.append(_as_words(codes.reshape(len(rows), -1)))
    return PageCodes(_read_coding(database)[1], places, blocks)


def _as_words(codes: np.ndarray) -> np.ndarray:
    """Repack codes from uint8 (pages, bytes) to uint64 (words, pages)."""
    return np.pad(codes, [(0, 0), (0, -codes.shape[1] % 8)]).view(np.uint64).T.copy()


def _read_coding(database: sqlite3.Connection) -> tuple[int, Whitening]:
    """Return the number of pages at the time when the codes' whitening was chosen, and that whitening."""
    pages, tensors, checksum = database.execute("SELECT * FROM coding").fetchone()
    if checksum != zlib.crc32(tensors):
        raise sqlite3.DatabaseError("the whitening of its codes has been overwritten")
    return pages, Whitening.from_tensors(safetensors.torch.load(tensors))


def update_codes(database: sqlite3.Connection, current: Whitening | None, pages: int) -> None:
    """Give a code to each page that lacks one, or delete all codes if `current` is None. The caller commits.

    `current` is the whitening of the index's present adaptation, and `pages` its number of different pages.
    """
    before, whitening = _read_coding(database) if has_codes(database) else (0, None)
    if not (current and whitening and pages < GROWTH * before):
        database.execute("DELETE FROM codes")
        database.execute("DELETE FROM coding")
        if not (whitening := current):
            return
        tensors = safetensors.torch.save({k: v.contiguous() for k, v in whitening.tensors().items()})
        database.execute("INSERT INTO coding VALUES (?, ?, ?)", [pages, tensors, zlib.crc32(tensors)])
    new = database.execute("SELECT file, frame FROM pages EXCEPT SELECT file, frame FROM codes").fetchall()
    for start in tqdm(range(0, len(new), BLOCK_ROWS), "coding", unit_scale=BLOCK_ROWS, delay=2):
        _code_pages(database, whitening, new[start : start + BLOCK_ROWS])


def _code_pages(database: sqlite3.Connection, whitening: Whitening, places: list[tuple[bytes, int]]) -> None:
    select = "SELECT embedding FROM pages WHERE file = ? AND frame = ?"
    blobs = {place: blob for place in places if (blob := database.execute(select, place).fetchone()[0])}
    rows: dict[tuple[bytes, int], tuple] = dict.fromkeys(places, (None, None))
    if blobs:
        embeddings = np.stack([np.frombuffer(blob, "<f2") for blob in blobs.values()])
        coded = zip(map(sample_key, embeddings), map(bytes, encode(whitening, embeddings)), strict=True)
        rows |= zip(blobs, coded, strict=True)
    database.executemany("INSERT INTO codes VALUES (?, ?, ?, ?)", [(*at, *row) for at, row in rows.items()])
