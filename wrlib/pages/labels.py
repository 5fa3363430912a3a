"""Give a collection's pages the writers and other columns of its label file, and report what did not match."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wrlib.io.files import user_path
from wrlib.pages.label_matching import match_with_prefix, names_one_of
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
    paths = sorted(path for path in user_path(folder).iterdir() if path.name.lower().startswith("labels."))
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

    A page keeps its writer if the file names none for it, but loses it to a placeholder such as "unknown". With
    `writers_required`, the summary lists the pages that keep theirs, and two columns of writers that disagree are
    an error. `report`, such as `print`, is called with the `LabelSummary`. Without `report`, there is a warning
    if the summary has something to check. `beside` are the pages of other splits that share the file, so that
    their rows are not reported as unused.
    """
    path = user_path(path)
    file = read_label_file(path, names_page=partial(names_one_of, [*pages, *beside]))
    if writers_required and file.conflict:
        raise ValueError(file.conflict)
    rows, prefix = match_with_prefix([*pages, *beside], list(file.labels), path, folders=True)
    own = {page: file.labels[rows[page]] for page in pages if page in rows}
    used, notes = set(rows.values()), []
    if prefix:
        notes.append(f"the rows' folder {prefix} was taken to be this one")
    if file.respelt:
        pairs = [f"{rarer!r} is {usual!r}" for rarer, usual in file.respelt.items()]
        notes.append(
            f"names that differ only in case, spacing or Unicode form are one writer{examples(pairs)}"
        )
    if unknown := [page.name for page, label in own.items() if label.is_unknown]:
        notes.append(f"the writer of {len(unknown):,} pages is given as unknown{examples(unknown)}")
    unnamed = [
        page.name for page in pages if page not in own or not (own[page].value or own[page].is_unknown)
    ]
    if unnamed and writers_required:
        notes.append(
            f"there is no writer for {len(unnamed):,} of {len(pages):,} pages{examples(unnamed)}, "
            "so their folder or file names are used"
            + (" (a column of writers needs a heading such as 'writer')" if file.column is None else "")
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
    source = f"{f'the column {file.column!r}' if file.column else 'the second column'} of {path.name}"
    labelled = []
    for page in pages:
        value, columns, is_unknown = own.get(page, ("", page.columns, False))
        if value or is_unknown:
            labelled.append(replace(page, writer=value, columns=columns, writer_source=source))
        else:
            labelled.append(
                replace(page, writer=usual.get(writer_key(page.writer), page.writer), columns=columns)
            )
    return labelled


def _say_the_same(one: Path, other: Path) -> bool:
    try:
        return read_labels(one, required=False) == read_labels(other, required=False)
    except ValueError:
        return False


def match_rows(pages: list[Page], names: list[str], path: Path, folders: bool = False) -> dict[Page, str]:
    """Return the row that names each page. `names` is the column of file names in the label file at `path`.

    A row may give any end of the page's path, with or without the suffix, and the fullest such row is taken. With
    `folders`, a page without a row of its own takes that of the nearest folder around it, up to the collection's.
    Other pages are left out. Raise if a row is ambiguous, or if no row names a page.
    """
    return match_with_prefix(pages, names, path, folders)[0]
