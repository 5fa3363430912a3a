"""Official archives that a user may hold as they came, or already unpacked."""

from pathlib import Path

from filelock import FileLock

from wrlib.io.download import unpack


def find_copy(home: Path, archive: str, folder: str) -> Path | None:
    """The archive's `folder`, or else the archive, in a data set's `home` or beside it."""
    # Unzipping by double click adds a folder that is named after the archive.
    names = (f"{Path(archive).stem}/{folder}", folder, archive)
    places = (place / name for name in names for place in (home, home.parent))
    return next((place for place in places if place.exists()), None)


def unpacked_folder(home: Path, archive: str, folder: str, fetch_name: str) -> Path:
    copy = find_copy(home, archive, folder)
    if copy is None:
        raise FileNotFoundError(
            f"{archive} is not in {home}: run `wrlib fetch {fetch_name}`, or put it or its folder {folder} there"
        )
    if copy.is_dir():
        return copy
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".unpack.lock"):
        if not (home / folder).is_dir():
            unpack(copy, home)
    if not (home / folder).is_dir():
        raise ValueError(f"{copy}: the archive has no folder {folder}")
    return home / folder
