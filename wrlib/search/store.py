"""An index on disk: a folder with an SQLite file, and its own copy of the model that filled it."""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from wrlib.io.files import atomic_write
from wrlib.io.model_files import MODEL_FILE, find_model
from wrlib.pages.collections import page_name
from wrlib.pages.scans import Page
from wrlib.retrieval.dense import SHIPPED, DenseRetriever, load_dense

FORMAT_VERSION = 1
DATABASE, LOCK_FILE = "index.sqlite", ".lock"
# Paths are bytes, since not every file name is valid text. A blank page has no embedding.
SCHEMA = """
CREATE TABLE about (format_version INTEGER, model TEXT, folder BLOB, labels BLOB);
CREATE TABLE pages (
    file BLOB, frame INTEGER, frames INTEGER, stamp TEXT, hash TEXT, columns TEXT, ink INTEGER, embedding BLOB,
    PRIMARY KEY (file, frame)
);
"""


def create(index: Path, folder: Path, model: Path | None) -> None:
    """The database is written last and whole, so a folder that has one is an index."""
    fingerprint = load_dense(model).fingerprint
    with atomic_write(index / MODEL_FILE) as temporary:
        shutil.copyfile(find_model(model or SHIPPED), temporary)
    with atomic_write(index / DATABASE) as temporary, _connection(temporary, index) as database:
        database.executescript(SCHEMA)
        about = FORMAT_VERSION, fingerprint, os.fsencode(folder)
        database.execute("INSERT INTO about VALUES (?, ?, ?, NULL)", about)


def stored_page(folder: Path, file: bytes, frame: int, frames: int, columns: str = "{}") -> Page:
    name = os.fsdecode(file)
    return Page(folder / name, frame, page_name(name, frame, frames), columns=json.loads(columns))


@contextmanager
def connect(index: Path, model: Path | None = None) -> Iterator[tuple[sqlite3.Connection, DenseRetriever]]:
    """The database and its model. A `model` that is given must be that one."""
    if not (index / DATABASE).is_file():
        raise FileNotFoundError(f"{index} is not an index: make one with `wrlib index FOLDER --out INDEX`")
    with _connection(index / DATABASE, index) as database:
        version, fingerprint = database.execute("SELECT format_version, model FROM about").fetchone()
        if version > FORMAT_VERSION:
            raise ValueError(f"{index} has format version {version}: upgrade wrlib to open it")
        retriever = load_dense(model or index)
        if retriever.fingerprint != fingerprint:
            raise ValueError(
                f"{index} was made with another model than {model or index / MODEL_FILE}, and similarities "
                "from two models cannot be compared: index the scans again into a new folder"
            )
        yield database, retriever


@contextmanager
def _connection(path: Path, index: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            yield database
    except sqlite3.OperationalError as error:
        raise OSError(f"{index}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise ValueError(f"{index} is damaged ({error}): delete it, and index the scans again") from None
