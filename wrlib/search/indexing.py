"""Store the columns of a label file with the pages of an index.

`wrlib index`: bring an index up to date with its folder.
"""

import json
import os
import sqlite3
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wrlib.dense import retriever as dense
from wrlib.dense.retriever import WholePageRetriever, load_dense
from wrlib.io.compute import Compute, check_device_name, choose_compute
from wrlib.io.model_files import MODEL_FILE
from wrlib.io.outputs import check_writable
from wrlib.pages.collections import broken_links, list_files
from wrlib.pages.ink import BLANK
from wrlib.pages.label_tables import read_labels
from wrlib.pages.labels import LabelSummary, apply_labels, examples, find_label_file
from wrlib.search import store
from wrlib.search.adapting import update_adaptation
from wrlib.search.changes import apply_changes, find_changes, refuse_large_loss
from wrlib.search.encoding import encode_missing
from wrlib.search.large.shards import encode_on_slurm, take_in_shards
from wrlib.search.upgrading import finish_upgrade, settle_upgrade, start_upgrade


def update_labels(database: sqlite3.Connection, given: Path | None) -> LabelSummary | None:
    """Apply the given label file, else the remembered one, else the folder's own, else no labels.

    A fault in a file that was not given this time is only a warning, and leaves the labels as they were.
    """
    _, folder, remembered = store.read_about(database)
    if given:
        return _apply(database, folder, Path(given), remember=Path(given).resolve())
    if remembered and _was_deleted(remembered):
        warnings.warn(f"{remembered} has been deleted, so the index no longer has its labels", stacklevel=3)
        remembered = None
    try:
        return _apply(database, folder, remembered or find_label_file(folder), remember=remembered)
    except (ValueError, OSError) as error:
        warnings.warn(f"{error}. The index keeps the labels that it had", stacklevel=3)
        return None


def _was_deleted(path: Path) -> bool:
    """A file that is missing together with its folder may be on a disk that is not mounted."""
    return not os.path.lexists(path) and os.path.isdir(path.parent) and os.access(path.parent, os.X_OK)


def _apply(
    database: sqlite3.Connection, folder: Path, labels: Path | None, remember: Path | None
) -> LabelSummary | None:
    wanted = "" if labels else "WHERE columns != '{}'"
    select = f"SELECT file, frame, frames, columns FROM pages {wanted} ORDER BY file, frame"
    rows = database.execute(select).fetchall()
    pages = [store.stored_page(folder, *row[:3]) for row in rows]
    summaries: list[LabelSummary] = []
    if labels and pages:
        pages = apply_labels(pages, labels, False, summaries.append)
    changed = []
    for page, (file, frame, _, before) in zip(pages, rows, strict=True):
        columns = json.dumps(({"writer": page.writer} if page.writer else {}) | dict(page.columns))
        if columns != before:
            changed.append((columns, file, frame))
    with database:
        database.executemany("UPDATE pages SET columns = ? WHERE file = ? AND frame = ?", changed)
        store.write_places(database, folder, remember)
    return summaries[0] if summaries else None


@dataclass
class Update:
    """What `update_index` did. `str()` sums it up."""

    pages: int = 0  # that can now be searched
    encoded: int = 0
    dropped: int = 0  # files that are gone
    left_out: dict[str, str] = field(default_factory=dict)  # name -> cause
    moved: int = 0  # files that have a new name
    labels: LabelSummary | None = None

    def __str__(self) -> str:
        moved = f", {self.moved:,} renamed files kept" if self.moved else ""
        return (
            f"{self.pages:,} pages ({self.encoded:,} new or changed, {len(self.left_out):,} left out, "
            f"{self.dropped:,} deleted files dropped{moved})" + (f"\n{self.labels}" if self.labels else "")
        )


def update_index(
    folder: Path,
    index: Path,
    model: Path | None = None,
    labels: Path | None = None,
    *,
    prune: bool = False,
    upgrade: bool = False,
    device: str = "auto",
    slurm: Mapping[str, Any] | None = None,
) -> Update:
    """Make an index of the scans in `folder`, or bring one up to date.

    An existing index keeps its label file unless another is given, and its model unless `upgrade` asks for
    `model`, by default the shipped one. Dropping or replacing many of its pages takes `prune`.
    With the settings `slurm`, cluster jobs encode the pages, and `device` is theirs.
    """
    check_device_name(str(device))
    files, compute = list_files(Path(folder)), choose_compute(device if slurm is None else "cpu")
    jobs = None if slurm is None else (device, slurm)
    folder, index = Path(folder).resolve(), Path(index)
    if ".." in index.parts:  # "new/../scans" would pass for a new folder
        index = index.resolve()
    if labels:
        read_labels(Path(labels), required=False)  # a bad one should stop the work before it starts
    _check_place(index)
    if links := broken_links(folder):
        warnings.warn(f"{folder}: {len(links):,} broken link(s){examples(links, 10)}", stacklevel=2)
    with _locked(index):
        if not (index / store.DATABASE).exists():
            store.create(index, folder, model, compute)
        settle_upgrade(index)
        with store.open_database(index) as database:
            present = store.read_about(database).encoding
        if upgrade and (wanted := store.encoding_of(load_dense(model or dense.SHIPPED, compute))) != present:
            new = start_upgrade(index, folder, files, wanted, prune)
            if not new.exists():
                store.create(new, folder, model, compute)
            update = _update_pages(new, folder, files, None, compute, True, jobs)
            changes = finish_upgrade(index, folder, files, prune)
            update.dropped, update.moved = len(changes.dropped), len(changes.moved)
        else:
            update = _update_pages(index, folder, files, model, compute, prune, jobs)
        with store.open_database(index) as database:
            update.labels = update_labels(database, labels)
    return update


def _update_pages(
    index: Path,
    folder: Path,
    files: list[str],
    model: Path | None,
    compute: Compute,
    prune: bool,
    jobs: tuple[str, Mapping[str, Any]] | None,
) -> Update:
    with store.connect(index, model, compute) as (database, retriever):
        store.check_integrity(database)
        take_in_shards(database, index)
        changes = find_changes(database, folder, files)
        if not prune:
            refuse_large_loss(changes, index)
        if changes.unreachable:
            warnings.warn(f"{changes.unreachable_note()}, and are kept", stacklevel=3)
        apply_changes(database, changes)
        reachable = [name for name in files if name not in changes.unreachable]
        if jobs:
            encoded, left_out = encode_on_slurm(database, index, reachable, *jobs)
        else:
            encoded, left_out = encode_missing(database, retriever, folder, reachable, changes.present)
        if isinstance(retriever, WholePageRetriever):
            update_adaptation(database, retriever, folder)
        for row in database.execute("SELECT file, frame, frames FROM pages WHERE NOT ink").fetchall():
            left_out.setdefault(store.stored_page(folder, *row).name, BLANK)
        (pages,) = database.execute("SELECT count() FROM pages WHERE ink").fetchone()
    return Update(pages, encoded, len(changes.dropped), left_out, len(changes.moved))


def _check_place(index: Path) -> None:
    """A folder without a database may hold only what an interrupted first run leaves."""
    if index.exists() and not (index / store.DATABASE).is_file():
        names = {path.name for path in index.iterdir()} if index.is_dir() else {index.name}
        if store.LOCK_FILE in names:
            names = {name for name in names - {MODEL_FILE} if not name.startswith(".")}
        if names:
            raise FileExistsError(f"{index} exists and is not an index: give --out a new name")
    check_writable(index / store.DATABASE)


@contextmanager
def _locked(index: Path) -> Iterator[None]:
    """One writer at a time. Searches take no part in this lock."""
    index.mkdir(parents=True, exist_ok=True)
    lock = FileLock(index / store.LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        warnings.warn(f"another command is updating {index}: waiting for it to end", stacklevel=4)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
