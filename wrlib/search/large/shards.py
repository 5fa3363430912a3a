"""Share the encoding out between cluster jobs. Each fills a database of its own, which the index then takes in."""

import shutil
import sqlite3
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from tqdm import tqdm

from wrlib.io.compute import choose_compute
from wrlib.search import store
from wrlib.search.encoding import encode_missing, incomplete_files

SHARDS, LOGS = ".shards", "slurm"  # within an index
LEAST_FILES, MOST_JOBS = 200, 500  # for a job; and in an array, of which SLURM allows 1,000 by default


@dataclass(frozen=True)
class Shard:
    index: Path
    files: list[str]
    device: str
    # A job that is queued again finds its work by this, and one left over from an earlier command shares none.
    name: str = field(default_factory=lambda: uuid4().hex)

    @property
    def folder(self) -> Path:
        return self.index / SHARDS / self.name


class EncodeShard:
    def __call__(self, shard: Shard) -> tuple[dict[str, str], list[str]]:
        """Why files were left out, and the warnings."""
        with store.open_database(shard.folder) as database, warnings.catch_warnings(record=True) as warned:
            encoding, folder, _ = store.read_about(database)
            retriever = store.load_retriever(shard.index, encoding, compute=choose_compute(shard.device))
            _, left_out = encode_missing(database, retriever, folder, shard.files, {})
        return left_out, [str(warning.message) for warning in warned]

    def checkpoint(self, shard: Shard) -> Any:
        """Called by submitit when the job is about to be killed. Each page is saved already."""
        from wrlib.io.cluster import submitit

        return submitit.helpers.DelayedSubmission(self, shard)


def encode_on_slurm(
    database: sqlite3.Connection, index: Path, files: list[str], device: str, settings: Mapping[str, Any]
) -> tuple[int, dict[str, str]]:
    """Like `encode_missing`."""
    from wrlib.io.cluster import map_on_slurm

    missing, count, failures = incomplete_files(database, files), 0, []
    left_out: dict[str, str] = {}
    size = max(LEAST_FILES, -(-len(missing) // MOST_JOBS))
    shards = [Shard(index.absolute(), missing[n : n + size], device) for n in range(0, len(missing), size)]
    for shard in shards:
        store.create_database(shard.folder, *store.read_about(database)[:2])
    ended = map_on_slurm(EncodeShard(), shards, settings, index / LOGS) if shards else ()
    for shard, result in tqdm(ended, "indexing", len(shards), unit="job", delay=2):
        count += _take_in(database, shard.folder)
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


def take_in_shards(database: sqlite3.Connection, index: Path) -> None:
    """Keep what the jobs of an interrupted command have done. It is then checked like the rest of the index."""
    for folder in sorted(filter(Path.is_dir, (index / SHARDS).glob("*"))):
        _take_in(database, folder)


def _take_in(database: sqlite3.Connection, shard: Path) -> int:
    """Returns the number of new pages. A shard that is damaged, or of another model, is only deleted."""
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
