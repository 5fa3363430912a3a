"""Official archives that a user may hold as they came, or already unpacked."""

import hashlib
import os
from pathlib import Path

from filelock import BaseFileLock, FileLock

from wrlib.io.download import unpack
from wrlib.io.files import cache_folder


def find_copy(home: Path, archive: str, folder: str) -> Path | None:
    """The archive's `folder`, or else the archive, in a data set's `home` or beside it."""
    # Unzipping by double click adds a folder that is named after the archive.
    names = (f"{Path(archive).stem}/{folder}", folder, archive)
    places = (place / name for name in names for place in (home, home.parent))
    return next((place for place in places if place.exists()), None)


def unpacked_folder(home: Path, archive: str, folder: str, fetch_name: str) -> Path:
    """The archive's `folder`, which is unpacked first if need be."""
    copy = find_copy(home, archive, folder)
    if copy is None:
        raise FileNotFoundError(
            f"{archive} is not in {home}: run `wrlib fetch {fetch_name}`, or put it or its folder {folder} there"
        )
    if copy.is_dir():
        return copy
    place = unpacking_place(home)
    if not (place / folder).is_dir():
        with unpacking_lock(place):
            if not (place / folder).is_dir():
                unpack(copy, place)
    if not (place / folder).is_dir():
        raise ValueError(f"{copy}: the archive has no folder {folder}")
    return place / folder


def unpacking_place(home: Path) -> Path:
    """A data set's `home` or, if that is read-only, a folder in the cache."""
    if os.access(home if home.exists() else home.parent, os.W_OK):
        return home
    return cache_folder() / "unpacked" / hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:16]


def unpacking_lock(place: Path) -> BaseFileLock:
    place.mkdir(parents=True, exist_ok=True)
    return FileLock(place / ".unpack.lock")
