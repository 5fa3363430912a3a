"""Sort the pages of an index into hands, as `wrlib group` does.

This joins the steps of the other modules: `sorting` proposes the hands, `books` finds the lines at which they change,
`decisions` lays the user's corrections over both, and `catalogue` writes the entry.

The result can be written as a table, which users correct in place and give back as a label file. To protect such
edits, its first row holds a checksum of all other cells, and a table whose checksum no longer matches is never
overwritten.
"""

import csv
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from wrlib.dense.same_hand import LIKELY, POSSIBLE, rounded, verdict
from wrlib.io.files import user_path
from wrlib.io.outputs import Kind
from wrlib.io.terminal import join_lines
from wrlib.pages.collections import natural_key
from wrlib.pages.label_tables import WRITER_COLUMNS, find_columns
from wrlib.pages.labels import counted, examples
from wrlib.search.destinations import check_destination, uncorrected_table, write_with_checksum
from wrlib.search.hands.books import HandChange, find_books, find_changes_of_hand, find_lines
from wrlib.search.hands.catalogue import (
    Book,
    HandNote,
    ProposedLine,
    catalogue_entry,
    describe_book,
    split_pages,
    titles_of,
)
from wrlib.search.hands.clustering import ALONE, MOST_POOLED, check_page_count
from wrlib.search.hands.decision_files import (
    DECISION,
    FINGERPRINT,
    LINE,
    NOT_WITH,
    NUMBER,
    REJECTED,
    SEPARATOR,
    automatic_number,
    fingerprint,
    read_decision_file,
)
from wrlib.search.hands.decisions import NO_HAND, Decisions
from wrlib.search.hands.sorting import sort_into_hands
from wrlib.search.index import Index
from wrlib.search.queries import index_notices
from wrlib.search.viewing.embedded import shared_columns

FIRST_COLUMNS = [
    "file",
    "hand",
    NOT_WITH,
    "certainty",
    "next_best",
    LINE,
    "checksum",
]  # a table is known by these
MOST_LISTED = 40  # the printed summary lists this many hands; the CSV table has all
SAME_COLLECTION = 0.9  # an earlier grouping is of this collection if this share of its pages is still there

Labels = Path | str | Sequence[Path | str] | None


@dataclass(frozen=True)
class Grouping:
    """The hands of an index. `hands`, `same_hand`, `certainties` and `rivals` follow `index.pages`."""

    index: Index
    hands: list[str]  # each page's hand, or "" for a page that belongs to none
    # How well each page fits the other pages of its hand, from 0 to 1, or NaN if there are none. This is `same_hand`,
    # except that it also ranks the pages where `index.caveat` allows no verdict.
    certainties: list[float]
    rivals: list[str]  # the hand that each page fits best, apart from its own
    decisions: Decisions
    order: list[int]  # all rows in the order for showing them: book by book, or else by name
    books: list[list[int]]  # the rows of each book; empty unless the pages were grouped in order
    changes: list[HandChange]
    entries: list[tuple[Book, list[HandNote]]]  # each book's catalogue entry
    proposed_lines: dict[int, ProposedLine]  # the changes within a page that wrlib found, before any decision
    copies: dict[int, int]  # the row of each copy's original
    notices: list[str]  # what the user should know about the index, such as that it is unfinished

    @cached_property
    def same_hand(self) -> list[float]:
        """The probability that each page is by the hand of the other pages of its group."""
        return [np.nan] * len(self.hands) if self.index.caveat else self.certainties

    @cached_property
    def members(self) -> dict[str, list[int]]:
        """The rows of each hand, the most certain first and copies last. Hands are in the order of their numbers."""
        members: dict[str, list[int]] = {}
        for row in sorted(self.order, key=self.decisions.hands.__getitem__):
            members.setdefault(self.hands[row], []).append(row)
        ranks = [(row in self.copies, -own) for row, own in enumerate(np.nan_to_num(self.certainties))]
        return {hand: sorted(rows, key=ranks.__getitem__) for hand, rows in members.items() if hand}

    @property
    def inputs(self) -> list[Path]:
        """The files that the grouping was read from, which no output may replace."""
        return [*self.index.inputs, *(summary.path for summary in self.decisions.summaries)]

    def is_doubtful(self, row: int) -> bool:
        """Whether the user should check a page. A large hand drifts, so few of its pages are likely to match it all."""
        enough = POSSIBLE if len(self.members.get(self.hands[row], ())) > MOST_POOLED else LIKELY
        return self.same_hand[row] < enough and not self.decisions.is_firm(row) and row not in self.copies

    def count(self, rows: Sequence[int]) -> str:
        """Say how many pages these are, with their copies apart."""
        copies = sum(row in self.copies for row in rows)
        besides = f" and {copies:,} {'copy' if copies == 1 else 'copies'}" if copies else ""
        return counted(len(rows) - copies, "page") + besides

    @property
    def summary(self) -> str:
        alone = self.count([row for row in self.order if not self.hands[row]])
        return f"{self.count(self.order)}: {counted(len(self.members), 'hand')}, and {alone} left alone"

    def __str__(self) -> str:
        """List each hand with a few of its pages, what to check, the changes of hand, and last the entries."""
        names, members = [page.name for page in self.index.pages], list(self.members.items())
        titles = {self.decisions.name(note.hand): note.title for _, notes in self.entries for note in notes}

        def listed(title: str, rows: list[int]) -> str:
            return f"  {title}: {self.count(rows)}{examples([names[row] for row in rows])}"

        lines = [self.summary]
        for hand, rows in members[:MOST_LISTED]:
            lines.append(listed(hand if titles.get(hand, hand) == hand else f"{hand} ({titles[hand]})", rows))
            verdicts = Counter(verdict(self.same_hand[row]) for row in rows if row not in self.copies)
            if counts := [f"{pages:,} {words}" for words, pages in verdicts.items() if words]:
                lines[-1] += "; " + ", ".join(counts)
        if len(members) > MOST_LISTED:
            lines.append(f"  and {len(members) - MOST_LISTED:,} more, which --csv lists")
        if alone := [row for row in self.order if not self.hands[row]]:
            lines.append(listed("alone", alone))
        if left_out := sorted(self.index.left_out, key=natural_key):
            lines.append(f"  without handwriting: {counted(len(left_out), 'scan')}{examples(left_out)}")
        if doubtful := sorted(filter(self.is_doubtful, self.order), key=self.same_hand.__getitem__):
            lines.append(listed("to check", doubtful))
        if self.copies:
            pairs = [f"{names[copy]} of {names[original]}" for copy, original in self.copies.items()]
            lines.append(f"  copies, which count once: {len(pairs):,}{examples(pairs)}")
        if self.books:
            lines.append(f"{counted(len(self.changes), 'change')} of hand")
        for before, after, row, line, *_ in self.changes:
            where = f"at line {line}" if line > 1 else "at the top of the page"
            lines.append(
                f"  {names[row]}: {before or 'a hand'} gives way to {after or 'another hand'} {where}"
            )
        for book, notes in self.entries:
            lines += [
                f"Catalogue entry{f' for {book.title}' if book.title else ''}",
                *(f"  {n}" for n in notes),
            ]
        return join_lines(lines)

    def table(self) -> pd.DataFrame:
        """Return a row for each page, with wrlib's columns followed by the columns of the index's catalogue.

        The catalogue is the index's label file. Its writer columns are left out, since they would compete with
        `hand` when the table is read back.
        """
        decisions, pages, prints = self.decisions, self.index.pages, fingerprints(self.index)
        lines, rows = {change.row: change.line for change in self.changes} | decisions.lines, []
        for row in self.order:
            apart = [one.name or decisions.name(one.hand) for one in decisions.not_with.get(row, [])]
            own = {
                "file": pages[row].name,
                "hand": self.hands[row],
                NOT_WITH: SEPARATOR.join(apart),
                "certainty": rounded(self.certainties[row]),
                "next_best": self.rivals[row],
                LINE: lines.get(row),
                "checksum": "",
                "same_hand": rounded(self.same_hand[row]),
                "verdict": verdict(self.same_hand[row]),
                DECISION: decisions.decision(row),
                "copy_of": pages[self.copies[row]].name if row in self.copies else "",
                NUMBER: decisions.hands[row] or None,
                FINGERPRINT: prints[row],
            }
            labels = {
                f"label {name}" if find_columns([name], list(own)) else name: value
                for name, value in shared_columns(pages[row]).items()
                if not find_columns([name], WRITER_COLUMNS)
            }
            rows.append(own | labels)
        return pd.DataFrame(rows)


def fingerprints(index: Index) -> list[str]:
    places = zip(index.file_states, index.places, strict=True)
    return [fingerprint(state.scan_hash, frame) for state, (_, frame) in places]


def group_pages(
    index: Index, in_order: bool = False, labels: Labels = None, *, earlier: Mapping[str, int] | None = None
) -> Grouping:
    """Sort an index into hands, without being told how many there are.

    With `in_order` the pages are taken to follow a book, and the changes of hand are found. `labels` is a label file
    with the user's decisions, or several, of which the later ones overrule the earlier. Writers that the index itself
    records are ignored. Hands are numbered by their first pages, unless they had a number in an `earlier` run, as
    `numbers_in_table` and `numbers_on_page` give them.
    """
    check_page_count(len(index.pages), "grouping")
    pages, prints = list(index.pages), fingerprints(index)
    paths = [labels] if isinstance(labels, str | Path) else labels or []
    files = [read_decision_file(user_path(path), pages, prints) for path in paths if path]
    for notice in (notices := index_notices(index)):
        warnings.warn(notice, stacklevel=2)
    books = find_books(pages) if in_order else []
    order = [row for book in books for row in book]
    order = order or sorted(range(len(pages)), key=lambda row: natural_key(pages[row].name))
    sorting = sort_into_hands(index, books)
    copies_last = sorted(order, key=sorting.copies.__contains__)
    decisions = Decisions(pages, _numbered(sorting.hands.tolist(), copies_last, prints, earlier or {}))
    described = [describe_book(pages, book, sorting.copies) for book in books]
    # The lines are found before any decision is applied, so that a decision cannot shift the line on another page.
    proposed, within = _find_lines(index, described, decisions)
    for file in files:
        decisions.follow(file)
    if in_order:
        decisions.lines = _corrected_lines(decisions.lines, proposed, described)
        _check_lines(index, decisions.lines)
    titles, entries, changes = titles_of(set(decisions.hands) - {NO_HAND}, decisions.names), [], []
    standing = {row: own for row, own in proposed.items() if decisions.decision(row) != REJECTED}
    for book in described:
        splits = split_pages(book, decisions.hands, standing, decisions.lines)
        entries.append((book, catalogue_entry(book, decisions.hands, splits, titles)))
        changes += _changes(entries[-1], decisions, within)
    numbers, hands = np.unique([NO_HAND, *decisions.hands], return_inverse=True)
    certainties, rivals = _certainties(sorting.fits(hands[1:] - 1), hands[1:] - 1)
    named = list(map(decisions.name, decisions.hands))
    next_best = [decisions.name(int(numbers[rival + 1])) for rival in rivals]
    return Grouping(
        index,
        named,
        certainties,
        next_best,
        decisions,
        order,
        books,
        changes,
        entries,
        proposed,
        sorting.copies,
        notices,
    )


def _numbered(
    groups: list[int], order: list[int], prints: list[str], earlier: Mapping[str, int]
) -> list[int]:
    """Number the hands from 1 by their first pages. One that shares pages with an `earlier` hand takes its number."""
    numbers, taken = {ALONE: NO_HAND}, {NO_HAND}
    if len(earlier.keys() & set(prints)) >= SAME_COLLECTION * len(earlier):
        shared = Counter((groups[row], earlier.get(prints[row], NO_HAND)) for row in order)
        for (group, number), _ in shared.most_common():
            if group not in numbers and number not in taken:
                numbers[group] = number
                taken.add(number)
    unused = (number for number in count(1) if number not in taken)
    for row in (row for row in order if groups[row] not in numbers):
        numbers[groups[row]] = next(unused)
    return [numbers[group] for group in groups]


def _find_lines(
    index: Index, books: Sequence[Book], proposal: Decisions
) -> tuple[dict[int, ProposedLine], dict[int, HandChange]]:
    """Find the changes of hand within pages. Such a page goes, in `proposal`, to the hand that wrote more of it."""
    names = list(map(proposal.name, proposal.hands))
    found = find_changes_of_hand(index, [[leaf.row for leaf in book.leaves] for book in books], names)
    within, proposed = {change.row: change for change in found if change.line > 1}, {}
    sizes = Counter(names)
    for row, (before, after, _, line, _, lines) in within.items():
        if after and lines and names[row] and sizes[names[row]] > 1:
            names[row] = before if 2 * (line - 1) > lines else after
            proposal.hands[row] = automatic_number(names[row])
        proposed[row] = ProposedLine(line, names[row] == before, not after)
    return proposed, within


def _corrected_lines(
    lines: Mapping[int, int], proposed: Mapping[int, ProposedLine], books: Sequence[Book]
) -> dict[int, int]:
    """Keep the lines that differ from wrlib's. A table that is given back repeats those, and has a 1 at each change."""
    near = set()
    for rows in ([leaf.row for leaf in book.leaves] for book in books):
        near |= {row for n, own in enumerate(rows) if own in proposed for row in rows[max(0, n - 1) : n + 2]}
    return {
        row: line
        for row, line in lines.items()
        if (line != proposed[row].line if row in proposed else line > 1 or row in near)
    }


def _check_lines(index: Index, lines: Mapping[int, int]) -> None:
    """Warn of a line that its page does not seem to have. The user may count better than wrlib, so it is kept."""
    for row, line in lines.items():
        with suppress(ValueError, OSError):  # a scan that is gone has been named already
            if line > 1 and line > (found := len(find_lines(index.retriever.read(index.pages[row]).ink))):
                name = index.pages[row].name
                warnings.warn(f"{name}: {LINE} is {line}, but wrlib counts {found} lines there", stacklevel=3)


def _changes(
    entry: tuple[Book, list[HandNote]], decisions: Decisions, found: Mapping[int, HandChange]
) -> list[HandChange]:
    """List the places in a book's entry at which one hand follows another. A page without a hand is passed over."""
    place = {leaf.row: n for n, leaf in enumerate(entry[0].leaves)}
    starts = ((one.first.row, one.first_line, note.hand) for note in entry[1] for one in note.stretches)
    changes, before = [], NO_HAND
    for row, line, hand in sorted(starts, key=lambda start: (place[start[0]], start[1])):
        if hand and hand != before and (before or line > 1):
            box = found[row].box if row in found and found[row].line == line else None
            names = [decisions.name(max(own, NO_HAND)) for own in (before, hand)]
            changes.append(HandChange(names[0], names[1], row, line, box))
        before = hand or before
    return changes


def _certainties(fits: np.ndarray, hands: np.ndarray) -> tuple[list[float], list[int]]:
    """Return each page's fit to its own hand, and the other hand that it fits best (`ALONE` if there is none)."""
    certainties, rivals = [], []
    for own, hand in zip(fits, hands, strict=True):
        others = np.append(np.where((np.arange(len(own)) == hand) | np.isnan(own), -np.inf, own), -1e9)
        rivals.append(int(others.argmax()) if others.argmax() < len(own) else ALONE)
        certainties.append(float(own[hand]) if hand != ALONE else np.nan)
    return certainties, rivals


def numbers_in_table(table: Path | None) -> dict[str, int]:
    """Return the number of each page's hand in a table that is about to be replaced, by the page's fingerprint."""
    if not table or not table.is_file() or not HANDS.recognises(table):
        return {}
    with table.open(encoding="utf-8", errors="replace", newline="") as file:
        return {row[FINGERPRINT]: int(row[NUMBER] or 0) for row in csv.DictReader(file) if FINGERPRINT in row}


def write_table(path: Path | str, grouping: Grouping) -> None:
    """Write the grouping's table as CSV. Raise if `path` holds anything but an earlier, unedited table."""
    path = user_path(path)
    check_destination(path, HANDS, grouping.inputs)
    write_with_checksum(path, grouping.table())


HANDS = Kind("an uncorrected table of hands", uncorrected_table(FIRST_COLUMNS))
