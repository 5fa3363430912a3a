"""`wrlib index`: bring an index up to date with its folder. Each page is saved as soon as it is encoded."""

import json
import os
import sqlite3
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from tqdm import tqdm

from wrlib.io.files import content_hash
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import apply_labels, find_label_file, list_files
from wrlib.pages.ink import BLANK
from wrlib.pages.labels import read_labels
from wrlib.pages.layout_files import with_layout_file
from wrlib.pages.scans import Page, count_frames
from wrlib.pages.writing import read_writing
from wrlib.retrieval.dense import DenseRetriever
from wrlib.search import store

ToRead = tuple[Page, tuple]  # a page, and the first five cells of its row


class Encoded(NamedTuple):
    ink: int = 0
    embedding: bytes | None = None
    note: str = ""  # without an embedding, the cause


@dataclass
class Update:
    pages: int = 0  # that can now be searched
    encoded: int = 0
    dropped: int = 0  # files that are gone
    left_out: dict[str, str] = field(default_factory=dict)  # name -> cause

    def __str__(self) -> str:
        return (
            f"{self.pages:,} pages ({self.encoded:,} new or changed, {len(self.left_out):,} left out, "
            f"{self.dropped:,} deleted files dropped)"
        )


def update_index(folder: Path, index: Path, model: Path | None = None, labels: Path | None = None) -> Update:
    """An existing index keeps its model, and its label file unless another is given."""
    files, update = list_files(Path(folder)), Update()
    folder, index = Path(folder).resolve(), Path(index)
    if labels:
        read_labels(Path(labels), required=False)  # a bad one should stop the work before it starts
    if index.exists() and not (index.is_dir() and _is_index_or_empty(index)):
        raise FileExistsError(f"{index} exists and is not an index: give --out a new name")
    index.mkdir(parents=True, exist_ok=True)
    with FileLock(index / store.LOCK_FILE):
        if not (index / store.DATABASE).exists():
            store.create(index, folder, model)
        with store.connect(index, model) as (database, retriever):
            update.dropped = _drop_deleted(database, index, folder, files)
            progress = tqdm(files, desc="indexing", unit="file", delay=2)
            wanted = (page for name in progress for page in _unread_pages(database, folder, name, update))
            for (page, row), encoded in parallel_map(lambda one: (one, _encode(retriever, one[0])), wanted):
                _add(database, page, row, encoded, update)
            blank = database.execute("SELECT file, frame, frames FROM pages WHERE NOT ink")
            update.left_out |= {store.stored_page(folder, *row).name: BLANK for row in blank}
            (update.pages,) = database.execute("SELECT count() FROM pages WHERE ink").fetchone()
            database.commit()
            try:
                _label(database, folder, labels)
            except (ValueError, FileNotFoundError) as error:
                if labels:
                    raise
                warnings.warn(f"{error}. The index keeps the labels that it had", stacklevel=2)
    return update


def _is_index_or_empty(index: Path) -> bool:
    return any((index / name).exists() for name in (store.DATABASE, store.LOCK_FILE)) or not any(
        index.iterdir()
    )


def _drop_deleted(database: sqlite3.Connection, index: Path, folder: Path, files: list[str]) -> int:
    """A collection may move, but indexing another one must not empty the index."""
    known = {file for (file,) in database.execute("SELECT DISTINCT file FROM pages")}
    gone = known - set(map(os.fsencode, files))
    (before,) = database.execute("SELECT folder FROM about").fetchone()
    if len(gone) > len(known) / 2 and before != os.fsencode(folder):
        raise ValueError(
            f"{index} is the index of {os.fsdecode(before)}, and {folder} lacks most of its files: "
            "give --out a new name"
        )
    database.executemany("DELETE FROM pages WHERE file = ?", [(file,) for file in gone])
    database.execute("UPDATE about SET folder = ?", [os.fsencode(folder)])
    return len(gone)


def _unread_pages(database: sqlite3.Connection, folder: Path, name: str, update: Update) -> Iterator[ToRead]:
    path, file = folder / name, os.fsencode(name)
    stored = database.execute("SELECT frames, stamp, hash FROM pages WHERE file = ?", [file]).fetchone()
    frames, old_stamp, digest = stored or (0, "", "")
    try:
        parts = with_layout_file(path)
        stamp = str([(status.st_size, status.st_mtime_ns) for status in map(os.stat, parts)])
        if stamp != old_stamp:  # a file that was only copied or touched keeps its hash, and so its pages
            digest = " ".join(map(content_hash, parts))
            database.execute("DELETE FROM pages WHERE file = ? AND hash != ?", [file, digest])
            database.execute("UPDATE pages SET stamp = ? WHERE file = ?", [stamp, file])
            frames = count_frames(path)
    except (ValueError, OSError) as error:
        update.left_out[name] = str(error).removeprefix(f"{path}: ")
        return
    done = {frame for (frame,) in database.execute("SELECT frame FROM pages WHERE file = ?", [file])}
    for frame in sorted(set(range(frames)) - done):
        yield store.stored_page(folder, file, frame, frames), (file, frame, frames, stamp, digest)


def _encode(retriever: DenseRetriever, page: Page) -> Encoded:
    try:
        writing = read_writing(page)
        return Encoded(
            int(writing.ink.sum()), retriever.embed([writing.ink]).astype("<f2").tobytes(), writing.note
        )
    except (ValueError, OSError) as error:
        return Encoded(note=str(error).removeprefix(f"{page}: "))


def _add(database: sqlite3.Connection, page: Page, row: tuple, encoded: Encoded, update: Update) -> None:
    if encoded.embedding:
        update.encoded += 1
        if encoded.note:
            warnings.warn(f"{page.name}: {encoded.note}", stacklevel=3)
    elif encoded.note != BLANK:  # not stored, so tried again next time: the cause may pass
        update.left_out[page.name] = encoded.note
        return
    database.execute(
        "INSERT INTO pages VALUES (?, ?, ?, ?, ?, '{}', ?, ?)", [*row, encoded.ink, encoded.embedding]
    )
    database.commit()


def _label(database: sqlite3.Connection, folder: Path, given: Path | None) -> None:
    (kept,) = database.execute("SELECT labels FROM about").fetchone()
    labels = given or (Path(os.fsdecode(kept)) if kept else find_label_file(folder))
    rows = database.execute("SELECT file, frame, frames FROM pages").fetchall()
    if not labels or not rows:
        return
    pages = [store.stored_page(folder, *row) for row in rows]
    for page, (file, frame, _) in zip(apply_labels(pages, Path(labels), False), rows, strict=True):
        columns = json.dumps(({"writer": page.writer} if page.writer else {}) | dict(page.columns))
        change = "UPDATE pages SET columns = ?1 WHERE file = ?2 AND frame = ?3 AND columns != ?1"
        database.execute(change, [columns, file, frame])
    if given:
        database.execute("UPDATE about SET labels = ?", [os.fsencode(Path(given).resolve())])
