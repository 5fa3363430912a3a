"""Encode the pages that an index lacks. Each is saved at once, so that killing the command loses nothing."""

import os
import sqlite3
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from wrlib.dense.retriever import DenseRetriever
from wrlib.io.parallel import parallel_map
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page, count_frames
from wrlib.search import store
from wrlib.search.store import Source, read_source

MOST_WORKERS = 16  # reading a scan and binarising it take a core, also beside a GPU
ToRead = tuple[Page, tuple]  # a page, and the first five cells of its row


class Encoded(NamedTuple):
    ink: int = 0
    embedding: bytes | None = None
    note: str = ""  # without an embedding, the cause
    blank: bool = False


def encode_page(retriever: DenseRetriever, page: Page) -> Encoded:
    """Runs in a worker thread."""
    try:
        writing = retriever.read(page)
        embedding = retriever.embed([writing.compared_ink]).astype("<f2").tobytes()
        return Encoded(int(writing.ink.sum()), embedding, writing.note)
    except (ValueError, OSError) as error:
        return Encoded(note=str(error).removeprefix(f"{page}: "), blank=isinstance(error, BlankPage))


def save_page(database: sqlite3.Connection, row: tuple, encoded: Encoded) -> None:
    with database:
        insert = "INSERT INTO pages VALUES (?, ?, ?, ?, ?, '{}', ?, ?)"
        database.execute(insert, [*row, encoded.ink, encoded.embedding])


def encode_missing(
    database: sqlite3.Connection,
    retriever: DenseRetriever,
    folder: Path,
    files: list[str],
    sources: Mapping[str, Source],
) -> tuple[int, dict[str, str]]:
    """The number of pages encoded, and why others were left out. `sources` has the files already hashed."""
    count, left_out = 0, {}

    def missing() -> Iterator[ToRead]:
        for name in tqdm(incomplete_files(database, files), desc="indexing", unit="file", delay=2):
            try:
                yield from _missing_pages(database, folder, name, sources.get(name))
            except (ValueError, OSError) as error:
                left_out[name] = str(error).removeprefix(f"{folder / name}: ")

    done = parallel_map(lambda one: (one, encode_page(retriever, one[0])), missing(), MOST_WORKERS)
    for (page, row), encoded in done:
        if encoded.embedding or encoded.blank:  # any other cause may pass, so it is tried again next time
            save_page(database, row, encoded)
        if not encoded.embedding:
            left_out[page.name] = encoded.note
            continue
        count += 1
        if encoded.note:
            warnings.warn(f"{page.name}: {encoded.note}", stacklevel=2)
    return count, left_out


def incomplete_files(database: sqlite3.Connection, files: list[str]) -> list[str]:
    """Those of `files` of which the index lacks a page."""
    complete = database.execute("SELECT file FROM pages GROUP BY file HAVING count() = max(frames)")
    names = {os.fsdecode(file) for (file,) in complete}
    return [name for name in files if name not in names]


def _missing_pages(
    database: sqlite3.Connection, folder: Path, name: str, source: Source | None
) -> list[ToRead]:
    file = os.fsencode(name)
    done = dict(database.execute("SELECT frame, frames FROM pages WHERE file = ?", [file]).fetchall())
    frames = max(done.values(), default=0) or count_frames(folder / name)
    source = source or read_source(folder / name)
    return [
        (store.stored_page(folder, file, frame, frames), (file, frame, frames, *source))
        for frame in range(frames)
        if frame not in done
    ]
