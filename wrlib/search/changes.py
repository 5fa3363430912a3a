"""Compare an index with its folder: which files have moved, changed or gone, and whether that may be applied."""

import os
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from wrlib.search import store
from wrlib.search.store import Source, read_source

MOST_LOST_SHARE, FEW_PAGES = 0.25, 5  # losing more than both takes --prune


@dataclass
class Changes:
    """Files go by their names within the folder. `moved`, `dropped`, `replaced` and `unreachable` are disjoint."""

    folder: Path
    before: store.About
    stored: dict[str, Source]
    pages: dict[str, int]  # the searchable pages of each stored file
    present: dict[str, Source] = field(default_factory=dict)  # may lack new files, which are hashed later
    moved: dict[str, str] = field(default_factory=dict)  # old name -> new name
    dropped: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # another scan now has the name
    unreachable: dict[str, str] = field(default_factory=dict)  # name -> cause; their pages are kept

    def count(self, files: Iterable[str]) -> int:
        return sum(self.pages[name] for name in files)

    def unreachable_note(self) -> str:
        causes = sorted(set(self.unreachable.values()))
        more = f"; and {len(causes) - 3:,} more" if len(causes) > 3 else ""
        return f"{self.count(self.unreachable):,} indexed pages cannot be reached ({'; '.join(causes[:3])}{more})"

    @property
    def labels(self) -> Path | None:
        """The remembered label file, which moves with the folder if it lies in it."""
        labels, old = self.before.labels, self.before.folder
        if labels and labels.is_relative_to(old) and (self.folder / labels.relative_to(old)).exists():
            return self.folder / labels.relative_to(old)
        return labels


def find_changes(database: sqlite3.Connection, folder: Path, files: list[str]) -> Changes:
    """Changes nothing. `files` are the scans that are now in `folder`."""
    rows = database.execute("SELECT file, stamp, hash, sum(ink > 0) FROM pages GROUP BY file").fetchall()
    stored = {os.fsdecode(file): Source(stamp, digest) for file, stamp, digest, _ in rows}
    changes = Changes(folder, store.read_about(database), stored, {os.fsdecode(r[0]): r[3] for r in rows})
    present = changes.present
    errors = _read_sources(changes, [name for name in files if name in stored])
    same = {name for name, source in present.items() if source.scan_hash == stored[name].scan_hash}
    if len(same) < len(stored):  # only then can a new file be an old one that has moved
        _read_sources(changes, [name for name in files if name not in stored])
    arrivals: dict[str, deque[str]] = defaultdict(deque)
    for name in sorted(present.keys() - same):
        arrivals[present[name].scan_hash].append(name)
    obstacles: dict[Path, tuple[str, float]] = {}
    for name in sorted(stored.keys() - same):
        if new_names := arrivals.get(stored[name].scan_hash):
            changes.moved[name] = new_names.popleft()
        elif name in present:
            changes.replaced.append(name)
        elif cause := errors.get(name) or _why_unreachable(folder, name, stored[name], obstacles):
            changes.unreachable[name] = cause
        else:
            changes.dropped.append(name)
    return changes


def is_too_many(lost: int, pages: int) -> bool:
    return lost > max(FEW_PAGES, MOST_LOST_SHARE * pages)


def refuse_large_loss(changes: Changes, index: Path) -> None:
    """Many missing pages more often mean the wrong folder, or an unmounted disk, than an intention."""
    gone = changes.dropped + changes.replaced
    lost, pages = changes.count(gone), changes.count(changes.stored)
    if is_too_many(changes.count(changes.unreachable), pages):
        raise ValueError(
            f"{index} was left as it is, since {changes.unreachable_note()}. Is a disk not mounted? "
            "With --prune the other pages are updated, and these are still kept"
        )
    is_other = changes.folder != changes.before.folder and lost > pages / 2
    if is_other or is_too_many(lost, pages):
        other = f"It is the index of {changes.before.folder}, and {changes.folder} lacks most of its files. "
        raise ValueError(
            f"{index} was left as it is, since {lost:,} of its {pages:,} pages would be dropped or replaced, "
            f"such as {gone[0]}. {other * is_other}If that is meant, add --prune; for another collection, "
            "give --out a new name"
        )


def apply_changes(database: sqlite3.Connection, changes: Changes) -> None:
    """Rename and delete rows, in one transaction. The pages that are then missing have to be encoded."""
    deleted, kept = list(changes.dropped + changes.replaced), []
    for old in sorted(changes.stored.keys() - {*deleted, *changes.unreachable}):
        new = changes.moved.get(old, old)
        if changes.present[new].hash != changes.stored[old].hash:  # the same scan with another layout file
            deleted.append(old)
        elif (new, changes.present[new]) != (old, changes.stored[old]):
            kept.append((os.fsencode(old), os.fsencode(new), changes.present[new].stamp))
    with database:
        database.executemany("DELETE FROM pages WHERE file = ?", [[os.fsencode(name)] for name in deleted])
        # Files may swap names, so each first takes one that no file can have.
        renamed = [(b"\0" + old, old) for old, new, _ in kept if new != old]
        database.executemany("UPDATE pages SET file = ? WHERE file = ?", renamed)
        final = [(new, stamp, old if new == old else b"\0" + old) for old, new, stamp in kept]
        database.executemany("UPDATE pages SET file = ?, stamp = ? WHERE file = ?", final)
        store.write_places(database, changes.folder, changes.labels)


def _read_sources(changes: Changes, names: list[str]) -> dict[str, str]:
    """Add to `changes.present`, and return why each of the other files cannot be read."""
    errors = {}
    for name in tqdm(names, desc="comparing", unit="file", delay=2):
        try:
            changes.present[name] = read_source(changes.folder / name, changes.stored.get(name))
        except OSError as error:
            errors[name] = f"{name}: {error.strerror}"
    return errors


def _why_unreachable(folder: Path, name: str, source: Source, seen: dict[Path, tuple[str, float]]) -> str:
    """Why a missing file may still exist, or "" if it was deleted. `seen` caches `_obstacle`."""
    path = folder / name
    place = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if place not in seen:
        seen[place] = _obstacle(place)
    cause, since = seen[place]
    return f"{os.path.relpath(place, folder)} {cause}" if cause and since < source.last_changed else ""


def _obstacle(place: Path) -> tuple[str, float]:
    """What hides the files at or below `place`, and the time after which a file must date to be hidden."""
    if not os.path.exists(place):
        return "is a broken link", -1
    if not place.is_dir():
        return "" if os.access(place, os.R_OK) else "cannot be read", -1
    try:
        entries = os.listdir(place)
    except OSError as error:
        return f"cannot be read: {error.strerror}", -1
    if not os.access(place, os.X_OK):
        return "cannot be entered", -1
    if entries:
        return "", -1
    if place.is_symlink():
        return "is a link to an empty folder", -1
    # Deleting a file dates its folder, so a folder that is older than the file is another one: a mount point.
    return "is an empty mount point", place.stat().st_mtime_ns
