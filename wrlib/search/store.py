"""Recognise the files from which a page was encoded: quickly by their size and times, surely by their hashes.

An index on disk: a folder with an SQLite file, and its own copy of the model that filled it.

SQLite keeps its default rollback journal, since write-ahead logging works neither on a network disk nor in
a read-only folder. A commit thus locks readers out: never read a scan while a transaction is open.
"""

import ast
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from wrlib.dense import retriever as dense
from wrlib.dense.retriever import DenseRetriever, load_dense
from wrlib.io.compute import Compute
from wrlib.io.files import atomic_write, content_hash
from wrlib.io.model_files import MODEL_FILE, find_model
from wrlib.pages.collections import page_name
from wrlib.pages.layout_files import with_layout_file
from wrlib.pages.scans import Page


class Source(NamedTuple):
    """The state of a scan and of its layout file, if it has one."""

    stamp: str  # [(size, mtime, ctime), ...]; format 1 may lack the ctime
    hash: str  # the SHA-256 of each, separated by a space

    @property
    def scan_hash(self) -> str:
        return self.hash.partition(" ")[0]

    @property
    def last_changed(self) -> int:
        """The scan's latest known time, in nanoseconds."""
        return ast.literal_eval(self.stamp)[0][-1] if self.stamp else 0


def read_source(scan: Path, known: Source | None = None) -> Source:
    """The present state of a scan. Its bytes are not read if it still has the stamp of `known`."""
    parts = with_layout_file(scan.absolute())
    # The ctime tells apart two files of one size and date that have swapped their names.
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, parts)]
    if known and known.stamp in (str(stamps), str([stamp[:2] for stamp in stamps])):
        return known
    return Source(str(stamps), " ".join(map(_hash, parts, stamps)))


@lru_cache(maxsize=256)
def _hash(path: Path, stamp: tuple[int, ...]) -> str:
    """Cached by the stamp, since every page of a large PDF may be a query or a match."""
    return content_hash(path)


FORMAT_VERSION = 2
FORMAT_1_PREPARATION = "line-pitch"  # the only one that there was, so format 1 does not record it
DATABASE, LOCK_FILE = "index.sqlite", ".lock"
UPGRADE_FOLDER = ".upgrade"  # within an index: the unfinished index that is to replace it
# Paths are bytes, since not every file name is valid text. A blank page has no embedding.
# The last two tables stay empty unless the model adapts: see `wrlib.search.adapting`.
SCHEMA = """
CREATE TABLE about (format_version INTEGER, model TEXT, folder BLOB, labels BLOB, preparation TEXT);
CREATE TABLE pages (
    file BLOB, frame INTEGER, frames INTEGER, stamp TEXT, hash TEXT, columns TEXT, ink INTEGER, embedding BLOB,
    PRIMARY KEY (file, frame)
);
CREATE TABLE parts (key BLOB PRIMARY KEY, parts BLOB);
CREATE TABLE adaptation (basis TEXT, tensors BLOB, keys BLOB, lengths BLOB, checksum INTEGER);
"""


class Encoding(NamedTuple):
    """How an index was encoded. Only embeddings of one encoding can be compared."""

    format_version: int
    model: str  # its fingerprint
    preparation: str


class About(NamedTuple):
    encoding: Encoding
    folder: Path  # of the scans
    labels: Path | None  # a label file that was given, and is remembered


def encoding_of(retriever: DenseRetriever) -> Encoding:
    """The encoding of a new index made with this model."""
    return Encoding(FORMAT_VERSION, retriever.fingerprint, retriever.preparation)


def create(index: Path, folder: Path, model: Path | None, compute: Compute | None = None) -> None:
    """Make an empty index. The database is written last and whole, so a folder that has one is an index."""
    model = model or dense.SHIPPED
    encoding = encoding_of(load_dense(model, compute))
    with atomic_write(index / MODEL_FILE) as temporary:
        shutil.copyfile(find_model(Path(model)), temporary)
    create_database(index, encoding, folder)


def create_database(index: Path, encoding: Encoding, folder: Path) -> None:
    version, fingerprint, preparation = encoding
    with atomic_write(index / DATABASE) as temporary, _connection(temporary, index) as database:
        database.executescript(SCHEMA)
        about = version, fingerprint, os.fsencode(folder), preparation
        database.execute("INSERT INTO about VALUES (?, ?, ?, NULL, ?)", about)


def stored_page(folder: Path, file: bytes, frame: int, frames: int, columns: str = "{}") -> Page:
    name = os.fsdecode(file)
    return Page(folder / name, frame, page_name(name, frame, frames), columns=json.loads(columns))


@contextmanager
def open_database(index: Path) -> Iterator[sqlite3.Connection]:
    """A connection that commits at the end, and whose errors name the index."""
    if not (index / DATABASE).is_file():
        raise FileNotFoundError(f"{index} is not an index: make one with `wrlib index FOLDER --out INDEX`")
    with _connection(index / DATABASE, index) as database:
        for (version,) in database.execute("SELECT format_version FROM about").fetchall():
            if version > FORMAT_VERSION:
                raise ValueError(f"{index} has format version {version}: upgrade wrlib to open it")
        yield database


@contextmanager
def connect(
    index: Path, model: Path | None = None, compute: Compute | None = None
) -> Iterator[tuple[sqlite3.Connection, DenseRetriever]]:
    """The database and its model. A `model` that is given must be that one."""
    with open_database(index) as database:
        yield database, load_retriever(index, read_about(database).encoding, model, compute)


def read_about(database: sqlite3.Connection) -> About:
    rows = database.execute("SELECT * FROM about").fetchall()
    if len(rows) != 1:
        raise sqlite3.DatabaseError("its description is missing")
    version, model, folder, labels, *later = rows[0]
    encoding = Encoding(version, model, later[0] if later else FORMAT_1_PREPARATION)
    return About(encoding, Path(os.fsdecode(folder)), Path(os.fsdecode(labels)) if labels else None)


def write_places(database: sqlite3.Connection, folder: Path, labels: Path | None) -> None:
    places = os.fsencode(folder), os.fsencode(labels) if labels else None
    database.execute("UPDATE about SET folder = ?, labels = ?", places)


def load_retriever(
    index: Path, encoding: Encoding, model: Path | None = None, compute: Compute | None = None
) -> DenseRetriever:
    """The index's own copy of its model, or `model` if that is the same one."""
    retriever = load_dense(
        model or (index / UPGRADE_FOLDER if is_switching(index, encoding) else index), compute
    )
    advice = "encode the scans again with `wrlib index --upgrade`, or into a new folder"
    if retriever.fingerprint != encoding.model:
        raise ValueError(
            f"{index} was made with another model than {model or index / MODEL_FILE}, and similarities "
            f"from two models cannot be compared: {advice}"
        )
    if retriever.preparation != encoding.preparation:
        raise ValueError(
            f"the pages of {index} were prepared as {encoding.preparation!r}, but {model or 'its model'} "
            f"prepares them as {retriever.preparation!r}, and the two cannot be compared: {advice}"
        )
    return retriever


def is_switching(index: Path, encoding: Encoding) -> bool:
    """Whether an upgrade has replaced the database, which has this `encoding`, but not yet the model."""
    if not all((index / UPGRADE_FOLDER / name).exists() for name in (MODEL_FILE, DATABASE)):
        return False
    try:
        with open_database(index / UPGRADE_FOLDER) as new:
            return read_about(new).encoding == encoding
    except (ValueError, OSError):  # a broken upgrade must not stop a search
        return False


def check_integrity(database: sqlite3.Connection) -> None:
    """Read the whole file, and raise if a part of it is damaged."""
    if database.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")
    # SQLite has no checksums, and does not notice if the page with the end of a long row is zeroed.
    for table, column in [("pages", "embedding"), ("parts", "parts")]:
        zeroed = f"SELECT 1 FROM {table} WHERE substr({column}, -512) = zeroblob(512)"
        if has_table(database, table) and database.execute(zeroed).fetchall():
            raise sqlite3.DatabaseError("an embedding has been overwritten")


def has_table(database: sqlite3.Connection, name: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


def own_files(index: Path) -> list[Path]:
    """What an index consists of, whether or not it exists yet."""
    names = DATABASE, f"{DATABASE}-journal", MODEL_FILE, LOCK_FILE
    return [place / name for place in (index, index / UPGRADE_FOLDER) for name in ("", *names)]


@contextmanager
def _connection(path: Path, index: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("PRAGMA cache_spill = OFF")  # a long change then locks only for its commit
            yield database
    except sqlite3.DatabaseError as error:
        # The generic code means a missing table or column. The others are about locks and disks.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
            raise OSError(f"{index}: {error}") from None
        raise ValueError(f"{index} is damaged ({error}): index the scans again into a new folder") from None
