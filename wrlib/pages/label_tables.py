"""Read a label file: find its header, its column of file names and its column of labels.

A label file is a table as a spreadsheet saves it, with any other columns beside those two. The module
`label_matching` matches its rows to pages.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from wrlib.io.files import user_path
from wrlib.io.outputs import unescaped
from wrlib.pages.formats import has_image_suffix
from wrlib.pages.spreadsheets import WORKBOOKS, Rows, read_sheets, read_text, split_text

# The headings that are recognised, in order of preference.
FILE_COLUMNS = (
    *("file", "file name", "path", "file path", "image", "image name", "scan", "page", "name"),
    *(
        "fichier",
        "datei",
        "dateiname",
        "archivo",
        "image path",
        "image file",
        "image id",
        "folder",
        "directory",
    ),
)
# An author may have composed the text and not written the page, so these count only without the others.
LAST_RESORTS = ("author", "label")
WRITER_COLUMNS = (
    *("writer", "writer id", "hand", "scribe", "writer name", "scribe name", "hand id", "scribe id"),
    *("copyist", "copiste", "scripteur", "schreiber", "kopist", "copista", "scriba", "escribano"),
    *LAST_RESORTS,
)
# Competitions head their writers so, as in FILENAME,ID. Catalogues number their rows under the same headings, so
# these count only in a table of two columns, and only if a value is repeated.
ID_COLUMNS = ("id", "wid", "identity", "class", "class id", "author id", "person")
# What people write for a writer whom they cannot name, in lower case and without punctuation and spaces.
PLACEHOLDER = re.compile(
    "(hand|scribe|writer|author|main)?(unknown|notknown|unk|unidentified|unattributed|unassigned|unnamed|uncertain"
    "|unclear|undetermined|anon|anonymous|anonymus|none|null|tbd|various|several|multiple|mixed|notavailable"
    "|notapplicable|inconnue?|anonyme?|unbekannt|onbekend|ignoto|sconosciuto|anonimo|anónimo|desconocido)"
    "(hands?|scribes?|writers?|authors?)?"
)
HEADER_WITHIN = 50  # rows: a title and notes may stand above the header
SEPARATORS = ",;\t| "  # the space only in a file of two columns
DITTO_MARKS = ('"', "''", "〃", "”", "“", "„", "»", "ditto", "do.", "idem", "id.")

NamesPage = Callable[[str], bool]  # says whether a cell is the name of one of the collection's pages
Readings = list[tuple[str, Rows]]  # each possible separator, with the rows that it gives


class Table(NamedTuple):
    header: list[str]  # made up if the file has none
    rows: Rows  # those below the header
    header_line: int = 1  # counted from 1, and 0 if the file has no header
    separator: str = ","  # "" in a workbook


class Label(NamedTuple):
    """What one row says about its file."""

    value: str  # the cell in the label column, which may be empty
    columns: dict[str, str]  # the other cells, by their headings
    is_unknown: bool = False  # whether the writer's cell held a placeholder, so that `value` is empty


class LabelFile(NamedTuple):
    labels: dict[str, Label]  # by file name
    column: str | None  # the label column's heading: "" without a header, and None without such a column
    respelt: dict[str, str]  # each rarer spelling of a writer's name, with the spelling that replaced it
    conflict: str  # the error message if two columns could each name the writers, so that neither was taken


def read_labels(
    path: Path, column_names: Sequence[str] = WRITER_COLUMNS, required: bool = True
) -> dict[str, Label]:
    """Return each row by its file name. The label is taken from the first of `column_names` in the header.

    A file without a header has two columns: file name and label. Unless `required`, the label column may be
    missing, and all labels are then empty.
    """
    file = read_label_file(path := user_path(path), column_names)
    if required and file.column is None:
        others = ", ".join(next(iter(file.labels.values())).columns)
        raise ValueError(
            file.conflict
            or f"{path}: found no column of labels ({', '.join(column_names[:9])}) among: {others}"
        )
    return file.labels


def read_label_file(
    path: Path, column_names: Sequence[str] = WRITER_COLUMNS, names_page: NamesPage | None = None
) -> LabelFile:
    """Return the rows as `read_labels` does, together with the choices made, which the user should be told."""
    table, of_writers = find_table(path, column_names, names_page), column_names == WRITER_COLUMNS
    header, file_column = _distinct(table.header), find_columns(table.header, FILE_COLUMNS)[0]
    rows = [(line, cells) for line, cells in _full_rows(path, table) if cells[file_column]]
    if not rows:
        raise ValueError(f"{path}: the label file has no rows")
    if of_writers:
        column, conflict = _writer_column(path, table.header, rows)
    else:
        column, conflict = next(iter(find_columns(table.header, column_names)), None), ""
    values = ["" if column is None else cells[column] for _, cells in rows]
    respelt = _respellings([value for value in values if not is_placeholder(value)]) if of_writers else {}
    labels: dict[str, Label] = {}
    for (line, cells), value in zip(rows, values, strict=True):
        where, name = f"{path}, line {line}", cells[file_column]
        if value.casefold() in DITTO_MARKS:
            raise ValueError(f"{where}: write out the value that the ditto mark {value} stands for")
        others = {h: cells[n] for n, h in enumerate(header) if h and n not in (file_column, column)}
        is_unknown = of_writers and is_placeholder(value)
        label = Label("" if is_unknown else respelt.get(value, value), others, is_unknown)
        _merge(labels.setdefault(name, label), label, f"{where}: {name}", with_columns=of_writers)
    heading = None if column is None else header[column] if table.header_line else ""
    return LabelFile(labels, heading, respelt, conflict)


def find_table(path: Path, column_names: Sequence[str], names_page: NamesPage | None = None) -> Table:
    """Return the header and the rows below it. A header with one of `column_names` is preferred."""
    errors = []
    if path.suffix.lower() in WORKBOOKS:
        sheets = read_sheets(path)
        headed = {t: one for t, rows in sheets.items() if (one := _known_header([("", rows)], column_names))}
        labelled = [title for title, one in headed.items() if find_columns(one.header, column_names)]
        if len(titles := labelled or list(headed or sheets)) > 1:
            raise ValueError(
                f"{path}: the sheets {' and '.join(map(repr, titles))} could each hold the labels; "
                "keep one, or hide the others"
            )
        readings = [("", sheets[title]) for title in titles]
        text = ", ".join(sheets[titles[0]][0][1]) if titles else ""
    else:
        readings, text = [], read_text(path)
        for separator in SEPARATORS:
            try:
                readings.append((separator, split_text(path, text, separator)))
            except ValueError as error:  # it matters only if this is the file's true separator
                errors.append(error)
    if not text.strip():
        raise ValueError(f"{path}: the label file has no rows")
    table = _known_header(readings, column_names)
    if table is None and errors:
        raise errors[0]
    table = table or _two_columns(readings, column_names, names_page)
    if table is None:
        raise ValueError(
            f"{path}: found no header with a column of file names ({', '.join(FILE_COLUMNS[:7])}) and another "
            f"column; the file starts with {text.strip()[:60]!r}"
        )
    if table.separator:
        _refuse_stray_quotes(path, table, text.split("\n"))
    return table


def find_columns(header: list[str], names: Sequence[str]) -> list[int]:
    """Return the columns headed by one of `names`, in the order of `names`. Case and punctuation do not count."""
    headings = [_plain(cell) for cell in header]
    wanted = dict.fromkeys(map(_plain, names))
    return [column for name in wanted for column, heading in enumerate(headings) if heading == name]


def writer_key(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case, spacing or Unicode form.

    A space between digits counts, so "1 2" stays apart from "12".
    """
    spaced = " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold().split())
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def is_placeholder(name: str) -> bool:
    """Say whether a writer's name, such as "?", "n/a" or "unknown hand", only says that the writer is not known.

    Names that tell writers apart are no placeholders: "Anonymous 2", "A?", or the initials "NA".
    """
    letters = re.sub(r"[\s?.,/#()\[\]<>_–—-]", "", unicodedata.normalize("NFKC", name).casefold())
    is_abbreviation = letters in ("na", "nn", "nk") and not name.isalpha()  # n/a, #N/A, N.N.
    return bool(name) and (not letters or is_abbreviation or PLACEHOLDER.fullmatch(letters) is not None)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def _known_header(readings: Readings, column_names: Sequence[str]) -> Table | None:
    """Find the first row with known headings, preferring one that has a label column."""
    for needs_label in (True, False):
        for separator, rows in readings:
            for number, (line, cells) in enumerate(rows[:HEADER_WITHIN] if separator != " " else []):
                labels = find_columns(cells, column_names)
                if len(cells) > 1 and find_columns(cells, FILE_COLUMNS) and (labels or not needs_label):
                    return Table([cell.strip() for cell in cells], rows[number + 1 :], line, separator)
    return None


def _two_columns(
    readings: Readings, column_names: Sequence[str], names_page: NamesPage | None
) -> Table | None:
    """Read a file of two columns, file name and label, that has unknown headings or none."""
    for separator, all_rows in readings:
        rows = list(
            dropwhile(lambda row: len(row[1]) == 1 and not has_image_suffix(row[1][0]), all_rows)
        )  # a title
        widths = [len(cells) for _, cells in rows]  # a row without a label has one cell
        if max(widths, default=0) != 2 or widths.count(2) < widths.count(1):
            continue
        (line, first), below = rows[0], rows[1:]
        if find_columns(first, FILE_COLUMNS) and not has_image_suffix(first[0]):
            return Table(first, below, line, separator)
        if _is_heading(first[0], [cells[0] for _, cells in below], names_page):
            return Table([FILE_COLUMNS[0], first[1]], below, line, separator)
        if has_image_suffix(first[0]) or not find_columns(first, column_names):
            return Table([FILE_COLUMNS[0], column_names[0]], rows, 0, separator)
    return None


def _is_heading(cell: str, below: list[str], names_page: NamesPage | None) -> bool:
    """Say whether the first cell of a column of file names is a heading: it is unlike the names below it."""
    if not below or has_image_suffix(cell) or (names_page and names_page(cell)):
        return False
    if all(map(has_image_suffix, below)):
        return True
    return not re.search(r"\d", cell) and (bool(names_page) or all(re.search(r"\d", name) for name in below))


def _refuse_stray_quotes(path: Path, table: Table, lines: list[str]) -> None:
    """Raise if a quoted cell has swallowed other cells or rows.

    Two lone quotes, such as ditto marks, are valid CSV, which makes one cell of all that lies between them.
    """
    file_column = find_columns(table.header, FILE_COLUMNS)[0]
    for line, cells in table.rows:
        # Split the row's own lines again, as if quotes meant nothing.
        own = lines[line - 1 : line + sum(cell.count("\n") for cell in cells)]
        first, *rest = ([cell.strip() for cell in text.split(table.separator)] for text in own)
        names = [row[file_column] for row in rest if len(row) > max(1, file_column)]
        like_own = re.sub(r"\d+", r"\\d+", re.escape("".join(first[file_column : file_column + 1])))
        holds_file_name = any(has_image_suffix(n) or re.fullmatch(like_own, n) for n in filter(None, names))
        holds_cells = table.separator in cells or any(len(row) >= len(first) for row in rest)
        if holds_file_name or ('"' in first and holds_cells):
            raise ValueError(
                f"{path}, line {line}: a stray quote joins several cells or rows into one cell; "
                "remove it, or write out the value that a ditto mark stands for"
            )


def _full_rows(path: Path, table: Table) -> Rows:
    """Return the rows with one cell for each heading. Surplus cells in a workbook are remarks, and are dropped."""
    rows, width = [], len(table.header)
    for line, cells in table.rows:
        if len(cells) > width and table.separator:
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells under {width} headings; "
                "put quotes around a value that contains the separator"
            )
        if (cells := cells[:width]) != table.header:  # the header is repeated where two tables were joined
            rows.append((line, [unescaped(cell.strip()) for cell in cells] + [""] * (width - len(cells))))
    return rows


def _merge(earlier: Label, label: Label, where: str, with_columns: bool) -> None:
    """Fill the empty cells of a file's first row from a later one. Raise if the two contradict each other."""
    advice = "keep one row for each page"
    if earlier.value != label.value:
        raise ValueError(f"{where} is both {earlier.value!r} and {label.value!r}; {advice}")
    for heading, cell in label.columns.items() if with_columns else ():
        known = earlier.columns[heading] = earlier.columns[heading] or cell
        if cell not in ("", known):
            raise ValueError(f"{where} is both {known!r} and {cell!r} under {heading!r}; {advice}")


def _distinct(header: list[str]) -> list[str]:
    """Number repeated headings, as in "note" and "note (2)", so that neither column is lost."""
    counts = [header[:number].count(heading) for number, heading in enumerate(header)]
    return [f"{h} ({count + 1})" if h and count else h for h, count in zip(header, counts, strict=True)]


def _writer_column(path: Path, header: list[str], rows: Rows) -> tuple[int | None, str]:
    """Choose the column that names the writers, and return it with the value of `LabelFile.conflict`.

    Several may do so, such as one by number and one by name, but only if they group the pages alike.
    """
    last = find_columns(header, LAST_RESORTS)
    columns = [column for column in find_columns(header, WRITER_COLUMNS) if column not in last] or last
    if not columns and len(header) == 2:
        ids = find_columns(header, ID_COLUMNS)
        columns = [column for column in ids if len({cells[column] for _, cells in rows}) < len(rows)]
    columns = [column for column in columns if any(cells[column] for _, cells in rows)] or columns
    for rival in columns[1:]:
        forwards: dict[str, str] = {}
        backwards: dict[str, str] = {}
        for line, cells in rows:
            one, other = writer_key(cells[columns[0]]), writer_key(cells[rival])
            if not other or is_placeholder(cells[columns[0]]) or is_placeholder(cells[rival]):
                continue
            if forwards.setdefault(one, other) != other or backwards.setdefault(other, one) != one:
                return None, (
                    f"{path}, line {line}: the columns {header[columns[0]]!r} and {header[rival]!r} could each "
                    "name the writer, and they group the pages differently; rename the one that does not"
                )
    return next(iter(columns), None), ""


def _respellings(writers: list[str]) -> dict[str, str]:
    """Map each rarer spelling of a name to the commonest one."""
    spellings = defaultdict(list)
    for writer, _ in Counter(writers).most_common():
        spellings[writer_key(writer)].append(writer)
    return {rarer: usual for usual, *others in spellings.values() for rarer in others}
