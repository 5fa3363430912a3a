"""A collection is a folder of scans: list its pages, name their writers, and split it by writer."""

import hashlib
import os
import posixpath
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wrlib.pages.labels import read_labels
from wrlib.pages.scans import IMAGE_SUFFIXES, Page, count_frames

LABEL_FILES = ("labels.csv", "labels.tsv", "labels.txt")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def read_collection(folder: Path, labels: Path | None = None, writers_required: bool = True) -> list[Page]:
    """Every page under `folder`, in order of name. Only the headers of the files are read.

    The writer is the label file's (by default the folder's own `labels.csv`), else the top subfolder's
    name, else the file name up to its first "-". Without `writers_required` the label file needs no writer
    column.
    """
    pages = list_pages(Path(folder))
    labels = labels or find_label_file(Path(folder))
    return apply_labels(pages, Path(labels), writers_required) if labels else pages


def list_pages(folder: Path) -> list[Page]:
    """The same without any label file."""
    pages = []
    for name in list_files(folder):
        path, frames = folder / name, count_frames(folder / name)
        writer = name.split("/")[0] if "/" in name else path.stem.split("-")[0] or path.stem
        pages += [Page(path, frame, page_name(name, frame, frames), writer) for frame in range(frames)]
    return pages


def page_name(file: str, frame: int, frames: int) -> str:
    return f"{file}#{frame + 1}" if frames > 1 else file


def list_files(folder: Path) -> list[str]:
    """The paths of the scans within `folder`, sorted. No file is opened."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    names = sorted(path.relative_to(folder).as_posix() for path in _scan_files(folder, ()))
    if not names:
        raise ValueError(f"{folder}: the folder holds no images (JPEG, PNG, JPEG 2000, TIFF or PDF)")
    return names


def find_label_file(folder: Path) -> Path | None:
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() in LABEL_FILES), None)


def writers_of(pages: Sequence[Page]) -> list[str]:
    """The writer of each page."""
    return [page.writer for page in pages]


def split_by_writer(pages: Sequence[Page], share: float, fold: int = 0) -> tuple[list[Page], list[Page]]:
    """(rest, held out): `share` of the writers, chosen by their names alone; the next `fold` takes the next.

    Writers with several pages are dealt apart from those with one, so both sides get queries: at least two
    such writers are held out, where that leaves two.
    """
    if not 0 <= share < 1:
        raise ValueError(f"the share of writers to hold out must be at least 0 and below 1, not {share}")
    counts = Counter(writers_of(pages))
    order = sorted(counts, key=lambda writer: hashlib.sha256(os.fsencode(writer)).digest())
    several, single = [w for w in order if counts[w] > 1], [w for w in order if counts[w] == 1]
    least = min(2, len(several) // 2) if share else 0
    held_out: set[str] = set()
    for group, count in (
        (several, min(max(least, round(share * len(several))), len(several) - least)),
        (single, round(share * len(single))),
    ):
        held_out.update(group[(fold * count + step) % len(group)] for step in range(count))
    return [p for p in pages if p.writer not in held_out], [p for p in pages if p.writer in held_out]


def _scan_files(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Follows linked folders, but not round a loop."""
    if folder.resolve() in ancestors:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from _scan_files(path, (*ancestors, folder.resolve()))
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path


def apply_labels(pages: list[Page], path: Path, writers_required: bool) -> list[Page]:
    labels = read_labels(path, required=writers_required)
    rows = match_rows(pages, list(labels), path)
    unlabelled = [page.name for page in pages if page not in rows or not labels[rows[page]].value]
    if unlabelled and writers_required:
        warnings.warn(
            f"{path} gives no writer for {len(unlabelled)} of {len(pages)} pages, such as {unlabelled[0]}; "
            "their folder or file names are used",
            stacklevel=3,
        )
    found = {page: labels[row] for page, row in rows.items()}
    return [
        replace(p, writer=found[p].value or p.writer, columns=found[p].columns) if p in found else p
        for p in pages
    ]


def match_rows(pages: list[Page], names: list[str], path: Path) -> dict[Page, str]:
    """The row that names each page most fully: by any end of its path, with or without the extension."""
    whole = {_endings(name)[0]: name for name in names}
    # A row may start with folders of another machine; then the page's path in the collection is its end.
    ends = Counter(ending for name in names for ending in _endings(name)[1:])
    longer = {ending: name for name in names for ending in _endings(name)[1:] if ends[ending] == 1}
    rows: dict[Page, str] = {}
    first_match: dict[str, Page] = {}
    for page in pages:
        files = _endings(os.path.abspath(page.path))
        spellings = [s for f in files for s in (f"{f}#{page.frame + 1}", f, posixpath.splitext(f)[0])]
        row = next((whole[s] for s in spellings if s in whole), None)
        row = (
            row or longer.get(_endings(page.name)[0]) or longer.get(_endings(page.name)[0].rpartition("#")[0])
        )
        if row is None:
            continue
        other = first_match.setdefault(row, page)
        if other.path.parent != page.path.parent:
            raise ValueError(f"{path}: {row!r} could be {other.name} or {page.name}; add its subfolder")
        rows[page] = row
    if not rows:
        raise ValueError(
            f"{path}: no row names a file of the collection: it has {names[0]!r}, "
            f"and the folder has {pages[0].name!r}"
        )
    return rows


def _endings(name: str) -> list[str]:
    """A\\b.png -> [a/b.png, b.png]: spelt alike whichever system wrote the name."""
    parts = posixpath.normpath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
