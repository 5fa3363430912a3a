"""Encode an index again. The new one is built in a subfolder, and replaces the old one only when it is whole.

The callers hold the index's lock.
"""

import os
import shutil
import sqlite3
from collections import Counter
from contextlib import suppress
from pathlib import Path

from wrlib.io.model_files import MODEL_FILE
from wrlib.search import store
from wrlib.search.changes import Changes, find_changes, is_too_many, refuse_large_loss


def start_upgrade(index: Path, folder: Path, files: list[str], encoding: store.Encoding, prune: bool) -> Path:
    """The folder for the new index. It keeps the work of an interrupted upgrade to the same `encoding`."""
    with store.open_database(index) as old:
        store.check_integrity(old)
        _checked_changes(old, index, folder, files, prune)
    with suppress(ValueError, FileNotFoundError), store.open_database(index / store.UPGRADE_FOLDER) as new:
        store.check_integrity(new)
        if store.read_about(new).encoding == encoding:
            return index / store.UPGRADE_FOLDER
    _discard(index)
    return index / store.UPGRADE_FOLDER


def finish_upgrade(index: Path, folder: Path, files: list[str], prune: bool) -> Changes:
    """Give the new index the old one's labels and its place. Returns how the folder differs from the old one."""
    with store.open_database(index) as old, store.open_database(index / store.UPGRADE_FOLDER) as new:
        changes = _checked_changes(old, index, folder, files, prune)  # a disk may have gone since the start
        encoded = Counter(os.fsdecode(file) for (file,) in new.execute("SELECT file FROM pages WHERE ink"))
        lost = sum(max(0, n - encoded[changes.moved.get(name, name)]) for name, n in changes.pages.items())
        if not prune and (is_too_many(lost, changes.count(changes.stored)) or (lost and not encoded)):
            raise ValueError(
                f"{index} was left as it is, since the new model finds no writing in {lost:,} "
                "of its pages, or cannot read them. To upgrade it all the same, add --prune"
            )
        _copy_labels(old, new, changes)
        new.backup(old)  # one transaction, unlike renaming a file that searches have open
    settle_upgrade(index)
    return changes


def settle_upgrade(index: Path) -> None:
    """If the new database is in place, move its model beside it. Until then `load_retriever` finds it."""
    with store.open_database(index) as database:
        if store.is_switching(index, store.read_about(database).encoding):
            database.execute("BEGIN EXCLUSIVE")  # waits for the searches that are loading the model
            (index / store.UPGRADE_FOLDER / MODEL_FILE).replace(index / MODEL_FILE)
    if not (index / store.UPGRADE_FOLDER / MODEL_FILE).exists():
        _discard(index)


def _checked_changes(
    old: sqlite3.Connection, index: Path, folder: Path, files: list[str], prune: bool
) -> Changes:
    changes = find_changes(old, folder, files)
    if changes.count(changes.unreachable):
        raise ValueError(f"{index} cannot be upgraded while {changes.unreachable_note()}")
    if not prune:
        refuse_large_loss(changes, index)
    return changes


def _copy_labels(old: sqlite3.Connection, new: sqlite3.Connection, changes: Changes) -> None:
    """They then outlast a label file that cannot be read just now."""
    gone = {*changes.dropped, *changes.replaced}
    with new:
        for file, frame, columns in old.execute("SELECT file, frame, columns FROM pages").fetchall():
            if (name := os.fsdecode(file)) not in gone:
                row = columns, os.fsencode(changes.moved.get(name, name)), frame
                new.execute("UPDATE pages SET columns = ? WHERE file = ? AND frame = ?", row)
        store.write_places(new, changes.folder, changes.labels)


def _discard(index: Path) -> None:
    if (index / store.UPGRADE_FOLDER).exists():
        shutil.rmtree(index / store.UPGRADE_FOLDER)
