"""Which row of a label file belongs to which page.

Give pages the writers and other columns of a label file, and say how the two met.
"""

import os
import posixpath
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath

from wrlib.pages.label_tables import UNREAD_WORKBOOKS, WORKBOOKS, read_label_file, read_labels, writer_key
from wrlib.pages.scans import Page


def match_rows(pages: list[Page], names: list[str], path: Path) -> dict[Page, str]:
    """The row that names each page most fully: by any end of its path, with or without the extension.

    `names` are the file names in the label file at `path`. A page without a row is left out.
    """
    return match_with_prefix(pages, names, path)[0]


def match_with_prefix(pages: list[Page], names: list[str], path: Path) -> tuple[dict[Page, str], str]:
    """`match_rows`, and any folder of another machine that the rows name and was taken for the collection."""
    spelt = defaultdict(list)
    for name in names:
        spelt[_folded(name)].append(name)
    rows = {page: row for page in pages if (row := _named_row(page, _spellings(page), spelt, path))}
    prefix = _match_moved(pages, rows, spelt, path)
    _match_numbers(pages, rows, names)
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
    """The ways to name a page, fullest first: a/b.png#1, a/b.png, a/b, b.png#1, b.png, b."""
    parts = _folded(os.path.abspath(page.path)).split("/")
    return [form for start in range(len(parts)) for form in _forms("/".join(parts[start:]), page)]


def names_one_of(pages: Sequence[Page], name: str) -> bool:
    return any(_folded(name).rpartition("/")[2] in _forms(_folded(page.path.name), page) for page in pages)


def _collection_folder(page: Page) -> Path:
    return Path(os.path.abspath(page.path)).parents[page.name.count("/")]


def _forms(file: str, page: Page) -> list[str]:
    return [f"{file}#{page.frame + 1}", file, posixpath.splitext(file)[0]]


def _named_row(page: Page, wanted: list[str], spelt: dict[str, list[str]], path: Path) -> str | None:
    rows = next((spelt[name] for name in wanted if name in spelt), [])
    if len(rows) > 1:  # a.png and A.png may be two files
        own = f"{Path(os.path.abspath(page.path)).as_posix()}#{page.frame + 1}"
        exact = [row for row in rows if "/" + row.replace("\\", "/").lstrip("/") in own]
        if len(exact) != 1:
            raise ValueError(f"{path}: the rows {rows[0]!r} and {rows[1]!r} both name {page.name}; keep one")
        return exact[0]
    return next(iter(rows), None)


def _match_moved(pages: list[Page], rows: dict[Page, str], spelt: dict[str, list[str]], path: Path) -> str:
    """Adds the rows that start with other folders than the collection's, where those cannot be another's."""
    if len(rows) == len(pages):
        return ""
    folder, used = (
        Path(os.path.commonpath(list({_collection_folder(page) for page in pages}))),
        set(rows.values()),
    )
    prefixes = defaultdict(list)  # of the rows, by what follows
    for name, originals in spelt.items():
        for slash in re.finditer("/", name) if used.isdisjoint(originals) else ():
            prefixes[name[slash.end() :]].append(name[: slash.start()])
    found: dict[str, dict[Page, list[str]]] = defaultdict(lambda: defaultdict(list))
    for page in (page for page in pages if page not in rows):
        file = Path(os.path.abspath(page.path)).relative_to(folder).as_posix()
        for form in _forms(_folded(file), page):
            for prefix in prefixes.get(form, ()):
                found[prefix][page].append(f"{prefix}/{form}")
    typed = {
        prefix: _typed(prefix, spelt[next(iter(named.values()))[0]][0]) for prefix, named in found.items()
    }
    chosen = [prefix for prefix in found if (path.parent / typed[prefix]).resolve() == folder.resolve()]
    if not chosen and not any("/" in _folded(row) for row in used):  # else rows have told its true place
        chosen = [prefix for prefix in found if prefix.rpartition("/")[2] == _folded(folder.name)]
    renamed = (
        not chosen
        and not rows
        and len(found) == 1
        and _was_renamed(folder, next(iter(typed.values())), spelt, path)
    )
    if renamed:
        chosen = list(found)
    if len(chosen) != 1:
        return ""
    for page, wanted in found[chosen[0]].items():
        rows[page] = _named_row(page, wanted, spelt, path) or ""
    return typed[chosen[0]] if renamed and path.parent.resolve() != folder.resolve() else ""


def _typed(prefix: str, row: str) -> str:
    """A folded prefix as the row spells it."""
    return "/".join(posixpath.normpath(row.replace("\\", "/")).split("/")[: prefix.count("/") + 1])


def _was_renamed(folder: Path, prefix: str, spelt: dict[str, list[str]], path: Path) -> bool:
    """Whether the rows' folder can only be this one. Manuscripts share file names, so like names prove nothing."""
    if not all(name.startswith(f"{_folded(prefix)}/") for name in spelt):
        return False  # a catalogue of several folders
    if path.parent.resolve() == folder.resolve():
        return True
    elsewhere = (path.parent / prefix, folder.parent / prefix.rpartition("/")[2])
    return bool(PureWindowsPath(prefix).root) and not any(map(os.path.isdir, elsewhere))


def _match_numbers(pages: list[Page], rows: dict[Page, str], names: list[str]) -> None:
    """Adds the rows that a spreadsheet took for numbers: 999 names 0999.jpg."""
    numbers, used = defaultdict(list), set(rows.values())
    for name in names:
        if name.isdecimal() and name not in used:
            numbers[name.lstrip("0")].append(name)
    for page in pages:
        same = numbers.get(page.path.stem.lstrip("0"), [])
        if page not in rows and len(same) == 1:
            rows[page] = same[0]


def _folded(name: str) -> str:
    """A\\b.png -> a/b.png: spelt alike whichever system wrote the name."""
    return posixpath.normpath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/"))


LABEL_FILES = ("labels.csv", "labels.tsv", "labels.txt", *(f"labels{suffix}" for suffix in WORKBOOKS))


@dataclass(frozen=True)
class LabelSummary:
    """How a label file met a collection. `str()` gives one line for the user."""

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
    """The first names in brackets, after a space, to follow a count. Empty if there are none."""
    return f" ({', '.join(names[:most])}{', ...' * (len(names) > most)})" if names else ""


def find_label_file(folder: Path) -> Path | None:
    """The folder's `labels.csv`, `labels.xlsx` or the like. Two that say different things are refused."""
    paths = sorted(path for path in folder.iterdir() if path.name.lower().startswith("labels."))
    found = [path for path in paths if path.name.lower() in LABEL_FILES]
    for other in found[1:]:
        if not _say_the_same(found[0], other):
            raise ValueError(
                f"{folder}: has two label files that differ, {found[0].name} and {other.name}; "
                "remove one, or name the right one with --labels"
            )
    # One that cannot be read is found too, so that it is refused and not passed over.
    return next(iter(found or [path for path in paths if path.suffix.lower() in UNREAD_WORKBOOKS]), None)


def apply_labels(
    pages: list[Page],
    path: Path,
    writers_required: bool,
    report: Report | None = None,
    beside: Sequence[Page] = (),
) -> list[Page]:
    """The pages with the writers and other columns of a label file.

    Without `writers_required` the file needs no writer column. `report`, such as `print`, is given the
    `LabelSummary`, which commands should show; without it, a summary that is not clean is a warning.
    `beside` are other pages that share the file, whose rows do not count.
    """
    file = read_label_file(
        path, required=writers_required, names_page=partial(names_one_of, [*pages, *beside])
    )
    rows, prefix = match_with_prefix([*pages, *beside], list(file.labels), path)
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
