"""Label files as spreadsheets save them: a column of file names, a column of labels, and any others."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wrlib.io.outputs import unescaped
from wrlib.pages.label_files.headers import (
    FILE_COLUMNS,
    LAST_RESORTS,
    WRITER_COLUMNS,
    Table,
    find_columns,
    find_table,
)
from wrlib.pages.label_files.tables import WORKBOOKS, Rows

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
