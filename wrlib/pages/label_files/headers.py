"""Find the header of a label file, and in it the columns of file names and of writers."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wrlib.pages.decoding.formats import has_image_suffix
from wrlib.pages.label_files.tables import SEPARATORS, WORKBOOKS, Rows, read_sheets, read_text, split_text

FILE_COLUMNS = (
    *("file", "file name", "path", "file path", "image", "image name", "scan", "page", "name"),
    *("fichier", "datei", "dateiname", "archivo"),
)
# An author may have composed the text and not written the page, so these count only without the others.
LAST_RESORTS = ("author", "label")
WRITER_COLUMNS = (
    *("writer", "writer id", "hand", "scribe", "writer name", "scribe name", "hand id", "scribe id"),
    *("copyist", "copiste", "scripteur", "schreiber", "kopist", "copista", "scriba", "escribano"),
    *LAST_RESORTS,
)
HEADER_WITHIN = 50  # rows


class Table(NamedTuple):
    header: list[str]
    rows: Rows
    headed: bool = True  # False if the file has no header, and this one was supplied


def find_table(
    path: Path, column_names: Sequence[str], required: bool, names_page: Callable[[str], bool] | None = None
) -> Table:
    """The header and the rows below it. `names_page` helps to tell an unknown heading from a file's name."""
    if path.suffix.lower() in WORKBOOKS:
        sheets = read_sheets(path)
        headed = {
            title: t for title, rows in sheets.items() if (t := _headed([rows], column_names, required))
        }
        if len(rivals := headed or sheets) > 1:
            raise ValueError(
                f"{path}: the sheets {' and '.join(map(repr, rivals))} could each hold the labels; "
                "keep one, or hide the others"
            )
        readings = list(sheets.values())
        table = next(iter(headed.values()), None) or _two_columns(
            readings, column_names, required, names_page
        )
        start = ", ".join(readings[0][0][1]) if readings else ""
    else:
        start = read_text(path)
        table = _text_table(path, start, column_names, required, names_page)
    if table is None:
        raise ValueError(
            f"{path}: found no header with a column of file names ({', '.join(FILE_COLUMNS[:7])}) and a column "
            f"of labels ({', '.join(column_names[:9])}); the file starts with {start.strip()[:60]!r}"
        )
    return table


def find_columns(header: list[str], names: Sequence[str]) -> list[int]:
    """The columns headed by one of `names`, in the order of `names`. Case, spaces and underscores don't count."""
    headings = [_plain(cell) for cell in header]
    wanted = dict.fromkeys(map(_plain, names))
    return [column for name in wanted for column, heading in enumerate(headings) if heading == name]


def _text_table(
    path: Path,
    text: str,
    column_names: Sequence[str],
    required: bool,
    names_page: Callable[[str], bool] | None,
) -> Table | None:
    readings, errors = {}, []
    for separator in SEPARATORS:
        try:
            readings[separator] = split_text(path, text, separator)
        except ValueError as error:  # it matters only if this is the file's separator
            errors.append(error)
    table = _headed([rows for s, rows in readings.items() if s != " "], column_names, required)
    if table is None and errors:
        raise errors[0]
    table = table or _two_columns(list(readings.values()), column_names, required, names_page)
    if table and table.rows:
        separator = next(s for s, rows in readings.items() if rows and rows[-1] is table.rows[-1])
        _refuse_stray_quotes(path, table, text.split("\n"), separator)
    return table


def _headed(readings: list[Rows], column_names: Sequence[str], required: bool) -> Table | None:
    """The first row with known headings. One with a label column goes before one without."""
    for needs_label in (True,) if required else (True, False):
        for rows in readings:
            for number, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
                labels = find_columns(cells, column_names)
                if len(cells) > 1 and find_columns(cells, FILE_COLUMNS) and (labels or not needs_label):
                    return Table([cell.strip() for cell in cells], rows[number + 1 :])
    return None


def _two_columns(
    readings: list[Rows],
    column_names: Sequence[str],
    required: bool,
    names_page: Callable[[str], bool] | None,
) -> Table | None:
    """File names and labels without a header, or under headings that are not all known."""
    for rows in readings:
        if not rows or any(len(cells) != 2 for _, cells in rows):
            continue
        first = rows[0][1]
        if table := _headed([rows[:1]], column_names, required):
            return table._replace(rows=rows[1:])
        if _is_heading(first[0], [cells[0] for _, cells in rows[1:]], names_page):
            usable = not required or find_columns(first[1:], column_names)
            return Table([FILE_COLUMNS[0], first[1]], rows[1:]) if usable else None
        if not find_columns(first, [*FILE_COLUMNS, *column_names]) or has_image_suffix(first[0]):
            return Table([FILE_COLUMNS[0], column_names[0]], rows, headed=False)
    return None


def _is_heading(cell: str, below: list[str], names_page: Callable[[str], bool] | None) -> bool:
    if not below or has_image_suffix(cell) or (names_page and names_page(cell)):
        return False
    if all(map(has_image_suffix, below)):
        return True
    return not re.search(r"\d", cell) and (bool(names_page) or all(re.search(r"\d", name) for name in below))


def _refuse_stray_quotes(path: Path, table: Table, lines: list[str], separator: str) -> None:
    """Two lone quotes, such as ditto marks, are valid CSV: they make one cell of all that lies between them."""
    file_column = find_columns(table.header, FILE_COLUMNS)[0]
    for line, cells in table.rows:
        own = lines[line - 1 : line + sum(cell.count("\n") for cell in cells)]
        first, *rest = ([cell.strip() for cell in text.split(separator)] for text in own)
        names = [row[file_column] for row in rest if len(row) > max(1, file_column)]
        like_own = re.sub(r"\d+", r"\\d+", re.escape("".join(first[file_column : file_column + 1])))
        swallows = any(has_image_suffix(name) or re.fullmatch(like_own, name) for name in filter(None, names))
        if swallows or ('"' in first and (separator in cells or any(len(row) >= len(first) for row in rest))):
            raise ValueError(
                f"{path}, line {line}: a stray quote joins several cells or rows into one cell; "
                "remove it, or write out the value that a ditto mark stands for"
            )


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()
