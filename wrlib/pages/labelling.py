"""Give pages the writers and other columns of a label file, and say how the two met."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from wrlib.pages.label_files.matching import match_with_prefix, names_one_of
from wrlib.pages.label_files.tables import UNREAD_WORKBOOKS, WORKBOOKS
from wrlib.pages.labels import read_label_file, read_labels, writer_key
from wrlib.pages.scans import Page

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
        labelled.append(replace(page, writer=writer, columns=columns))
    return labelled


def _say_the_same(one: Path, other: Path) -> bool:
    try:
        return read_labels(one, required=False) == read_labels(other, required=False)
    except ValueError:
        return False
