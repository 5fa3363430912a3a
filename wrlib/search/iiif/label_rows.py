"""Add the fetched pages to a folder's labels.csv, and leave every other line as the user saved it."""

import csv
import io
import os
from bisect import bisect
from pathlib import Path

from wrlib.io.files import write_text
from wrlib.io.outputs import check_writable, escaped
from wrlib.pages.label_tables import FILE_COLUMNS, Table, find_columns, find_table, read_text
from wrlib.pages.labels import find_label_file

LABELS = "labels.csv"
COLUMNS = ("file", "shelfmark", "folio", "link")
Row = tuple[str, str, str, str]  # under COLUMNS


def check_labels(folder: Path, fetched_before: bool) -> None:
    """Raise, before anything is downloaded, if rows could not be added."""
    path = folder / LABELS
    found = find_label_file(folder)
    if found and found.name != LABELS:
        raise FileExistsError(f"{found}: fetch adds rows to {LABELS} only; save it so, and remove this file")
    if path.is_symlink() or (found and not fetched_before):
        raise FileExistsError(f"{path} exists, and wrlib did not write it: fetch into another folder")
    check_writable(path)
    if found:
        _read(path)


def add_rows(folder: Path, rows: list[Row]) -> None:
    """Each file that has no row gets one: in its place by name if the rows are in that order, else at the end."""
    path = folder / LABELS
    lines, table, separator = _read(path)
    file_column = find_columns(table.header, FILE_COLUMNS)[0]
    files = {line: cells[file_column] for line, cells in table.rows if any(cells[file_column:][:1])}
    names, starts = list(files.values()), [line - 1 for line in files]
    known = {os.path.splitext(name.replace("\\", "/"))[0].removeprefix("./") for name in names}
    new = sorted(row for row in rows if os.path.splitext(row[0])[0] not in known)
    if not new:
        return
    columns = [[file_column], *(find_columns(table.header, [heading])[:1] for heading in COLUMNS[1:])]
    in_order, ends = names == sorted(names), [*starts, len(lines)]
    for row in reversed(new):  # so that the line numbers stay true
        values = {column: value for found, value in zip(columns, row, strict=True) for column in found}
        cells = [values.get(column, "") for column in range(len(table.header))]
        lines.insert(ends[bisect(names, row[0]) if in_order else -1], _line(cells, separator))
    text = "".join(lines)
    # Without the mark at the start, Excel takes UTF-8 for its own code page.
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def _read(path: Path) -> tuple[list[str], Table, str]:
    """The file's lines, its table and its separator."""
    if not path.exists() or not path.stat().st_size:
        return [_line(list(COLUMNS), ",")], Table(list(COLUMNS), []), ","
    table = find_table(path, COLUMNS[1:], required=False)
    lines = io.StringIO(read_text(path).removesuffix("\n") + "\n").readlines()
    for line in lines[: table.rows[0][0] - 1] if table.rows else lines:
        for separator in ",;\t|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
            if table.headed and cells[: len(table.header)] == table.header:
                return lines, table, separator
    raise ValueError(f"{path}: cannot add rows, since it has no line of headings such as {','.join(COLUMNS)}")


def _line(cells: list[str], separator: str) -> str:
    text = io.StringIO()
    as_text = [escaped(cell) for cell in cells]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerow(as_text)
    return text.getvalue()
