"""The cells of a label file, as text: from a CSV file under each possible separator, or from a workbook.

Find the header of a label file, and in it the columns of file names and of writers.

Label files as spreadsheets save them: a column of file names, a column of labels, and any others.
"""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from wrlib.io.outputs import unescaped
from wrlib.pages.formats import has_image_suffix

MAX_BYTES = 50_000_000
MAX_CELLS = 5_000_000
SEPARATORS = ",;\t| "
WORKBOOKS = (".xlsx", ".xlsm")
UNREAD_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

Rows = list[tuple[int, list[str]]]  # the first line's number and the cells of each row that is not empty


def read_text(path: Path) -> str:
    _check_size(path)
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=9).best()
    if text is None or path.suffix.lower() in UNREAD_WORKBOOKS:
        raise ValueError(f"{path}: not a text file; save the sheet as .xlsx or as CSV (UTF-8)")
    return io.StringIO(str(text), newline=None).read()


def split_text(path: Path, text: str, separator: str) -> Rows:
    """A cell that runs over several lines keeps its line breaks, even at its ends."""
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
    """The visible sheets of a workbook that are not empty, by title. A formula gives its saved result."""
    import openpyxl

    _check_size(path)
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            if (
                sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
                > MAX_BYTES
            ):
                raise ValueError(f"unpacked, it has more than {MAX_BYTES // 10**6} MB")
            warnings.simplefilter("ignore")  # about styles and extensions, which hold no cells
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
    """1410 and not 1410.0, 0999 under the format 0000, and a date without a time of day."""
    value = cell.value
    if value is None or cell.data_type == "e":  # an error, such as #N/A, names nobody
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


DITTO_MARKS = ('"', "''", "〃", "”", "“", "„", "»", "ditto", "do.", "idem", "id.")


class Label(NamedTuple):
    value: str  # the cell in the wanted column; may be empty
    columns: dict[str, str]  # the row's other cells, by their headings


class LabelFile(NamedTuple):
    labels: dict[str, Label]  # by file name
    column: (
        str | None
    )  # the heading of the wanted column; "" without a header; None if there is no such column
    respelt: dict[str, str]  # a writer's rarer spellings -> the one that is used


def read_labels(
    path: Path, column_names: Sequence[str] = WRITER_COLUMNS, required: bool = True
) -> dict[str, Label]:
    """Each row by its file name. The label is in the first of `column_names` that the header has.

    Headings match whatever their case, spaces and underscores. A file without a header has two columns:
    file name and label. Unless `required`, the label column may be absent, and all values are then empty.
    """
    return read_label_file(path, column_names, required).labels


def read_label_file(
    path: Path,
    column_names: Sequence[str] = WRITER_COLUMNS,
    required: bool = True,
    names_page: Callable[[str], bool] | None = None,
) -> LabelFile:
    """`read_labels`, with the choices that were made. `names_page` says whether a cell names one of the pages."""
    table, of_writers = find_table(path, column_names, required, names_page), column_names == WRITER_COLUMNS
    header, rows = _distinct(table.header), _full_rows(path, table)
    file_column, candidates = (
        find_columns(table.header, FILE_COLUMNS)[0],
        find_columns(table.header, column_names),
    )
    rows = [(line, cells) for line, cells in rows if cells[file_column]]
    if not rows:
        raise ValueError(f"{path}: the label file has no rows")
    column = (
        _writer_column(path, table.header, rows, required) if of_writers else next(iter(candidates), None)
    )
    values = ["" if column is None else cells[column] for _, cells in rows]
    respelt = _respellings(values) if of_writers else {}
    labels: dict[str, Label] = {}
    for (line, cells), value in zip(rows, values, strict=True):
        if value.casefold() in DITTO_MARKS:
            raise ValueError(
                f"{path}, line {line}: write out the value that the ditto mark {value} stands for"
            )
        others = {h: cells[n] for n, h in enumerate(header) if h and n not in (file_column, column)}
        name, value = cells[file_column], respelt.get(value, value)
        earlier = labels.setdefault(name, Label(value, others))
        clashes = [("", earlier.value, value)] if earlier.value != value else []
        for heading, cell in others.items() if of_writers else ():
            if cell and earlier.columns[heading] not in ("", cell):
                clashes.append((f" under {heading!r}", earlier.columns[heading], cell))
            earlier.columns[heading] = earlier.columns[heading] or cell
        for where, one, other in clashes:
            raise ValueError(
                f"{path}, line {line}: {name} is both {one!r} and {other!r}{where}; keep one row for each page"
            )
    return LabelFile(labels, None if column is None else header[column] if table.headed else "", respelt)


def writer_key(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or Unicode form. "1 2" stays apart from "12"."""
    spaced = " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold().split())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def _full_rows(path: Path, table: Table) -> Rows:
    rows, width = [], len(table.header)
    for line, cells in table.rows:
        if len(cells) > width:
            if path.suffix.lower() not in WORKBOOKS:
                raise ValueError(
                    f"{path}, line {line}: {len(cells)} cells under {width} headings; "
                    "put quotes around a value that contains the separator"
                )
            cells = cells[:width]  # a remark beside the table: a workbook's cells cannot have slipped
        if cells != table.header:  # repeated where two tables were joined
            rows.append((line, [unescaped(cell.strip()) for cell in cells] + [""] * (width - len(cells))))
    return rows


def _distinct(header: list[str]) -> list[str]:
    """[note, note] -> [note, note (2)], so that neither column is lost."""
    counts = [header[:number].count(heading) for number, heading in enumerate(header)]
    return [f"{h} ({count + 1})" if h and count else h for h, count in zip(header, counts, strict=True)]


def _writer_column(path: Path, header: list[str], rows: Rows, required: bool) -> int | None:
    """Several columns may name the writers, such as by number and by name, if they group the pages alike."""
    last = find_columns(header, LAST_RESORTS)
    columns = [column for column in find_columns(header, WRITER_COLUMNS) if column not in last] or last
    columns = [column for column in columns if any(cells[column] for _, cells in rows)] or columns
    for rival in columns[1:]:
        forwards: dict[str, str] = {}
        backwards: dict[str, str] = {}
        for line, cells in rows:
            one, other = writer_key(cells[columns[0]]), writer_key(cells[rival])
            if other and (
                forwards.setdefault(one, other) != other or backwards.setdefault(other, one) != one
            ):
                if not required:
                    return None  # both are kept as ordinary columns
                raise ValueError(
                    f"{path}, line {line}: the columns {header[columns[0]]!r} and {header[rival]!r} could each "
                    "name the writer, and they group the pages differently; rename the one that does not"
                )
    return next(iter(columns), None)


def _respellings(writers: list[str]) -> dict[str, str]:
    spellings = defaultdict(list)
    for writer, _ in Counter(writers).most_common():
        spellings[writer_key(writer)].append(writer)
    return {rarer: usual for usual, *others in spellings.values() for rarer in others}
