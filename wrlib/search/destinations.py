"""The files that the commands on an index write on request, and the check that writing them destroys nothing."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from wrlib.io.outputs import Kind, check_output, own_page, starts_with
from wrlib.pages.formats import IMAGE_SUFFIXES
from wrlib.pages.labels import LABEL_FILES
from wrlib.search import store


def _is_export(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == ["names.npy", "embeddings.npy"]
    except zipfile.BadZipFile:
        return False


TABLE = Kind("a table of matches", starts_with("query,rank,match,similarity,expected_strangers,warning[,\n]"))
PAGE = Kind("a page of matches", own_page("Similar hands in"))
COMPARISON = Kind("a page of a comparison", own_page("Two leaves compared"))
GROUPS = Kind("a page of hands", own_page("Hands in"))
READING = Kind("a page of what was read", own_page("What was read in"))
EXPORT = Kind("an export of embeddings", _is_export)


def check_destination(path: Path, kind: Kind, inputs: Iterable[Path | None] = ()) -> None:
    """`check_output`, which also refuses a name that would later be taken for a scan's."""
    check_output(path, kind, inputs)
    if Path(path).suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(f"{path} is named like a scan: give {kind.name} another name")


def index_inputs(index: Path, folder: Path, labels: Path | None) -> list[Path]:
    """The files of an index of `folder`, and the label files that it reads or would read if they existed."""
    label_files = [folder / name for name in LABEL_FILES] + ([labels] if labels else [])
    return store.own_files(index.absolute()) + label_files


def check_export(
    path: Path, index: Path, folder: Path, labels: Path | None = None, kind: Kind = EXPORT
) -> None:
    """Raise unless this could be written to `path` once `folder` has been indexed into `index`."""
    inputs = index_inputs(index, folder, labels)
    if (index / store.DATABASE).is_file():
        with store.open_database(index) as database:
            inputs += filter(None, [store.read_about(database).labels])
    check_destination(path, kind, inputs)
