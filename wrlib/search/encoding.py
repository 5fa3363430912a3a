"""Embed the pages that an index lacks, on this machine or as SLURM jobs.

Each page is committed as soon as it is embedded, so killing the command loses no work. Each SLURM job fills a
small database of its own, a *shard*, whose rows are then copied into the index.
"""

import math
import os
import shutil
import sqlite3
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from tqdm import tqdm

from wrlib.dense import DenseRetriever
from wrlib.io.compute import choose_compute
from wrlib.io.parallel import parallel_map
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page, count_frames
from wrlib.search import store
from wrlib.search.store import FileState, read_file_state

MOST_WORKERS = 16  # threads: decoding and binarising a scan take a core, even when a GPU runs the networks
SHARDS, LOGS = ".shards", "slurm"  # subfolders of the index
LEAST_FILES = 200  # scans for each SLURM job
MOST_JOBS = 500  # in one job array; by default SLURM allows 1,000


class EncodedPage(NamedTuple):
    ink: int = 0  # pixels
    embedding: bytes | None = None  # little-endian float16, or None if the page failed
    note: str = ""  # a remark on how the page was read, or why it failed
    blank: bool = False


def encode_missing(
    database: sqlite3.Connection,
    retriever: DenseRetriever,
    folder: Path,
    files: list[str],
    states: Mapping[str, FileState],
) -> tuple[int, dict[str, str]]:
    """Embed those pages of `files` that the index lacks. `states` spares hashing a file a second time.

    Return the number of new pages, and the reason for each page or file that was left out.
    """
    count, left_out = 0, {}

    def missing() -> Iterator[tuple[Page, tuple]]:
        for name in tqdm(_incomplete_files(database, files), desc="indexing", unit="file", delay=2):
            try:
                yield from _missing_pages(database, folder, name, states.get(name))
            except (ValueError, OSError) as error:
                left_out[name] = _cause(error, folder / name, folder)

    done = parallel_map(
        lambda task: (task, _encode_page(retriever, task[0], folder)), missing(), MOST_WORKERS
    )
    for (page, cells), encoded in done:
        # A blank page is remembered. Any other failure may be temporary, so the next update tries again.
        if encoded.embedding or encoded.blank:
            save_page(database, cells, encoded)
        if not encoded.embedding:
            left_out[page.name] = encoded.note
            continue
        count += 1
        if encoded.note:
            warnings.warn(f"{page.name}: {encoded.note}", stacklevel=2)
    return count, left_out


def save_page(database: sqlite3.Connection, cells: tuple, encoded: EncodedPage) -> None:
    with database:
        insert = "INSERT INTO pages VALUES (?, ?, ?, ?, ?, '{}', ?, ?)"
        database.execute(insert, [*cells, encoded.ink, encoded.embedding])


def _encode_page(retriever: DenseRetriever, page: Page, folder: Path) -> EncodedPage:
    try:
        writing = retriever.read(page)
        embedding = retriever.embed([writing.compared_ink]).astype("<f2").tobytes()
        return EncodedPage(int(writing.ink.sum()), embedding, writing.note)
    except (ValueError, OSError) as error:
        return EncodedPage(note=_cause(error, page, folder), blank=isinstance(error, BlankPage))


def _cause(error: Exception, subject: Page | Path, folder: Path) -> str:
    """Say why a page was left out. Paths are made relative, because `index --html` shows this to other people."""
    return str(error).removeprefix(f"{subject}: ").replace(f"{folder}{os.sep}", "")


def _incomplete_files(database: sqlite3.Connection, files: list[str]) -> list[str]:
    """Return those of `files` that have a page which is not in the index yet."""
    complete = database.execute("SELECT file FROM pages GROUP BY file HAVING count() = max(frames)")
    names = {os.fsdecode(file) for (file,) in complete}
    return [name for name in files if name not in names]


def _missing_pages(
    database: sqlite3.Connection, folder: Path, name: str, state: FileState | None
) -> list[tuple[Page, tuple]]:
    """Return each page of this file that the index lacks, with the first five cells of its future row."""
    file = os.fsencode(name)
    done = dict(database.execute("SELECT frame, frames FROM pages WHERE file = ?", [file]).fetchall())
    frames = max(done.values(), default=0) or count_frames(folder / name)
    state = state or read_file_state(folder / name)
    return [
        (store.stored_page(folder, file, frame, frames), (file, frame, frames, *state))
        for frame in range(frames)
        if frame not in done
    ]


@dataclass(frozen=True)
class Shard:
    """The work of one SLURM job."""

    index: Path
    files: list[str]
    device: str
    # A requeued job finds its database by this name. It is random so that jobs of two commands never share one.
    name: str = field(default_factory=lambda: uuid4().hex)

    @property
    def folder(self) -> Path:
        return self.index / SHARDS / self.name


class EncodeShard:
    """The function that a SLURM job runs. It is a class because submitit looks for a method `checkpoint`."""

    def __call__(self, shard: Shard) -> tuple[dict[str, str], list[str]]:
        """Return the reason for each page that was left out, and the warnings that were given."""
        with store.open_database(shard.folder) as database, warnings.catch_warnings(record=True) as warned:
            encoding, folder, _ = store.read_about(database)
            retriever = store.load_index_model(shard.index, encoding, compute=choose_compute(shard.device))
            _, left_out = encode_missing(database, retriever, folder, shard.files, {})
        return left_out, [str(warning.message) for warning in warned]

    def checkpoint(self, shard: Shard) -> Any:
        """Queue the job again when it is preempted or runs out of time. Its pages are saved already."""
        from wrlib.io.cluster import submitit

        return submitit.helpers.DelayedSubmission(self, shard)


def encode_on_slurm(
    database: sqlite3.Connection, index: Path, files: list[str], device: str, settings: Mapping[str, Any]
) -> tuple[int, dict[str, str]]:
    """Do what `encode_missing` does, in SLURM jobs with these sbatch `settings`, and wait for them."""
    from wrlib.io.cluster import map_on_slurm

    missing, count, failures = _incomplete_files(database, files), 0, []
    left_out: dict[str, str] = {}
    size = max(LEAST_FILES, math.ceil(len(missing) / MOST_JOBS))
    shards = [Shard(index.absolute(), missing[n : n + size], device) for n in range(0, len(missing), size)]
    encoding, folder, _ = store.read_about(database)
    for shard in shards:
        store.create_database(shard.folder, encoding, folder)
    ended = map_on_slurm(EncodeShard(), shards, settings, index / LOGS) if shards else ()
    for shard, result in tqdm(ended, "indexing", len(shards), unit="job", delay=2):
        count += _merge_shard(database, shard.folder)
        if isinstance(result, ChildProcessError):
            failures.append(result)
            continue
        left_out |= result[0]
        for message in result[1]:
            warnings.warn(message, stacklevel=2)
    if failures:
        raise ChildProcessError(
            f"{len(failures)} of {len(shards)} jobs failed, and the same command carries on: {failures[0]}"
        )
    return count, left_out


def merge_leftover_shards(database: sqlite3.Connection, index: Path) -> None:
    """Copy into the index what the jobs of an interrupted command had finished."""
    for folder in sorted(filter(Path.is_dir, (index / SHARDS).glob("*"))):
        _merge_shard(database, folder)


def _merge_shard(database: sqlite3.Connection, shard: Path) -> int:
    """Copy a shard's pages into the index, delete the shard, and return the number of new pages.

    Nothing is copied from a shard that is damaged, or was made with another model.
    """
    rows = []
    with suppress(ValueError, FileNotFoundError), store.open_database(shard) as own:
        store.check_integrity(own)
        if store.read_about(own).encoding == store.read_about(database).encoding:
            rows = own.execute("SELECT * FROM pages").fetchall()
    with database:
        insert = "INSERT OR IGNORE INTO pages VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        count = sum(database.execute(insert, row).rowcount * bool(row[-1]) for row in rows)
    shutil.rmtree(shard)
    return count
