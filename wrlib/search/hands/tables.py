"""Write a grouping as text for the terminal, and as a CSV table that can be read back as a label file.

Users correct the table in place. So its first row holds a checksum of all other cells, and a table whose
checksum no longer matches is never overwritten.
"""

import csv
import io
import zlib
from pathlib import Path

import pandas as pd

from wrlib.io.files import user_path
from wrlib.io.outputs import Kind, csv_text, starts_with, write_csv
from wrlib.io.terminal import join_lines
from wrlib.pages.label_tables import WRITER_COLUMNS, find_columns
from wrlib.pages.labels import examples
from wrlib.search.destinations import check_destination
from wrlib.search.hands.books import HandChange
from wrlib.search.hands.decisions import NOT_WITH, SEPARATOR
from wrlib.search.hands.grouping import Grouping
from wrlib.search.viewing.sharing import shared_columns

COLUMNS = ["file", "hand", NOT_WITH, "certainty", "next_best", "change_at_line", "checksum"]
MOST_LISTED = 40  # hands that the text lists; the table has all


def _is_uncorrected(path: Path) -> bool:
    """Return whether a file is a table that `write_table` wrote and nobody has edited since."""
    if not starts_with(",".join(COLUMNS) + "[,\n]")(path):
        return False
    stated, actual = _checksums(path.read_bytes().decode(errors="replace"))
    return stated == actual


def _checksums(text: str) -> tuple[str, str]:
    """Return the checksum that is written in a table, and the one computed from its other cells."""
    rows, column = list(csv.reader(io.StringIO(text, newline=""))), COLUMNS.index("checksum")
    stated = rows[1].pop(column) if rows[1:] and rows[1][column:] else ""
    return stated, f"crc{zlib.crc32(ascii(rows).encode()):08x}"


HANDS = Kind("an uncorrected table of hands", _is_uncorrected)


def table(grouping: Grouping) -> pd.DataFrame:
    """Return a row for each page, with `COLUMNS` followed by the columns of the index's catalogue.

    The catalogue's writer columns are left out, since they would compete with `hand` when the table is read back.
    """
    pages, rows = grouping.index.pages, []
    lines = {change.row: change.line for change in grouping.changes}
    for row in grouping.order:
        page, hand = pages[row], grouping.hands[row]
        apart = SEPARATOR.join(entry.name for entry in grouping.decisions.not_with.get(row, []))
        own = (
            page.name,
            hand,
            apart,
            round(grouping.certainties[row], 3),
            grouping.rivals[row],
            lines.get(row),
        )
        labels = {
            f"label {name}" if find_columns([name], COLUMNS) else name: value
            for name, value in shared_columns(page).items()
            if not find_columns([name], WRITER_COLUMNS)
        }
        rows.append(dict(zip(COLUMNS, [*own, ""], strict=True)) | labels)
    return pd.DataFrame(rows)


def write_table(path: Path, grouping: Grouping) -> None:
    """Write the table as CSV. Raise if `path` holds anything but an earlier, unedited table."""
    path = user_path(path)
    check_destination(path, HANDS, grouping.inputs)
    rows = table(grouping)
    as_saved = csv_text(rows).encode(errors="backslashreplace").decode()
    rows.loc[0, "checksum"] = _checksums(as_saved)[1]
    write_csv(path, rows)


def as_text(grouping: Grouping) -> str:
    """List each hand with a few of its pages, then the pages left alone and the changes of hand."""
    pages, members = grouping.index.pages, grouping.members
    lines = [summary(grouping)]
    for hand, rows in list(members.items())[:MOST_LISTED]:
        lines.append(f"  {hand}: {_counted(len(rows), 'page')}{examples([pages[row].name for row in rows])}")
    if len(members) > MOST_LISTED:
        lines.append(f"  and {len(members) - MOST_LISTED:,} more, which --csv lists")
    if alone := [pages[row].name for row in grouping.order if not grouping.hands[row]]:
        lines.append(f"  alone: {_counted(len(alone), 'page')}{examples(alone)}")
    if grouping.books:
        lines += [f"{_counted(len(grouping.changes), 'change')} of hand"]
    return join_lines(
        lines + [f"  {pages[change.row].name}: {_in_words(change)}" for change in grouping.changes]
    )


def summary(grouping: Grouping) -> str:
    hands, alone = len(grouping.members), grouping.hands.count("")
    pages = _counted(len(grouping.hands), "page")
    return f"{pages}: {_counted(hands, 'hand')}, and {_counted(alone, 'page')} left alone"


def _in_words(change: HandChange) -> str:
    where = f"at line {change.line}" if change.box else "at the top of the page"
    return f"{change.before} gives way to {change.after or 'another hand'} {where}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
