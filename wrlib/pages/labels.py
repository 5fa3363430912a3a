"""Label files as spreadsheets save them: a column of file names, a column of labels, and any others."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

FILE_COLUMNS = ("file", "file name", "path", "file path", "image", "image name", "scan", "page", "name")
WRITER_COLUMNS = ("writer", "writer id", "hand", "scribe", "writer name", "scribe name", "author", "label")
MAX_BYTES = 50_000_000

Rows = list[tuple[int, list[str]]]  # the line number and the cells of each row that is not empty


class Label(NamedTuple):
    value: str  # the cell in the wanted column; may be empty
    columns: dict[str, str]  # the row's other cells, by their headings


def read_labels(
    path: Path, column_names: Sequence[str] = WRITER_COLUMNS, required: bool = True
) -> dict[str, Label]:
    """Each row by its file name. The label is in the first of `column_names` that the header has.

    Headings match whatever their case, spaces and underscores. A file without a header has two columns:
    file name and label. Unless `required`, the label column may be absent, and all values are then empty.
    """
    header, rows = _find_table(path, column_names, required)
    file_column, label_column = _find_column(header, FILE_COLUMNS), _find_column(header, column_names)
    labels: dict[str, Label] = {}
    for line, cells in rows:
        if cells == header:  # repeated where two tables were joined
            continue
        if len(cells) > len(header):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around a value that contains the separator"
            )
        row = dict(enumerate(cells + [""] * (len(header) - len(cells))))
        name, value = row.pop(file_column or 0), "" if label_column is None else row.pop(label_column)
        if not name:
            continue
        label = Label(value, {header[column]: cell for column, cell in row.items() if header[column]})
        if labels.setdefault(name, label).value != value:
            raise ValueError(f"{path}, line {line}: {name} is both {labels[name].value!r} and {value!r}")
    if not labels:
        raise ValueError(f"{path}: the label file has no rows")
    return labels


def _find_table(path: Path, column_names: Sequence[str], required: bool) -> tuple[list[str], Rows]:
    """The header and the rows below it, under whichever separator gives the wanted columns."""
    text = _read_text(path)
    tables = []
    for separator in ",;\t| ":
        tables.append(rows := _split(path, text, separator))
        for number, (_, cells) in enumerate(rows[:50]):
            if _is_header(cells, column_names) and separator != " ":
                return cells, rows[number + 1 :]
    for rows in tables[:-1] if not required else []:
        for number, (_, cells) in enumerate(rows[:50]):
            if len(cells) > 1 and _find_column(cells, FILE_COLUMNS) is not None:
                return cells, rows[number + 1 :]
    for rows in tables:
        if rows and all(len(cells) == 2 for _, cells in rows):
            first = rows[0][1]
            if _is_header(first, column_names):
                return first, rows[1:]
            if (
                "." not in first[0]
                and rows[1:]
                and all("." in cells[0] for _, cells in rows[1:])
                and not required
            ):
                return [FILE_COLUMNS[0], first[1]], rows[1:]  # a header in words that we do not know
            if _find_column(first, [*FILE_COLUMNS, *column_names]) is None:
                return [FILE_COLUMNS[0], column_names[0]], rows
    raise ValueError(
        f"{path}: found no header with a column of file names ({', '.join(FILE_COLUMNS)}) "
        f"and a column of labels ({', '.join(column_names)}); the file starts with {text.strip()[:60]!r}"
    )


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such label file")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: a label file may have at most {MAX_BYTES // 10**6} MB")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
    if text is None or path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise ValueError(f"{path}: not a text file; save the sheet as CSV (UTF-8)")
    return str(text)


def _split(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows, lines = [], len(io.StringIO(text, newline=None).readlines())
    try:
        for row in reader:
            if row and "\n" in row[-1] and reader.line_num >= lines and not text.rstrip().endswith('"'):
                raise csv.Error("the last cell runs to the end of the file")
            cells = [cell.replace("\xa0", " ").strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}; is a quote left open?") from None
    return rows


def _is_header(cells: list[str], column_names: Sequence[str]) -> bool:
    found = {_find_column(cells, FILE_COLUMNS), _find_column(cells, column_names)}
    return None not in found and len(found) == 2


def _find_column(header: list[str], names: Sequence[str]) -> int | None:
    headings = [_plain(cell) for cell in header]
    return next((headings.index(_plain(name)) for name in names if _plain(name) in headings), None)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()
