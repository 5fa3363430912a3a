"""Read the user's corrections to a grouping from a label file, and apply them.

If the file names a page's hand, the page gets that name, and so do the other pages of its group. Groups that get the
same name are joined, and a group that gets two names is divided if its pages form two distinct clusters. The column
`not_with` lists pages or hands that a page must not be grouped with.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wrlib.pages.label_tables import find_columns, read_labels
from wrlib.pages.labels import LabelSummary, apply_labels, examples, match_rows
from wrlib.pages.scans import Page
from wrlib.search.hands.clustering import ALONE, hand_fits, renumbered

NOT_WITH = "not_with"  # the heading of the column that lists what a page must not be grouped with
SEPARATOR = " | "  # separates the names in a `not_with` cell
ROUNDS = 5  # iterations of k-means when a group is divided between several names
LEAST_GAP = 0.1  # to divide a group, affinity within its parts must exceed that between them by this much
# When the user moves a page to another hand, a page of its old group moves with it if it is closer to the moved page
# than, on average, to this many nearest pages of its own group.
RIVALS = 3


class NotWith(NamedTuple):
    """An entry of a `not_with` list. One entry can stand for many pages, such as all pages of a named hand."""

    name: str  # the entry's text, as written in the output table
    rows: np.ndarray  # the rows of the pages that it stands for
    is_hand: bool  # whether it names a hand, and not a page or a file


@dataclass(frozen=True)
class Decisions:
    """What the user has decided. Pages are given by their rows in the index."""

    names: dict[int, str] = field(default_factory=dict)  # the name of each named page's hand
    not_with: dict[int, list[NotWith]] = field(default_factory=dict)  # what each page must not join
    summary: LabelSummary | None = None  # how the label file's rows matched the pages

    def apart(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each page that has a `not_with` list, with the rows of all pages that it must not join."""
        for row, entries in self.not_with.items():
            others = np.concatenate([entry.rows for entry in entries])
            yield row, others[others != row]

    def forbid(self, fits: np.ndarray, hands: np.ndarray) -> None:
        """Set `fits` (pages, hands) to -inf wherever a page would join one that it must stay apart from."""
        for row, others in self.apart():
            fits[row, np.setdiff1d(hands[others], ALONE)] = -np.inf
            if hands[row] != ALONE:
                fits[others, hands[row]] = -np.inf


def read_decisions(path: Path, pages: Sequence[Page]) -> Decisions:
    """Read a label file in which each row gives a page's hand, a `not_with` list, or both.

    Raise if the file has neither, or if it both joins and separates the same two pages.
    """
    summaries: list[LabelSummary] = []
    labelled = apply_labels(
        [replace(page, writer="", columns={}) for page in pages], path, False, summaries.append
    )
    names = {row: page.writer for row, page in enumerate(labelled) if page.writer}
    refused = {row: listed for row, page in enumerate(labelled) if (listed := _not_with(page))}
    if summaries[0].writer_column is None and not refused:
        read_labels(path)  # raises an error that explains which column is missing
    entries = _look_up({name for listed in refused.values() for name in listed}, pages, names, path)
    not_with = {
        row: own
        for row, listed in refused.items()
        if (own := [entries[name] for name in listed if (entries[name].rows != row).any()])
    }
    decisions = Decisions(names, not_with, summaries[0])
    hands = np.array([page.writer for page in labelled], object)
    for row, others in decisions.apart():
        if row in names and len(clashes := others[hands[others] == names[row]]):
            raise ValueError(
                f"{path}: {pages[row].name} is {NOT_WITH} {pages[clashes[0]].name}, "
                f"but both are by {names[row]!r}; change one of the two rows"
            )
    return decisions


def _not_with(page: Page) -> list[str]:
    """Return the names in a page's `not_with` cell."""
    cells = list(page.columns.values())
    listed = (cells[column].split("|") for column in find_columns(list(page.columns), [NOT_WITH]))
    return [name.strip() for names in listed for name in names if name.strip()]


def _look_up(
    wanted: set[str], pages: Sequence[Page], names: dict[int, str], path: Path
) -> dict[str, NotWith]:
    """Return what each name in a `not_with` list stands for, and warn of names that stand for no page.

    A name is that of a page or of a hand. It can also be a search query from outside the index, which stands
    for the hand that the label file gives it.
    """
    if not wanted:
        return {}
    # `match_rows` raises if no name matches a page, so the first page's name is added.
    matched = match_rows(list(pages), sorted({*wanted, pages[0].name}), path)
    rows: dict[str, list[int]] = {name: [] for name in wanted}
    for row, page in enumerate(pages):
        rows.get(matched.get(page, ""), []).append(row)
    outside = read_labels(path, required=False)
    entries = {}
    for name, own in rows.items():
        if own:
            joint = SEPARATOR.join(pages[row].name for row in own)
            # If all the pages are in one file, list that file's name.
            if len(own) > 1 and len({pages[row].path for row in own}) == 1:
                joint = pages[own[0]].name.rpartition("#")[0]
            entries[name] = NotWith(joint, np.array(own), False)
        else:
            hand = (outside[name].value if name in outside else name).casefold()
            own = [row for row in names if names[row].casefold() == hand]
            entries[name] = NotWith(names[own[0]] if own else name, np.array(own, int), True)
    if unknown := sorted(name for name in wanted if not len(entries[name].rows)):
        cause = f"{NOT_WITH} names no page or hand of the index{examples(unknown)}"
        warnings.warn(f"{path}: {cause}", stacklevel=4)
    return entries


def follow_decisions(affinities: np.ndarray, groups: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Apply the decisions to the automatic `groups`, and return each page's hand."""
    # Each name gets a number above those of the groups.
    named = np.full(len(groups), ALONE)
    _, numbers = np.unique(list(decisions.names.values()), return_inverse=True)
    named[list(decisions.names)] = len(groups) + numbers
    # A page leaves its group if its `not_with` list names a member, and names spread over the pages that remain.
    has_left = np.zeros(len(groups), bool)
    has_left[[row for row, others in decisions.apart() if groups[row] in groups[others]]] = True
    hands = np.where(has_left, ALONE, groups)
    for group in np.unique(groups[(named != ALONE) & ~has_left]):
        rows = np.flatnonzero(hands == group)
        hands[rows] = _spread_names(affinities, rows, named[rows])
    hands = np.where(named != ALONE, named, hands)
    # A page that was moved to another hand takes along the pages that are closer to it than to their group.
    for name in np.unique(named[has_left & (named != ALONE)]):
        movers = np.flatnonzero(hands == name)
        stayed = np.isin(groups, groups[has_left & (named == name)]) & ~has_left & (named == ALONE)
        for row in np.flatnonzero(stayed & (hands != name)):
            own = np.sort(affinities[row, (hands == hands[row]) & (np.arange(len(hands)) != row)])[-RIVALS:]
            if affinities[row, movers].mean(dtype=float) > max(0, own.sum(dtype=float) / max(1, len(own))):
                hands[row] = name
    hands = renumbered(keep_apart(hands, decisions), kept=named != ALONE)
    # Pages that are now alone join the hand that they fit best, if they fit one and are allowed to.
    fits = hand_fits(affinities, hands)
    decisions.forbid(fits, hands)
    for row in np.flatnonzero((hands == ALONE) & (fits.max(1, initial=0) > 0)):
        hands[row] = fits[row].argmax()
    return keep_apart(hands, decisions)


def keep_apart(hands: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Where two pages share a hand against the decisions, make the unnamed one `ALONE`. Changes `hands`."""
    for row, others in decisions.apart():
        if len(together := others[hands[others] == hands[row]]):
            hands[together if row in decisions.names else row] = ALONE
    return hands


def _spread_names(affinities: np.ndarray, rows: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Spread the names over all of a group's `rows` by k-means, starting from the pages that are named."""
    names, hands = np.unique(named[named != ALONE]), named
    for _ in range(ROUNDS if len(names) > 1 else 1):
        fits = np.stack([affinities[rows[hands == name]].mean(0, dtype=np.float32)[rows] for name in names])
        hands = np.where(named != ALONE, named, names[fits.argmax(0)])
    # K-means halves even a uniform group if one stray page has another name. Undo splits without a clear gap.
    main = max(names, key=lambda name: ((named == name).sum(), (hands == name).sum()))
    for name in names[names != main]:
        if _gap(affinities, rows[hands == name], rows[hands == main]) < LEAST_GAP:
            hands = np.where((hands == name) & (named == ALONE), main, hands)
    return hands


def _gap(affinities: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    """Return by how much the mean affinity within two sets of rows exceeds that between them."""

    def total(rows: np.ndarray, columns: np.ndarray) -> float:
        return float(affinities[np.ix_(rows, columns)].sum(dtype=float))

    within = sum(total(rows, rows) / max(1, len(rows) * (len(rows) - 1)) for rows in (one, other))
    return within / 2 - total(one, other) / (len(one) * len(other))
