"""The folder of files that a report links to."""

from collections.abc import Iterable
from pathlib import Path

from wrlib.io.files import atomic_write, write_text
from wrlib.study.destinations import FILES_FOLDER, FILES_LIST, FILES_NOTICE


def replace_files(study_folder: Path, files: Iterable[tuple[str, bytes]]) -> set[str]:
    """Write these, delete those that only the last report had, and leave any others. Returns their names."""
    folder = study_folder / FILES_FOLDER
    listing = folder / FILES_LIST
    if not listing.exists():
        write_text(listing, FILES_NOTICE + "\n")
    earlier, names = listing.read_text(encoding="utf-8").splitlines()[1:], set()
    for name, content in files:
        with atomic_write(folder / name) as temporary:
            temporary.write_bytes(content)
        names.add(name)
    for path in [path for path in folder.iterdir() if path.name in earlier and path.name not in names]:
        path.unlink(missing_ok=True)
    write_text(listing, "\n".join([FILES_NOTICE, *sorted(names)]) + "\n")
    return names
