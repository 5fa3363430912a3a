"""Find data sets on the user's disk, and unpack their archives.

A user may have an official archive as it was downloaded, or already unpacked, and the copy may be read-only.
"""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import platformdirs
from filelock import BaseFileLock, FileLock

from wrlib.io.files import cache_folder, user_path
from wrlib.io.plugins import not_among

Content = TypeVar("Content")


class DataMissing(FileNotFoundError):
    """A named data set has not been fetched. A study skips an `optional` run that raises this."""


@dataclass(frozen=True)
class NamedSet(Generic[Content]):
    """A data set that has been identified but not yet read."""

    title: str
    read: Callable[[], Content]
    fingerprint: str = ""  # a hash of a synthetic set's settings; empty for sets that are hashed by content


def data_root() -> Path:
    """Return the folder of data sets: $WRLIB_DATA, or else the user's data folder."""
    return user_path(os.environ.get("WRLIB_DATA") or platformdirs.user_data_path("wrlib"))


def find_set(
    name: str, named: Mapping[str, NamedSet[Content]], read_folder: Callable[[Path], Content]
) -> NamedSet[Content]:
    """Return one of the `named` sets, or else the user's own folder, to be read by `read_folder`."""
    if name in named:
        return named[name]
    folder = find_folder(name, named)
    return NamedSet(folder.resolve().name, lambda: read_folder(folder))


def find_folder(name: str, known: Iterable[str]) -> Path:
    """Return the folder at the path `name`, or under the data root. The error suggests the `known` names."""
    for folder in (user_path(name), data_root() / name):
        if name and folder.is_dir():
            return folder
    raise ValueError(f"there is no folder of that name, and the data set {not_among(name, known)}")


def find_copy(home: Path, archive: str, folder: str) -> Path | None:
    """Return the unpacked `folder` of an archive, or else the archive, if either is in `home` or beside it."""
    # Unzipping by double click adds a folder that is named after the archive.
    names = (f"{Path(archive).stem}/{folder}", folder, archive)
    places = (place / name for name in names for place in (home, home.parent))
    return next((place for place in places if place.exists()), None)


def unpacked_folder(home: Path, archive: str, folder: str, fetch_name: str) -> Path:
    """Return the `folder` of an archive, unpacking it if necessary. If it is missing, suggest `wrlib fetch`."""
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
    """Return where to unpack a data set: its `home` folder or, if that is read-only, a folder in the cache."""
    if os.access(home if home.exists() else home.parent, os.W_OK):
        return home
    return cache_folder() / "unpacked" / hashlib.sha256(os.fsencode(home.resolve())).hexdigest()[:16]


def unpacking_lock(place: Path) -> BaseFileLock:
    place.mkdir(parents=True, exist_ok=True)
    return FileLock(place / ".unpack.lock")


def unpack(archive: Path, folder: Path) -> None:
    """Add the contents of a zip archive to `folder`. An interruption leaves no half-written file there."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".unpacking-") as temporary:
        try:
            with zipfile.ZipFile(archive) as contents:
                contents.extractall(temporary)  # checks each file's CRC, and keeps paths inside the folder
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{archive}: damaged archive ({error}); delete it and fetch it again") from None
        for entry in Path(temporary).iterdir():
            if entry.is_dir() and (folder / entry.name).is_dir():
                shutil.copytree(entry, folder / entry.name, dirs_exist_ok=True, copy_function=os.replace)
            else:
                entry.replace(folder / entry.name)
