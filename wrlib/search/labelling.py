"""Store the columns of a label file with the pages of an index."""

import json
import os
import sqlite3
import warnings
from pathlib import Path

from wrlib.pages.labelling import LabelSummary, apply_labels, find_label_file
from wrlib.search import store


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
