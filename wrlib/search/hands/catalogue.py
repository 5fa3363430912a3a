"""Say which stretches of a book each hand wrote, as a manuscript catalogue does: "Hand A, ff. 2r–22r l. 4".

The page of hands keeps its entry up to date while the user decides. So `templates/viewer/catalogue.js` does what
`split_pages` and `catalogue_entry` do here, and a test holds the two to the same result.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from wrlib.pages.label_tables import find_columns, writer_key
from wrlib.pages.scans import Page
from wrlib.search.hands.decisions import NO_HAND

ANOTHER = -1  # a hand that wrote part of a page, and has no page of its own
TITLES = {ANOTHER: "Another hand", NO_HAND: "Not assigned"}
FOLIO_COLUMNS = (
    "folio",
    "fol",
    "f",
    "folio number",
    "foliation",
    "leaf",
    "locus",
    "blatt",
    "feuillet",
    "foglio",
)
SHELFMARK_COLUMNS = "shelfmark", "shelf number", "call number", "classmark", "signatur", "cote", "manuscript"
FOLIO = re.compile(r"0*(\d+) ?(bis|ter)?[ _.-]?(r|v)(?:ecto|erso)?(?![^\W_])", re.IGNORECASE)
SIDE = re.compile(r"\d+ ?(bis|ter)?[rv][a-d]?\b", re.IGNORECASE)  # a side of a leaf, or a column on it
FOLIO_PREFIX = re.compile(r"(fol(io)?|f|bl)\.? ?\d", re.IGNORECASE)
PREFIX = re.compile(r"(?:fol(?:io)?|f|bl|p(?:age)?)\.? ?0*(?=\d)", re.IGNORECASE)


class Leaf(NamedTuple):
    """A page of a book, as the entry cites it."""

    row: int
    label: str
    follows: bool  # False if leaves are missing before it, so that no range may reach across


class Book(NamedTuple):
    title: str  # its shelfmark, or else the name of its file or subfolder; "" for the indexed folder itself
    units: tuple[str, str]  # what one page and several are called, such as "f." and "ff."
    leaves: list[Leaf]


class ProposedLine(NamedTuple):
    """A change of hand that wrlib found within a page."""

    line: int
    goes_on: bool  # whether the page's own hand wrote the upper part, and not the lower
    is_last: bool  # whether the new hand ends the book, and has no page of its own


class Split(NamedTuple):
    """A page by two hands. The `lower` begins at this line."""

    upper: int
    lower: int
    line: int


class Stretch(NamedTuple):
    first: Leaf
    first_line: int
    last: Leaf
    last_line: int  # 0 for the end of the page

    def text(self) -> str:
        if self.first == self.last and (self.first_line > 1 or self.last_line):
            lines = "l. 1" if self.last_line == 1 else f"ll. {self.first_line}–{self.last_line or 'end'}"
            return f"{self.first.label} {lines}"
        start = self.first.label + (f" l. {self.first_line}" if self.first_line > 1 else "")
        end = self.last.label + (f" l. {self.last_line}" if self.last_line else "")
        return start if self.first == self.last else f"{start}–{end}"


class HandNote(NamedTuple):
    """One line of an entry."""

    hand: int
    title: str
    unit: str
    stretches: list[Stretch]

    def __str__(self) -> str:
        return f"{self.title}, {self.unit} {', '.join(stretch.text() for stretch in self.stretches)}"


def describe_book(pages: Sequence[Page], rows: Sequence[int], copies: Mapping[int, int]) -> Book:
    """Name a book and its pages, from the catalogue if it has folios and else from the files. A copy counts once."""
    within = set(rows)
    rows = [row for row in rows if copies.get(row) not in within]
    first, is_one_file = pages[rows[0]], len(rows) > 1 and pages[rows[0]].path == pages[rows[-1]].path
    given = [_cell(pages[row], FOLIO_COLUMNS) for row in rows]
    plain = [str(pages[row].frame + 1) if is_one_file else _stem(pages[row]) for row in rows]
    labels = [
        _given_label(cell) if cell else _folio_in(own) or own for cell, own in zip(given, plain, strict=True)
    ]
    uses = Counter(labels)  # some libraries give all unnumbered leaves one label
    is_numbered = [
        uses[label] == 1 and bool(cell or is_one_file or SIDE.match(label))
        for label, cell in zip(labels, given, strict=True)
    ]
    labels = [label if uses[label] == 1 else own for label, own in zip(labels, plain, strict=True)]
    is_foliated = any(map(SIDE.match, labels)) or any(map(FOLIO_PREFIX.match, given))
    leaves, last, reach = [], None, 0
    for row, label, has_number in zip(rows, labels, is_numbered, strict=True):
        reach += 2  # the step to the next page, which passes over at most a blank side
        side = _side_number(label, is_foliated) if has_number else None
        # From 5v to 5bisr is a step of -1.
        leaves.append(Leaf(row, label, side is None or last is None or -is_foliated <= side - last <= reach))
        if side is not None:
            last, reach = side, 0
    units = (
        ("f.", "ff.") if is_foliated else ("p.", "pp.") if is_one_file or any(given) else ("scan", "scans")
    )
    place = first.name.rpartition("#")[0] if is_one_file else first.name.rpartition("/")[0]
    shelfmarks = {_cell(pages[row], SHELFMARK_COLUMNS) for row in rows} - {""}
    return Book(shelfmarks.pop() if len(shelfmarks) == 1 else place, units, leaves)


def _side_number(label: str, is_foliated: bool) -> int | None:
    """Count the sides of a book up to this label: 4 for "2r", 5 for "2v". A page's number counts them already."""
    if not (found := re.match(r"(\d+) ?(?:bis|ter)?(v)?", label, re.IGNORECASE)):
        return None
    return 2 * int(found[1]) + bool(found[2]) if is_foliated else int(found[1])


def _cell(page: Page, headings: Sequence[str]) -> str:
    cells = list(page.columns.values())
    return next((" ".join(cells[n].split()) for n in find_columns(list(page.columns), headings)), "")


def _stem(page: Page) -> str:
    return page.path.stem + page.name.rpartition(page.path.name)[2]  # the rest is a page's number, as in "#2"


def _folio_in(name: str) -> str:
    """Return "2r" for a file's name such as "f002r" or "0003_2r", or "" if it holds no folio."""
    found = FOLIO.findall(name)
    return "".join(found[-1]).lower() if found else ""


def _given_label(cell: str) -> str:
    """Return a catalogue's folio without a "fol." before it. Anything but a plain folio stays as it is written."""
    label = cell[found.end() :] if (found := PREFIX.match(cell)) else cell
    return _folio_in(label) if FOLIO.fullmatch(label) else label


def split_pages(
    book: Book, hands: Sequence[int], proposed: Mapping[int, ProposedLine], corrected: Mapping[int, int]
) -> dict[int, Split]:
    """Return the pages of a book that two hands share. The second hand of a page is that of a neighbour.

    A `proposed` line holds for as long as the hand changes there. A line that the user has `corrected` always holds,
    and replaces the proposal for the same change on the page before or after. A line of 1 leaves a page whole.
    """
    rows = [leaf.row for leaf in book.leaves]
    own = [hands[row] for row in rows]
    before, after = _last_hands(own), _last_hands(own[::-1])[::-1]

    def pair(place: int) -> tuple[int, int] | None:
        proposal = proposed.get(rows[place])
        pairs = [(before[place], own[place]), (own[place], after[place]), (before[place], after[place])]
        pairs = pairs[2:] if not own[place] else pairs[1::-1] if proposal and proposal.goes_on else pairs[:2]
        found = next(((upper, lower) for upper, lower in pairs if upper and lower and upper != lower), None)
        is_last = proposal and proposal.is_last and not after[place]
        if is_last or (not found and corrected.get(rows[place], 1) > 1):
            return own[place] or before[place] or NO_HAND, ANOTHER
        return found

    splits = {}
    for place, row in enumerate(rows):
        if (row in corrected or row in proposed) and (both := pair(place)):
            near = (n for n in (place - 1, place + 1) if 0 <= n < len(rows) and rows[n] in corrected)
            line = corrected.get(row) or (1 if any(pair(n) == both for n in near) else proposed[row].line)
            if line > 1:
                splits[row] = Split(*both, line)
    return splits


def _last_hands(hands: Sequence[int]) -> list[int]:
    """Return for each page the hand of the nearest page before it that has one."""
    last = [NO_HAND]
    for hand in hands[:-1]:
        last.append(hand or last[-1])
    return last


def catalogue_entry(
    book: Book, hands: Sequence[int], splits: Mapping[int, Split], titles: Mapping[int, str]
) -> list[HandNote]:
    """Return a line for each hand of a book in the order of their appearance, and last the pages without a hand."""
    stretches: dict[int, list[Stretch]] = defaultdict(list)
    writing = None
    for leaf in book.leaves:
        parts = [(hands[leaf.row], 1, 0)]
        if split := splits.get(leaf.row):
            parts = [(split.upper, 1, split.line - 1), (split.lower, split.line, 0)]
        for hand, first_line, last_line in parts:
            if hand == writing and leaf.follows:
                stretches[hand][-1] = stretches[hand][-1]._replace(last=leaf, last_line=last_line)
            else:
                stretches[hand].append(Stretch(leaf, first_line, leaf, last_line))
            writing = hand
    return [
        HandNote(hand, TITLES.get(hand) or titles[hand], book.units[own[0].first != own[-1].last], own)
        for hand, own in sorted(stretches.items(), key=lambda item: item[0] == NO_HAND)
    ]


def letters(number: int) -> str:
    """Return A for 1, Z for 26 and AA for 27."""
    return letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def titles_of(hands: Collection[int], names: Mapping[int, str]) -> dict[int, str]:
    """Return what an entry calls each hand: its name, or "Hand B" for hand 2 unless the user has used that letter."""
    taken = {writer_key(names[hand]).removeprefix("hand") for hand in hands if hand in names}
    return {
        hand: names.get(hand) or f"Hand {hand if letters(hand).lower() in taken else letters(hand)}"
        for hand in hands
    }
