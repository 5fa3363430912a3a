"""Keep a folder's labels.csv in step with the fetched pages, without losing anything that the user wrote in it."""

import csv
import io
import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wrlib.io.files import write_text
from wrlib.io.outputs import check_writable, escaped
from wrlib.pages.label_tables import FILE_COLUMNS, Table, find_columns, find_table
from wrlib.pages.labels import find_label_file
from wrlib.pages.spreadsheets import read_text

LABELS = "labels.csv"


class Row(NamedTuple):
    """The cells that wrlib writes for a page. The names of the fields are the headings."""

    file: str
    shelfmark: str
    folio: str
    link: str


def check_labels(folder: Path, fetched_before: bool) -> None:
    """Raise if the folder's label file could not be updated, so that the user hears of it before any download."""
    path = folder / LABELS
    found = find_label_file(folder)
    if found and found.name != LABELS:
        raise FileExistsError(f"{found}: fetch adds rows to {LABELS} only; save it so, and remove this file")
    if path.is_symlink() or (found and not fetched_before):
        raise FileExistsError(f"{path} exists, and wrlib did not write it: fetch into another folder")
    check_writable(path)
    if found:
        _Sheet(path)


def rename_rows(folder: Path, new_names: Mapping[str, str]) -> None:
    """Make the rows of renamed files name them again. A row may name its file without the suffix."""
    sheet = _Sheet(folder / LABELS)
    names = {_stem(old): _stem(new) for old, new in new_names.items()} | dict(new_names)
    for line, file in sheet.files.items():
        if file in names:
            sheet.replace_cell(line, sheet.file_column, names[file])
    sheet.save()


def update_rows(folder: Path, rows: Sequence[tuple[Row, Row]]) -> None:
    """Add the rows that are missing, and update the others. Each pair is a row as last written and as it is now.

    A cell is updated only if the user has not changed it. A new row goes into its place by name if the rows are in
    that order, and otherwise to the end.
    """
    sheet = _Sheet(folder / LABELS)
    lines = {_stem(file): line for line, file in sheet.files.items()}
    shown = {line: file for line, file in sheet.files.items() if "/." not in f"/{file}"}
    names, places = list(shown.values()), [*shown, len(sheet.lines)]
    in_order = names == sorted(names)
    for before, now in sorted(rows):
        if (line := lines.get(_stem(now.file))) is None:
            sheet.insert(places[bisect(names, now.file) if in_order else -1], now)
            continue
        for column, old, new in zip(sheet.columns, before, now, strict=True):
            if column is not None and old != new:
                sheet.replace_cell(line, column, new, only_if=old)
    sheet.save()


class _Sheet:
    """A label file as lines of text, so that the lines that are not edited stay as they are."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_edited = path, False
        if path.exists() and path.stat().st_size:
            self.table = find_table(path, Row._fields[1:])
            self.lines = io.StringIO(read_text(path).removesuffix("\n") + "\n").readlines()
        else:
            self.table = Table(list(Row._fields), [])
            self.lines = [self._line(Row._fields)]
        if not self.table.header_line:
            headings = ",".join(Row._fields)
            raise ValueError(f"{path}: cannot add rows, since it has no line of headings such as {headings}")
        self.file_column = find_columns(self.table.header, FILE_COLUMNS)[0]
        others = (next(iter(find_columns(self.table.header, [field])), None) for field in Row._fields[1:])
        self.columns = (self.file_column, *others)  # for each field of `Row`; None if the user has removed it
        self.files = {  # the file that each row names, by the index of the row's first line
            line - 1: cells[self.file_column].replace("\\", "/").removeprefix("./")
            for line, cells in self.table.rows
            if self.file_column < len(cells) and cells[self.file_column]
        }
        self.inserted: dict[int, list[str]] = defaultdict(list)  # new lines, by the line that they precede

    def insert(self, line: int, row: Row) -> None:
        values = dict(zip(self.columns, row, strict=True))
        cells = [escaped(values.get(column, "")) for column in range(len(self.table.header))]
        self.inserted[line].append(self._line(cells))
        self.is_edited = True

    def replace_cell(self, line: int, column: int, value: str, only_if: str | None = None) -> None:
        following = (self.lines[index] for index in range(line, len(self.lines)))
        reader = csv.reader(following, delimiter=self.table.separator, skipinitialspace=True)
        cells = next(reader)  # a row has several lines if a cell holds a line break
        cells += [""] * (column + 1 - len(cells))
        if only_if is None or cells[column] == escaped(only_if):
            cells[column] = escaped(value)
            self.lines[line : line + reader.line_num] = [self._line(cells), *[""] * (reader.line_num - 1)]
            self.is_edited = True

    def save(self) -> None:
        if self.is_edited:
            text = "".join(
                "".join(self.inserted[index]) + line for index, line in enumerate([*self.lines, ""])
            )
            # Without a byte order mark, Excel reads UTF-8 in the system's own code page.
            write_text(self.path, text if text.isascii() else f"\ufeff{text}")

    def _line(self, cells: Sequence[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self.table.separator, lineterminator="\n").writerow(cells)
        return text.getvalue()


def _stem(file: str) -> str:
    return os.path.splitext(file)[0]
