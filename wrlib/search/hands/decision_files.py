"""Read a file of the user's decisions, and find the page of the index that each row is about.

The file is a label file. The HTML pages write one, the table of `wrlib group --csv` is one, and users type their own.
Besides `file` and `hand` it may have these columns:

    not_with         pages or hands that the page must not share a hand with
    change_at_line   the line at which another hand begins on the page
    decision         how the page came by its hand: one of the constants below
    hand_number      the number of the hand, which gives it its colour
    fingerprint      identifies the scan, so that the row still finds it after it has been renamed
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wrlib.pages.label_tables import (
    WRITER_COLUMNS,
    Label,
    find_columns,
    read_label_file,
    read_labels,
    writer_key,
)
from wrlib.pages.labels import LabelSummary, counted, examples, match_rows
from wrlib.pages.scans import Page

NOT_WITH, LINE, DECISION = "not_with", "change_at_line", "decision"
NUMBER, FINGERPRINT = "hand_number", "fingerprint"
SEPARATOR = " | "  # separates the names in a `not_with` cell

# The decisions of the page of hands. Its file has a row for every page, and not only for those that were touched.
PROPOSED = "proposed"  # the hand is wrlib's proposal
NAMED = "named"  # so it is here, but the user has named that hand
CONFIRMED, MOVED, REJECTED = "confirmed", "moved", "rejected"
# The decisions of the pages of `search` and `compare`.
QUERY, SAME_HAND = "query", "same hand"
TYPED = ""  # a row that says nothing of the kind
KNOWN = {
    writer_key(word): word for word in (PROPOSED, NAMED, CONFIRMED, MOVED, REJECTED, QUERY, SAME_HAND, TYPED)
}
KNOWN |= {
    "anotherhand": TYPED,
    "standsforitshand": NAMED,
}  # earlier releases named a hand through one of its pages


class Row(NamedTuple):
    """What a file says about one page."""

    hand: str = ""
    decision: str = TYPED
    number: int = 0  # 0 if the row gives none, and so for `line`
    line: int = 0
    not_with: tuple[str, ...] = ()
    has_fingerprint: bool = False


class DecisionFile(NamedTuple):
    rows: dict[int, Row]  # by the page's row in the index
    pages_called: dict[str, list[int]]  # the pages that each name under `not_with` stands for, if any
    outside: dict[str, str]  # the hand of each row that is about no page of the index, such as a query
    is_whole: bool  # whether wrlib wrote the file with a row for every page that it had then
    summary: LabelSummary


def fingerprint(scan_hash: str, frame: int) -> str:
    """Return a short name for a page that depends only on its file's content. No spreadsheet takes it for a number."""
    return f"scan-{scan_hash[:12]}-{frame + 1}"


def automatic_number(name: str) -> int:
    """Return 3 for the name "hand 3", and 0 for any name that wrlib would not give."""
    found = re.fullmatch(r"hand([1-9][0-9]{0,8})", writer_key(name))
    return int(found[1]) if found else 0


def read_decision_file(path: Path, pages: Sequence[Page], fingerprints: Sequence[str]) -> DecisionFile:
    """Read a label file for these pages. Raise if it decides nothing, or both joins and separates two pages."""
    file = read_label_file(path, WRITER_COLUMNS, False, pages)
    headings = list(next(iter(file.labels.values())).columns)
    wanted = NOT_WITH, LINE, DECISION, NUMBER, FINGERPRINT, "checksum"
    heading_of = {name: headings[n] for name in wanted for n in find_columns(headings, [name])[:1]}
    cells = {
        name: defaultdict(str, {own: label.columns[heading].strip() for own, heading in heading_of.items()})
        for name, label in file.labels.items()
    }
    written = {name: _row(f"{path}: {name}", label, cells[name]) for name, label in file.labels.items()}
    if file.column is None and not any(row.not_with or row.line for row in written.values()):
        read_labels(path)  # raises an error that explains which column is missing
    written = _with_decisions(written, is_table="checksum" in heading_of)
    name_of = _match({name: own[FINGERPRINT] for name, own in cells.items()}, pages, fingerprints, path)
    rescanned = [
        row for row, name in name_of.items() if cells[name][FINGERPRINT] not in ("", fingerprints[row])
    ]
    # A better scan of a page keeps its decisions. But a search was about that very picture, maybe in another index.
    for row in [row for row in rescanned if written[name_of[row]].decision in (QUERY, SAME_HAND)]:
        del name_of[row]
    rows, used = {row: written[name] for row, name in name_of.items()}, set(name_of.values())
    outside = {name: row.hand for name, row in written.items() if name not in used}
    listed = {name for row in rows.values() for name in row.not_with}
    pages_called = _pages_called(listed - outside.keys(), name_of, pages, path)
    _refuse_contradictions(rows, pages_called, pages, path)
    is_whole = NUMBER in heading_of and DECISION in heading_of
    remarks = {
        "a word such as 'unknown' is no name for a hand, in {}": [
            name for name, label in file.labels.items() if label.is_unknown
        ],
        f"the decision in {{}} is not {MOVED}, {CONFIRMED} or the like, and counts as empty": [
            name for name, own in cells.items() if _key(own[DECISION]) not in KNOWN
        ],
        f"{NOT_WITH} does not say from which hand to reject {{}}": [
            name
            for name, row in written.items()
            if row.decision == REJECTED and not (row.not_with or is_whole)
        ],
        "the scan of {} has been replaced since, so check that it shows the same page": [
            name_of[row] for row in rescanned if row in name_of
        ],
    }
    notes = [text.format(counted(len(own), "row") + examples(own)) for text, own in remarks.items() if own]
    if pairs := [f"{rarer!r} is {common!r}" for rarer, common in file.respelt.items()]:
        notes.append(f"names that differ only in case, spacing or Unicode form are one hand{examples(pairs)}")
    without_row = [page.name for row, page in enumerate(pages) if row not in rows]
    summary = LabelSummary(path, file.column, len(written), len(pages), list(outside), without_row, notes)
    return DecisionFile(rows, pages_called, outside, is_whole, summary)


def _key(decision: str) -> str:
    return writer_key(decision).strip(".!")


def _row(where: str, label: Label, cells: dict[str, str]) -> Row:
    def whole_number(column: str) -> int:
        found = re.fullmatch(r"(?:l\.?|line)? ?0*([1-9][0-9]{0,8})(?:[.,]0+)?", cells[column], re.IGNORECASE)
        if cells[column] and not found:
            raise ValueError(f"{where}: {column} must be a whole number from 1 up, not {cells[column]!r}")
        return int(found[1]) if found else 0

    number, decision = whole_number(NUMBER), KNOWN.get(_key(cells[DECISION]), TYPED)
    # "Unknown" is no name, but the pages that the user gave it on the page of hands still belong together.
    hand = f"hand {number}" if label.is_unknown and number and decision in (NAMED, MOVED) else label.value
    not_with = tuple(name.strip() for name in cells[NOT_WITH].split("|") if name.strip())
    return Row(hand, decision, number, whole_number(LINE), not_with, bool(cells[FINGERPRINT]))


def _with_decisions(rows: dict[str, Row], is_table: bool) -> dict[str, Row]:
    """Put right the `decision` of rows that were edited in a spreadsheet, or that an earlier release wrote."""
    is_search = any(row.decision == QUERY for row in rows.values())
    names: dict[int, Counter[str]] = defaultdict(Counter)
    for row in (row for row in rows.values() if row.hand):
        names[row.number][row.hand] += 1
    usual = {number: own.most_common(1)[0][0] for number, own in names.items()}

    def corrected(row: Row) -> Row:
        automatic = automatic_number(row.hand)
        if is_search and row.decision == CONFIRMED:
            return row._replace(decision=SAME_HAND)
        if is_table and row.decision == TYPED and automatic:
            return row._replace(decision=PROPOSED, number=automatic)
        is_edited = automatic != row.number if automatic else row.hand != usual.get(row.number)
        if (
            row.decision == REJECTED and row.number and not is_edited
        ):  # The user left the old hand in its cell.
            return row._replace(hand="", number=0)
        had_no_hand = row.decision == REJECTED or (row.decision == PROPOSED and not row.number)
        if row.hand and (had_no_hand or (row.number and is_edited)):
            return row._replace(decision=MOVED, number=0)
        return row

    return {name: corrected(row) for name, row in rows.items()}


def _match(
    written: dict[str, str], pages: Sequence[Page], fingerprints: Sequence[str], path: Path
) -> dict[int, str]:
    """Return the name in the file that stands for each page. `written` has the file's names with their fingerprints.

    A fingerprint counts before a name, since the user or `wrlib fetch` may have renamed the scans.
    """
    name_of = {
        row: page.name for row, page in enumerate(pages) if written.get(page.name) == fingerprints[row]
    }
    free, unchanged = defaultdict(list), set(name_of.values())
    for row in (row for row in range(len(pages)) if row not in name_of):
        free[fingerprints[row]].append(row)
    for name, own in written.items():
        if name not in unchanged and len(free[own]) == 1:
            name_of[free[own].pop()] = name
    if left := sorted(written.keys() - name_of.values()):
        name_of = _by_name(left, pages, path, folders=True, required=not name_of) | name_of
    return name_of


def _by_name(
    names: list[str], pages: Sequence[Page], path: Path, folders: bool, required: bool
) -> dict[int, str]:
    """Return the name that stands for each page. Unless `required`, it is no fault if none fits any."""
    try:
        matched = match_rows(list(pages), names, path, folders)
    except ValueError as error:
        if required or "no row names a file" not in str(error):
            raise
        return {}
    return {row: matched[page] for row, page in enumerate(pages) if page in matched}


def _pages_called(
    names: set[str], name_of: dict[int, str], pages: Sequence[Page], path: Path
) -> dict[str, list[int]]:
    """Return the pages that these names stand for. A name that has a row of its own means the page of that row."""
    called = defaultdict(list)
    for row, name in name_of.items():
        if name in names:
            called[name].append(row)
    if left := names - called.keys():
        for row, name in _by_name(sorted(left), pages, path, folders=False, required=False).items():
            called[name].append(row)
    return dict(called)


def _refuse_contradictions(
    rows: dict[int, Row], pages_called: dict[str, list[int]], pages: Sequence[Page], path: Path
) -> None:
    decided = {n: row for n, row in rows.items() if row.hand and row.decision not in (PROPOSED, NAMED)}
    for number, row in decided.items():
        for other in (other for name in row.not_with for other in pages_called.get(name, ())):
            if other != number and other in decided and decided[other].hand == row.hand:
                raise ValueError(
                    f"{path}: {pages[number].name} is {NOT_WITH} {pages[other].name}, "
                    f"but both are by {row.hand!r}; change one of the two rows"
                )
