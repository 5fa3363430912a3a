"""Match the rows of a label file to a collection's pages, give the pages their labels, and report mismatches."""

import os
import posixpath
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from wrlib.io.files import user_path
from wrlib.pages import label_tables
from wrlib.pages.label_tables import Label, read_label_file, read_labels, writer_key
from wrlib.pages.scans import Page

LABEL_FILES = tuple(f"labels{suffix}" for suffix in (".csv", ".tsv", ".txt", *label_tables.WORKBOOKS))


@dataclass(frozen=True)
class LabelSummary:
    """How well a label file matched a collection. `str()` gives one line for the user."""

    path: Path
    # The heading of the writers' column: "" in a file without a header, and None if no column was chosen.
    writer_column: str | None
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


def counted(number: int, noun: str) -> str:
    """Return "1 page" or "1,200 pages"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def find_label_file(folder: Path) -> Path | None:
    """Return the folder's `labels.csv`, `labels.xlsx` or the like. Raise if it has two that differ."""
    paths = sorted(path for path in user_path(folder).iterdir() if path.name.lower().startswith("labels."))
    found = [path for path in paths if path.name.lower() in LABEL_FILES]
    for other in found[1:]:
        with suppress(ValueError):
            if read_labels(found[0], required=False) == read_labels(other, required=False):
                continue
        raise ValueError(
            f"{folder}: has two label files that differ, {found[0].name} and {other.name}; "
            "remove one, or name the right one with --labels"
        )
    # A format that cannot be read, such as labels.ods, is returned too, so that reading it reports the cause.
    unread = [path for path in paths if path.suffix.lower() in label_tables.UNREAD_WORKBOOKS]
    return next(iter(found or unread), None)


def apply_labels(
    pages: list[Page],
    path: Path,
    writers_required: bool,
    report: Report | None = None,
    beside: Sequence[Page] = (),
) -> list[Page]:
    """Return the pages with the writers and other columns that a label file gives them.

    If the file names no writer for a page, the page keeps the writer from its folder or file name. A placeholder
    such as "unknown" makes the page's writer unknown. With `writers_required`, the summary lists the pages without a
    writer in the file, and conflicting writer columns are an error. `report`, such as `print`, is called with the
    `LabelSummary`. Without `report`, there is a warning if the summary has something to check. `beside` are the
    pages of other splits that share the file, so that their rows are not reported as unused.
    """
    path, everything = user_path(path), [*pages, *beside]
    file = read_label_file(path, label_tables.WRITER_COLUMNS, writers_required, everything)
    rows, renamed = _match(everything, list(file.labels), path, folders=True)
    # A writer from a folder or file name takes the file's spelling of that name.
    usual = {writer_key(label.value): label.value for label in file.labels.values()}
    source = f"{f'the column {file.column!r}' if file.column else 'the second column'} of {path.name}"
    labelled, unknown, unnamed = [], [], []
    for page in pages:
        value, columns, is_unknown = (
            file.labels[rows[page]] if page in rows else Label("", dict(page.columns))
        )
        if is_unknown:
            unknown.append(page.name)
        if value or is_unknown:
            labelled.append(replace(page, writer=value, columns=columns, writer_source=source))
        else:
            unnamed.append(page.name)
            writer = usual.get(writer_key(page.writer), page.writer)
            labelled.append(replace(page, writer=writer, columns=columns))
    notes = [f"the rows' folder {renamed} was taken to be this one"] if renamed else []
    if pairs := [f"{rarer!r} is {common!r}" for rarer, common in file.respelt.items()]:
        notes.append(
            f"names that differ only in case, spacing or Unicode form are one writer{examples(pairs)}"
        )
    if unknown:
        notes.append(f"the writer of {len(unknown):,} pages is given as unknown{examples(unknown)}")
    if unnamed and writers_required:
        notes.append(
            f"there is no writer for {len(unnamed):,} of {len(pages):,} pages{examples(unnamed)}, "
            "so their folder or file names are used"
            + (" (a column of writers needs a heading such as 'writer')" if file.column is None else "")
        )
    used, own = set(rows.values()), {rows[page] for page in pages if page in rows}
    unused = [name for name in file.labels if name not in used]
    without_row = [page.name for page in pages if page not in rows]
    summary = LabelSummary(path, file.column, len(unused) + len(own), len(pages), unused, without_row, notes)
    if report:
        report(summary)
    elif not summary.clean:
        warnings.warn(str(summary), stacklevel=3)
    return labelled


def match_rows(pages: list[Page], names: list[str], path: Path, folders: bool = False) -> dict[Page, str]:
    """Return the row that names each page. `names` is the column of file names in the label file at `path`.

    A row may give any trailing part of the page's path, with or without the suffix, and the longest match wins. With
    `folders`, a page without a row of its own takes the row of its nearest enclosing folder, up to the collection's
    own folder. Other pages are left out. Raise if a row is ambiguous, or if no row names a page.
    """
    return _match(pages, names, path, folders)[0]


class _Target(NamedTuple):
    """A page or a folder, which a row may name."""

    path: Path  # absolute
    frame: int | None = None  # None for a folder

    def forms(self, name: str) -> list[str]:
        """List the ways to write `name`, which is a path to this target, longest first: b.png#1, b.png, b."""
        name = _folded(name)
        if self.frame is None:
            return [name]
        return [f"{name}#{self.frame + 1}", name, posixpath.splitext(name)[0]]

    def ends(self) -> list[str]:
        """List every trailing part of the target's path, longest first."""
        forms = [form.split("/") for form in self.forms(str(self.path))]
        return ["/".join(parts[start:]) for start in range(len(forms[0])) for parts in forms]

    def numbers(self) -> list[str]:
        """List a numeric name with every count of leading zeros, since a spreadsheet turns 0999 into 999."""
        stem = self.forms(self.path.name)[-1]
        return [stem.lstrip("0").zfill(width) for width in range(1, 13)] if stem.isdecimal() else []


def _match(pages: list[Page], names: list[str], path: Path, folders: bool) -> tuple[dict[Page, str], str]:
    """Return the result of `match_rows`, and the guessed path from `_former_folder` if the user should check it."""
    files = {page: _Target(Path(os.path.abspath(page.path)), page.frame) for page in pages}
    around = {
        page: list(map(_Target, files[page].path.parents[: page.name.count("/") + 1])) for page in pages
    }
    folder = Path(os.path.commonpath(list({parents[-1].path for parents in around.values()})))
    kinds = [list(files.values()), list(dict.fromkeys(chain(*around.values()))) if folders else []]
    found: dict[_Target, str] = {}

    def inner(target: _Target) -> str:
        return target.path.relative_to(folder).as_posix()

    def assign(spellings: Callable[[_Target], list[str]]) -> None:
        """Give each unmatched page, and then each folder, an unused row. `spellings` lists the names to try."""
        for targets in kinds:
            free, used = defaultdict(list), set(found.values())
            for name in (name for name in names if name not in used):
                free[_folded(name)].append(name)
            for target in (target for target in targets if free and target not in found):
                rows = next((free[name] for name in spellings(target) if name in free), [])
                # a.png and A.png may be two files, so the exact spelling decides between two rows.
                own = f"{target.path.as_posix()}#{(target.frame or 0) + 1}"
                exact = [row for row in rows if "/" + row.replace("\\", "/").lstrip("/") in own]
                if len(rows) > 1 and len(exact) != 1:
                    raise ValueError(
                        f"{path}: the rows {rows[0]!r} and {rows[1]!r} both name {inner(target)}; keep one"
                    )
                if rows:
                    found[target] = (exact or rows)[0]

    assign(_Target.ends)
    left = {form for one in chain(*kinds) if one not in found for form in one.forms(inner(one))}
    former, renamed = _former_folder(folder, left, names, set(found.values()), path)
    if former:
        assign(lambda target: target.forms(f"{former}/{inner(target)}"))
    assign(_Target.numbers)
    first_match: dict[str, _Target] = {}
    for target, row in found.items():
        other = first_match.setdefault(row, target)
        elsewhere = other.path.parent != target.path.parent
        if elsewhere or (row.isdecimal() and other.path.stem != target.path.stem):
            missing = "subfolder" if elsewhere else "zeros"
            raise ValueError(f"{path}: {row!r} could be {inner(other)} or {inner(target)}; add its {missing}")
    if not found:
        raise ValueError(
            f"{path}: no row names a file of the collection: it has {names[0]!r}, and the folder "
            f"{around[pages[0]][-1].path.name!r} has {pages[0].name!r}"
        )
    nearest = {page: [found[one] for one in (files[page], *around[page]) if one in found] for page in pages}
    return {page: rows[0] for page, rows in nearest.items() if rows}, renamed


def _former_folder(
    folder: Path, left: set[str], names: list[str], used: set[str], path: Path
) -> tuple[str, str]:
    """Return the path that the unused rows give for the collection's folder, perhaps as it was on another machine.

    `left` are the names within the collection that have no row yet. Many manuscripts have a 0001.jpg, so equal file
    names are not enough. The path must also lead to the collection, or end in the collection's name, or be shared by
    all rows. The second value repeats the path if the user should check it, and is empty otherwise.
    """
    unused = [PurePosixPath(name.replace("\\", "/")) for name in names if name not in used]
    fitting = (
        up for row in unused for up in row.parents if up.parts and _folded(str(row.relative_to(up))) in left
    )
    prefixes = list({_folded(str(up)): str(up) for up in fitting}.values())
    leading_here = [one for one in prefixes if (path.parent / user_path(one)).resolve() == folder.resolve()]
    same_name = [one for one in prefixes if _folded(posixpath.basename(one)) == _folded(folder.name)]
    if len(leading_here) == 1:
        return leading_here[0], ""
    # If a matched row already gives the collection's path, a folder of the same name is another collection.
    if len(same_name) == 1 and not any("/" in _folded(name) for name in used):
        return same_name[0], ""
    shared = [one for one in prefixes if all(_folded(name).startswith(f"{_folded(one)}/") for name in names)]
    if used or len(shared) != 1:
        return "", ""
    if path.parent.resolve() == folder.resolve():
        return shared[0], ""
    places = path.parent / shared[0], folder.parent / posixpath.basename(shared[0])
    is_gone = PureWindowsPath(shared[0]).root and not any(map(os.path.isdir, places))
    return (shared[0], shared[0]) if is_gone else ("", "")


def _folded(name: str) -> str:
    """Spell a path in one way, whatever its letter case, Unicode form and kind of slashes."""
    return posixpath.normpath(unicodedata.normalize("NFKC", name).casefold().replace("\\", "/"))
