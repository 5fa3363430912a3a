"""Match the rows of a label file to a collection's pages, and give the pages their writers and other columns."""

import os
import posixpath
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath

from wrlib.pages.label_tables import read_label_file, read_labels, writer_key
from wrlib.pages.scans import Page
from wrlib.pages.spreadsheets import UNREAD_WORKBOOKS, WORKBOOKS

LABEL_FILES = ("labels.csv", "labels.tsv", "labels.txt", *(f"labels{suffix}" for suffix in WORKBOOKS))


@dataclass(frozen=True)
class LabelSummary:
    """How well a label file matched a collection. `str()` gives one line for the user."""

    path: Path
    writer_column: str | None  # its heading; "" in a file without a header; None if no column was taken
    rows: int
    pages: int
    rows_without_page: list[str]
    pages_without_row: list[str]
    notes: list[str]  # whatever else the user should check

    @property
    def clean(self) -> bool:
        return not (self.rows_without_page or self.pages_without_row or self.notes)

    def __str__(self) -> str:
        column = {None: "no column", "": "the second column (there is no header)"}.get(
            self.writer_column, f"the column {self.writer_column!r}"
        )
        parts = (
            f"{column} was taken for the writer",
            f"{len(self.rows_without_page):,} of {self.rows:,} rows name no page{examples(self.rows_without_page)}",
            f"{len(self.pages_without_row):,} of {self.pages:,} pages have no row{examples(self.pages_without_row)}",
        )
        return f"{self.path}: {'; '.join([*parts, *self.notes])}"


Report = Callable[[LabelSummary], object]


def examples(names: Sequence[str], most: int = 3) -> str:
    """Format the first names to follow a count in a message, as in " (a, b, c, ...)", or return an empty string."""
    return f" ({', '.join(names[:most])}{', ...' * (len(names) > most)})" if names else ""


def find_label_file(folder: Path) -> Path | None:
    """Return the folder's `labels.csv`, `labels.xlsx` or the like. Raise if it has two that differ."""
    paths = sorted(path for path in folder.iterdir() if path.name.lower().startswith("labels."))
    found = [path for path in paths if path.name.lower() in LABEL_FILES]
    for other in found[1:]:
        if not _say_the_same(found[0], other):
            raise ValueError(
                f"{folder}: has two label files that differ, {found[0].name} and {other.name}; "
                "remove one, or name the right one with --labels"
            )
    # A format that cannot be read, such as labels.ods, is returned too, so that reading it reports the cause.
    return next(iter(found or [path for path in paths if path.suffix.lower() in UNREAD_WORKBOOKS]), None)


def apply_labels(
    pages: list[Page],
    path: Path,
    writers_required: bool,
    report: Report | None = None,
    beside: Sequence[Page] = (),
) -> list[Page]:
    """Return the pages with the writers and other columns that a label file gives them.

    Without `writers_required` the file needs no writer column. `report`, such as `print`, is called with the
    `LabelSummary`. Without `report`, there is a warning if the summary has something to check. `beside` are the
    pages of other splits that share the file, so that their rows are not reported as unused.
    """
    file = read_label_file(
        path, required=writers_required, names_page=partial(_names_one_of, [*pages, *beside])
    )
    rows, prefix = _match([*pages, *beside], list(file.labels), path)
    own = {page: file.labels[rows[page]] for page in pages if page in rows}
    used, notes = set(rows.values()), []
    if prefix:
        notes.append(f"the rows' folder {prefix} was taken to be this one")
    if file.respelt:
        pairs = [f"{rarer!r} is {usual!r}" for rarer, usual in file.respelt.items()]
        notes.append(
            f"names that differ only in case, spacing or Unicode form are one writer{examples(pairs)}"
        )
    unnamed = [page.name for page in pages if page not in own or not own[page].value]
    if unnamed and writers_required:
        notes.append(
            f"there is no writer for {len(unnamed):,} of {len(pages):,} pages{examples(unnamed)}, "
            "so their folder or file names are used"
        )
    unused = [name for name in file.labels if name not in used]
    count = len(unused) + len({rows[page] for page in own})
    summary = LabelSummary(
        path, file.column, count, len(pages), unused, [page.name for page in pages if page not in own], notes
    )
    if report:
        report(summary)
    elif not summary.clean:
        warnings.warn(str(summary), stacklevel=3)
    usual = {writer_key(label.value): label.value for label in file.labels.values()}
    labelled = []
    for page in pages:
        value, columns = own.get(page, ("", page.columns))
        writer = value or usual.get(writer_key(page.writer), page.writer)
        column = f"the column {file.column!r}" if file.column else "the second column"
        source = f"{column} of {path.name}" if value else page.writer_source
        labelled.append(replace(page, writer=writer, columns=columns, writer_source=source))
    return labelled


def _say_the_same(one: Path, other: Path) -> bool:
    try:
        return read_labels(one, required=False) == read_labels(other, required=False)
    except ValueError:
        return False


def match_rows(pages: list[Page], names: list[str], path: Path) -> dict[Page, str]:
    """Return the row that names each page. `names` is the column of file names in the label file at `path`.

    A row may give any end of the page's path, with or without the suffix, and the fullest such row is taken.
    Pages without a row are left out. Raise if a row is ambiguous, or if no row names a page.
    """
    return _match(pages, names, path)[0]


def _match(pages: list[Page], names: list[str], path: Path) -> tuple[dict[Page, str], str]:
    """Return the result of `match_rows`, and any other folder name that was taken to mean the collection."""
    spelt = defaultdict(list)  # the rows, by their folded names
    for name in names:
        spelt[_folded(name)].append(name)
    rows = {page: row for page in pages if (row := _named_row(page, _spellings(page), spelt, path))}
    prefix = _add_moved_rows(pages, rows, spelt, path) if len(rows) < len(pages) else ""
    _add_numbered_rows(pages, rows, names)
    if not rows:
        raise ValueError(
            f"{path}: no row names a file of the collection: it has {names[0]!r}, and the folder "
            f"{_collection_folder(pages[0]).name!r} has {pages[0].name!r}"
        )
    first_match: dict[str, Page] = {}
    for page, row in rows.items():
        other = first_match.setdefault(row, page)
        if other.path.parent != page.path.parent:
            raise ValueError(f"{path}: {row!r} could be {other.name} or {page.name}; add its subfolder")
        if _folded(other.path.stem) != _folded(page.path.stem) and row.isdecimal():
            raise ValueError(f"{path}: {row!r} could be {other.name} or {page.name}; add its zeros")
    return {page: rows[page] for page in pages if page in rows}, prefix


def _spellings(page: Page) -> list[str]:
    """List the ways to name a page, fullest first: a/b.png#1, a/b.png, a/b, b.png#1, b.png, b."""
    parts = _folded(os.path.abspath(page.path)).split("/")
    return [form for start in range(len(parts)) for form in _forms("/".join(parts[start:]), page)]


def _names_one_of(pages: Sequence[Page], name: str) -> bool:
    return any(_folded(name).rpartition("/")[2] in _forms(_folded(page.path.name), page) for page in pages)


def _collection_folder(page: Page) -> Path:
    return Path(os.path.abspath(page.path)).parents[page.name.count("/")]


def _forms(file: str, page: Page) -> list[str]:
    return [f"{file}#{page.frame + 1}", file, posixpath.splitext(file)[0]]


def _named_row(page: Page, wanted: list[str], spelt: dict[str, list[str]], path: Path) -> str | None:
    """Return the row for the first of the `wanted` spellings that has one."""
    rows = next((spelt[name] for name in wanted if name in spelt), [])
    if len(rows) > 1:  # a.png and A.png may be two files, so the exact spelling decides
        own = f"{Path(os.path.abspath(page.path)).as_posix()}#{page.frame + 1}"
        exact = [row for row in rows if "/" + row.replace("\\", "/").lstrip("/") in own]
        if len(exact) != 1:
            raise ValueError(f"{path}: the rows {rows[0]!r} and {rows[1]!r} both name {page.name}; keep one")
        return exact[0]
    return next(iter(rows), None)


def _add_moved_rows(pages: list[Page], rows: dict[Page, str], spelt: dict[str, list[str]], path: Path) -> str:
    """Add the rows that reach the collection by another path, such as the one it had on another machine.

    Manuscripts share file names such as 0001.jpg, so matching names are not enough: the rows' folder must lead to
    the collection, or have its name, or be the only folder that the rows mention. In the last case it is returned
    for the user to check, unless the label file lies in the collection.
    """
    folder = Path(os.path.commonpath(list({_collection_folder(page) for page in pages})))
    unused = {name for same in spelt.values() for name in same} - set(rows.values())
    prefixes = {str(up) for name in unused for up in PurePosixPath(name.replace("\\", "/")).parents} - {"."}
    files = {page: os.path.relpath(page.path, folder) for page in pages if page not in rows}
    is_inside = path.parent.resolve() == folder.resolve()
    knows_place = any("/" in _folded(row) for row in rows.values())  # those rows give the true path

    def leads_here(prefix: str) -> bool:
        return (path.parent / prefix).resolve() == folder.resolve()

    def has_same_name(prefix: str) -> bool:
        return _folded(prefix).rpartition("/")[2] == _folded(folder.name) and not knows_place

    def was_renamed(prefix: str) -> bool:
        elsewhere = (path.parent / prefix, folder.parent / prefix.rpartition("/")[2])
        is_gone = bool(PureWindowsPath(prefix).root) and not any(map(os.path.isdir, elsewhere))
        return not rows and (is_inside or is_gone) and all(n.startswith(f"{_folded(prefix)}/") for n in spelt)

    for means_collection in (leads_here, has_same_name, was_renamed):
        found = {}
        for prefix in filter(means_collection, sorted(prefixes)):
            wanted = {page: _forms(_folded(f"{prefix}/{file}"), page) for page, file in files.items()}
            if named := {page: row for page in files if (row := _named_row(page, wanted[page], spelt, path))}:
                found[_folded(prefix)] = prefix, named
        if len(found) == 1:
            prefix, named = found.popitem()[1]
            rows |= named
            return prefix if means_collection is was_renamed and not is_inside else ""
    return ""


def _add_numbered_rows(pages: list[Page], rows: dict[Page, str], names: list[str]) -> None:
    """Add the rows whose leading zeros a spreadsheet has dropped: 999 names 0999.jpg."""
    numbers, used = defaultdict(list), set(rows.values())
    for name in names:
        if name.isdecimal() and name not in used:
            numbers[name.lstrip("0")].append(name)
    for page in pages:
        same = numbers.get(page.path.stem.lstrip("0"), [])
        if page not in rows and len(same) == 1:
            rows[page] = same[0]


def _folded(name: str) -> str:
    """Spell a path in one way, whatever its letter case, Unicode form and kind of slashes."""
    return posixpath.normpath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/"))
