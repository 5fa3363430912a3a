"""Read the cells of a CSV file or an Excel workbook as text. `label_tables` finds the labels among them."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

MAX_BYTES = 50_000_000
MAX_CELLS = 5_000_000
WORKBOOKS = (".xlsx", ".xlsm")
UNREAD_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

Rows = list[tuple[int, list[str]]]  # for each row that is not empty, its first line's number and its cells

csv.field_size_limit(MAX_BYTES)  # a cell that lists pages can exceed the default of 131,072 characters


def read_text(path: Path) -> str:
    """Decode a text file, and end its lines with "\\n". UTF-16 is known by its byte order mark."""
    from bs4 import UnicodeDammit  # slow to import

    _check_size(path)
    if path.suffix.lower() in UNREAD_WORKBOOKS:
        raise ValueError(f"{path}: not a text file; save the sheet as .xlsx or as CSV (UTF-8)")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def split_text(path: Path, text: str, separator: str) -> Rows:
    """Parse CSV text with this separator. Raise, naming the line, if a quote is never closed."""
    lines = io.StringIO(text).readlines()
    # After a quote that is never closed, the empty line added here ends up in a cell and not as a row.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for row in reader:
            if row and reader.line_num > len(lines):
                raise csv.Error("a cell runs to the end of the file")
            if cells := _trimmed(row):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; is a quote left open?") from None
    return rows


def read_sheets(path: Path) -> dict[str, Rows]:
    """Return the visible sheets that are not empty, by title. A formula gives the result that was saved with it."""
    import openpyxl

    _check_size(path)
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            unpacked = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
            if unpacked > MAX_BYTES:
                raise ValueError(f"unpacked, it has more than {MAX_BYTES // 10**6} MB")
            warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions, which hold no cells
            book = openpyxl.load_workbook(path, data_only=True)
        sheets = {s.title: _sheet_rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    except Exception as error:  # a damaged workbook raises nearly every type of error
        raise ValueError(f"{path}: cannot be read as a workbook ({error}); save the sheet as CSV") from None
    return {title: rows for title, rows in sheets.items() if rows}


def _check_size(path: Path) -> None:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such label file")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: a label file may have at most {MAX_BYTES // 10**6} MB")


def _trimmed(row: Iterable[str]) -> list[str]:
    """Strip the cells and drop empty ones at the end. Line breaks are kept, so that lines can be counted."""
    cells = [cell if "\n" in cell else cell.replace("\xa0", " ").strip() for cell in row]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _sheet_rows(sheet: Any) -> Rows:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise ValueError(f"the sheet {sheet.title!r} spans more than {MAX_CELLS:,} cells")
    table = [[_as_typed(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # a cell that is merged downwards holds for each of its rows
        for row in table[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = table[merged.min_row - 1][merged.min_col - 1]
    return [(number, cells) for number, row in enumerate(table, 1) if (cells := _trimmed(row))]


def _as_typed(cell: Any) -> str:
    """Return a cell as it was typed: 1410 and not 1410.0, 0999 under the format 0000, and dates in ISO form."""
    value = cell.value
    if value is None or cell.data_type == "e":  # an error, such as #N/A
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return str(value)
    if fixed := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format):
        width, decimals = len(fixed[0].rstrip("%")), len(fixed[2] or "")
        padded = f"{value * (100 if fixed[3] else 1):0{width}.{decimals}f}"
        if fixed[3] or float(padded) == value:  # a format that rounds would make two values one
            return padded + fixed[3]
    return str(value) if isinstance(value, int) else f"{value:.15g}"
