"""Sort the pages of an index into hands, as `wrlib group` does.

This joins the steps of the other modules: `clustering` makes the groups, `books` uses the order of the pages,
and `decisions` applies the user's corrections.

The result can be written as a table, which users correct in place and give back as a label file. To protect such
edits, its first row holds a checksum of all other cells, and a table whose checksum no longer matches is never
overwritten.
"""

import csv
import io
import warnings
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import numpy as np
import pandas as pd

from wrlib.io.files import user_path
from wrlib.io.outputs import Kind, csv_text, starts_with, write_csv
from wrlib.io.terminal import join_lines
from wrlib.pages.collections import natural_key
from wrlib.pages.label_tables import WRITER_COLUMNS, find_columns, writer_key
from wrlib.pages.labels import counted, examples
from wrlib.search.destinations import check_destination
from wrlib.search.hands.books import HandChange, find_books, find_changes_of_hand, smoothest_hands
from wrlib.search.hands.clustering import (
    ALONE,
    affinities,
    average_linkage,
    check_page_count,
    hand_fits,
    renumbered,
)
from wrlib.search.hands.decisions import (
    NOT_WITH,
    SEPARATOR,
    Decisions,
    follow_decisions,
    keep_apart,
    read_decisions,
)
from wrlib.search.index import Index
from wrlib.search.viewing.embedded import shared_columns

DOUBTFUL = 0.03  # the user is asked to check pages whose certainty is lower
COLUMNS = ["file", "hand", NOT_WITH, "certainty", "next_best", "change_at_line", "checksum"]
MOST_LISTED = 40  # the printed summary lists this many hands; the CSV table has all


@dataclass(frozen=True)
class Grouping:
    """The hands of an index. `hands`, `certainties` and `rivals` have an entry for each of `index.pages`.

    A page's certainty is the margin, in affinity, by which the page fits its own hand better than any other hand, or
    than staying alone. (Affinity is similarity minus the threshold for a shared hand; see `clustering`.) It is not a
    probability, and it is NaN for a page that shares its hand with no other.
    """

    index: Index
    hands: list[str]  # each page's hand, or "" for a page that belongs to no group
    certainties: list[float]
    rivals: list[str]  # the hand that each page fits best, apart from its own
    decisions: Decisions
    order: list[int]  # all rows in the order for showing them: book by book, or else by name
    books: list[list[int]]  # the rows of each book; empty unless the pages were grouped in order
    changes: list[HandChange]

    @property
    def members(self) -> dict[str, list[int]]:
        """The rows of each hand, the most certain first. Hands are in the book's order, or else by size."""
        members: dict[str, list[int]] = {}
        for row in (row for row in self.order if self.hands[row]):
            members.setdefault(self.hands[row], []).append(row)
        hands = members if self.books else sorted(members, key=lambda hand: -len(members[hand]))
        return {hand: sorted(members[hand], key=lambda row: -self.certainties[row]) for hand in hands}

    @property
    def inputs(self) -> list[Path]:
        """The files that the grouping was read from, which no output may replace."""
        return [*self.index.inputs, *([self.decisions.summary.path] if self.decisions.summary else [])]

    def is_doubtful(self, row: int) -> bool:
        return self.certainties[row] < DOUBTFUL and row not in self.decisions.names

    @property
    def summary(self) -> str:
        hands, alone = counted(len(self.members), "hand"), counted(self.hands.count(""), "page")
        return f"{counted(len(self.hands), 'page')}: {hands}, and {alone} left alone"

    def __str__(self) -> str:
        """List each hand with a few of its pages, then the pages left alone and the changes of hand."""
        names, members = [page.name for page in self.index.pages], list(self.members.items())

        def listed(title: str, rows: list[int]) -> str:
            return f"  {title}: {counted(len(rows), 'page')}{examples([names[row] for row in rows])}"

        lines = [self.summary, *(listed(hand, rows) for hand, rows in members[:MOST_LISTED])]
        if len(members) > MOST_LISTED:
            lines.append(f"  and {len(members) - MOST_LISTED:,} more, which --csv lists")
        if alone := [row for row in self.order if not self.hands[row]]:
            lines.append(listed("alone", alone))
        if self.books:
            lines.append(f"{counted(len(self.changes), 'change')} of hand")
        for before, after, row, line, box in self.changes:
            where = f"at line {line}" if box else "at the top of the page"
            lines.append(f"  {names[row]}: {before} gives way to {after or 'another hand'} {where}")
        return join_lines(lines)

    def table(self) -> pd.DataFrame:
        """Return a row for each page, with `COLUMNS` followed by the columns of the index's catalogue.

        The catalogue is the index's label file. Its writer columns are left out, since they would compete with
        `hand` when the table is read back.
        """
        lines, rows = {change.row: change.line for change in self.changes}, []
        for row in self.order:
            page, certainty = self.index.pages[row], round(self.certainties[row], 3)
            apart = SEPARATOR.join(entry.name for entry in self.decisions.not_with.get(row, []))
            own = page.name, self.hands[row], apart, certainty, self.rivals[row], lines.get(row), ""
            labels = {
                f"label {name}" if find_columns([name], COLUMNS) else name: value
                for name, value in shared_columns(page).items()
                if not find_columns([name], WRITER_COLUMNS)
            }
            rows.append(dict(zip(COLUMNS, own, strict=True)) | labels)
        return pd.DataFrame(rows)


def group_pages(index: Index, in_order: bool = False, labels: Path | str | None = None) -> Grouping:
    """Sort an index into hands, without being told how many there are.

    With `in_order` the pages are taken to follow a book, and the changes of hand are found. `labels` is a
    label file with the user's decisions. Writers that the index itself records are ignored.
    """
    check_page_count(len(index.pages), "grouping")
    decisions = read_decisions(user_path(labels), index.pages) if labels else Decisions()
    if not index.retriever.adapts:
        warnings.warn(
            "grouping is tuned for the shipped model: run `wrlib index --upgrade` first", stacklevel=2
        )
    # Only the adaptation's first step is used. The second pulls any two close pages together, whoever wrote them.
    matrix = affinities(index.embeddings, index.adaptation.by_parts.apply if index.adaptation else None)
    groups, is_named = average_linkage(matrix), np.isin(np.arange(len(matrix)), list(decisions.names))
    hands, ordered = renumbered(groups, False), find_books(index.pages) if in_order else []
    if in_order:
        hands = renumbered(_smoothed(matrix, hands, ordered, Decisions()), False)
    if labels:
        # The user corrected the automatic grouping, so the decisions are applied on top of it.
        seen = np.where(hands == ALONE, hands.max() + 1 + np.arange(len(hands)), hands)
        groups = np.unique(seen, return_inverse=True)[1]
        followed = renumbered(follow_decisions(matrix, groups, decisions), is_named)
        # Only stretches that the decisions broke up are smoothed again, so that the rest stays as it was shown.
        smoothed = _smoothed(matrix, followed, ordered, decisions)
        followed = np.where(_disturbed(hands, followed, ordered), smoothed, followed)
        hands = renumbered(keep_apart(followed, decisions), is_named)
    order = [row for book in ordered for row in book]
    order = order or sorted(range(len(hands)), key=lambda row: natural_key(index.pages[row].name))
    given = {hands[row]: name for row, name in decisions.names.items()}
    names = _names(hands[order].tolist(), given, in_order)
    certainties, rivals = _certainties(hand_fits(matrix, hands), hands)
    named, next_best = [names[hand] for hand in hands], [names[hand] for hand in rivals]
    changes = find_changes_of_hand(index, ordered, named)
    return Grouping(index, named, certainties, next_best, decisions, order, ordered, changes)


def _smoothed(
    matrix: np.ndarray, hands: np.ndarray, ordered: list[list[int]], decisions: Decisions
) -> np.ndarray:
    """Return the hands after smoothing along each of the `ordered` books. Pages that the user named keep their hand."""
    fits = hand_fits(matrix, hands)
    decisions.forbid(fits, hands)
    smoothed = hands.copy()
    for book in ordered:
        fixed = {place: hands[row] for place, row in enumerate(book) if row in decisions.names}
        smoothed[book] = smoothest_hands(fits[book], fixed)
    return smoothed


def _disturbed(before: np.ndarray, after: np.ndarray, ordered: list[list[int]]) -> np.ndarray:
    """Return a mask of the runs of consecutive pages that had one hand `before` and have several `after`."""
    disturbed = np.zeros(len(before), bool)
    for stretch in (list(rows) for book in ordered for _, rows in groupby(book, before.__getitem__)):
        disturbed[stretch] = len(set(after[stretch])) > 1
    return disturbed


def _names(hands: list[int], given: dict[int, str], in_order: bool) -> dict[int, str]:
    """Name each hand. Those without a `given` name become "hand 1", "hand 2", ..., skipping names in use."""
    taken, sizes = set(map(writer_key, given.values())), Counter(hands)
    free = (name for number in count(1) if writer_key(name := f"hand {number}") not in taken)
    ordered = list(sizes) if in_order else [hand for hand, _ in sizes.most_common()]
    return {hand: given.get(hand) or next(free) for hand in ordered if hand != ALONE} | {ALONE: ""}


def _certainties(fits: np.ndarray, hands: np.ndarray) -> tuple[list[float], list[int]]:
    """Return each page's certainty, and the other hand that it fits best (`ALONE` if there is none)."""
    certainties, rivals, sizes = [], [], Counter(hands.tolist())
    for own, hand in zip(fits, hands, strict=True):
        others = np.append(np.where(np.arange(len(own)) == hand, -np.inf, own), -1e9)
        rivals.append(int(others.argmax()) if others.argmax() < len(own) else ALONE)
        has_partner = hand != ALONE and sizes[hand] > 1
        certainties.append(float(own[hand] - max(0, others.max())) if has_partner else np.nan)
    return certainties, rivals


def write_table(path: Path, grouping: Grouping) -> None:
    """Write the grouping's table as CSV. Raise if `path` holds anything but an earlier, unedited table."""
    path = user_path(path)
    check_destination(path, HANDS, grouping.inputs)
    rows = grouping.table()
    as_saved = csv_text(rows).encode(errors="backslashreplace").decode()
    rows.loc[0, "checksum"] = _checksums(as_saved)[1]
    write_csv(path, rows)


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
