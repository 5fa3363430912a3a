"""A collection is a folder of scans: list its pages, name their writers, and split it by writer."""

import hashlib
import os
import posixpath
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wrlib.pages.labels import read_labels
from wrlib.pages.scans import IMAGE_SUFFIXES, Page, count_frames

LABEL_FILES = ("labels.csv", "labels.tsv", "labels.txt")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@dataclass(frozen=True)
class LabelSummary:
    """How a label file met a collection. `str()` gives one line for the user."""

    path: Path
    writer_column: str | None  # its heading, or None if no column names the writers
    rows: int
    pages: int
    rows_without_page: list[str]
    pages_without_row: list[str]

    def __str__(self) -> str:
        return (
            f"{self.path}: {len(self.rows_without_page)} of {self.rows} rows name no page; "
            f"{len(self.pages_without_row)} of {self.pages} pages have no row"
        )


def read_collection(
    folder: Path,
    labels: Path | None = None,
    writers_required: bool = True,
    keep_unreadable: bool = False,
    report: Callable[[LabelSummary], object] | None = None,
) -> list[Page]:
    """Every page under `folder`, in order of name. Only the headers of the files are read.

    The writer is the label file's (by default the folder's own `labels.csv`), else the top subfolder's
    name, else the file name up to its first "-". See `list_pages` for `keep_unreadable`, and `apply_labels`
    for `writers_required` and `report`.
    """
    pages = list_pages(Path(folder), keep_unreadable)
    labels = labels or find_label_file(Path(folder))
    return apply_labels(pages, Path(labels), writers_required, report) if labels else pages


def list_pages(folder: Path, keep_unreadable: bool = False) -> list[Page]:
    """Every page under `folder`, with its writer from the subfolder or file name.

    A file whose header cannot be read is an error. With `keep_unreadable` it is one page instead, and
    `read_scan` raises the error.
    """
    pages = []
    for name in list_files(folder):
        path = folder / name
        try:
            frames = count_frames(path)
        except (ValueError, OSError):
            if not keep_unreadable:
                raise
            frames = 1
        writer = name.split("/")[0] if "/" in name else path.stem.split("-")[0] or path.stem
        pages += [Page(path, frame, page_name(name, frame, frames), writer) for frame in range(frames)]
    return pages


def broken_links(folder: Path) -> list[str]:
    """The paths within `folder`, sorted, of the links that lead nowhere, such as to an unmounted disk."""
    links = (path for path in _entries(folder, ()) if path.is_symlink() and not os.path.exists(path))
    return sorted(path.relative_to(folder).as_posix() for path in links)


def page_name(file: str, frame: int, frames: int) -> str:
    return f"{file}#{frame + 1}" if frames > 1 else file


def list_files(folder: Path) -> list[str]:
    """The paths of the scans within `folder`, sorted. No file is opened."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    names = sorted(
        path.relative_to(folder).as_posix()
        for path in _entries(folder, ())
        if path.suffix.lower() in IMAGE_SUFFIXES
    )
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


def _entries(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Follows linked folders, but not round a loop."""
    if folder.resolve() in ancestors:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name in SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from _entries(path, (*ancestors, folder.resolve()))
        else:
            yield path


def apply_labels(
    pages: list[Page],
    path: Path,
    writers_required: bool,
    report: Callable[[LabelSummary], object] | None = None,
) -> list[Page]:
    """The pages with the writers and other columns of a label file.

    Without `writers_required` the file needs no writer column. `report`, such as `print`, is given the
    `LabelSummary`, which commands should show. Without it, rows and pages that found no partner are a warning.
    """
    labels = read_labels(path, required=writers_required)
    rows = match_rows(pages, list(labels), path)
    unlabelled = [page.name for page in pages if page not in rows or not labels[rows[page]].value]
    if report:
        unused = sorted(labels.keys() - rows.values())
        report(
            LabelSummary(
                path, None, len(labels), len(pages), unused, [p.name for p in pages if p not in rows]
            )
        )
    elif unlabelled and writers_required:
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
