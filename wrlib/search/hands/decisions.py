"""A reader's decisions, from a label file, and how they hold and guide the other pages."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wrlib.pages.label_tables import find_columns, read_labels
from wrlib.pages.labels import LabelSummary, apply_labels, examples, match_rows
from wrlib.pages.scans import Page
from wrlib.search.hands.clustering import ALONE, hand_fits, renumbered

NOT_WITH, SEPARATOR = "not_with", " | "
ROUNDS = 5  # of k-means, in which a group is shared out between several names
LEAST_GAP = 0.1  # in affinity, between the shares of two names
RIVALS = 3  # a page follows a moved one that is closer than this many nearest pages of its group, on average


@dataclass(frozen=True)
class Decisions:
    """Pages go by their rows in the index."""

    names: dict[int, str] = field(default_factory=dict)  # of a page's hand
    apart: dict[int, list[int]] = field(default_factory=dict)  # the pages with which it does not belong
    summary: LabelSummary | None = None

    def forbid(self, fits: np.ndarray, hands: np.ndarray) -> None:
        """In `fits` (pages, hands), rule out what would bring together two pages that are to stay apart."""
        for row, others in self.apart.items():
            for page, hand in (
                (p, h) for other in others for p, h in ((row, hands[other]), (other, hands[row]))
            ):
                if hand != ALONE:
                    fits[page, hand] = -np.inf


def read_decisions(path: Path, pages: Sequence[Page]) -> Decisions:
    """A row names its page's hand, or under `not_with` the pages or hands that it does not belong with."""
    summaries: list[LabelSummary] = []
    labelled = apply_labels(
        [replace(page, writer="", columns={}) for page in pages], path, False, summaries.append
    )
    names = {row: page.writer for row, page in enumerate(labelled) if page.writer}
    refused = {row: _not_with(page) for row, page in enumerate(labelled) if _not_with(page)}
    if summaries[0].writer_column is None and not refused:
        read_labels(path)  # says why no column names the hands
    rows_of = _rows_named({other for others in refused.values() for other in others}, pages, names, path)
    apart = {
        row: [r for other in others for r in rows_of[other] if r != row] for row, others in refused.items()
    }
    for row, other in ((row, other) for row, others in apart.items() for other in others):
        if row in names and names[row] == names.get(other):
            raise ValueError(
                f"{path}: {pages[row].name} is {NOT_WITH} {pages[other].name}, but both are by {names[row]!r}; "
                "change one of the two rows"
            )
    return Decisions(names, {row: others for row, others in apart.items() if others}, summaries[0])


def _not_with(page: Page) -> list[str]:
    cells = list(page.columns.values())
    listed = (cells[column].split("|") for column in find_columns(list(page.columns), [NOT_WITH]))
    return [name.strip() for names in listed for name in names if name.strip()]


def _rows_named(
    wanted: set[str], pages: Sequence[Page], names: dict[int, str], path: Path
) -> dict[str, list[int]]:
    """Each name is a page's, a hand's, or that of a query outside the index to which the file gives a hand."""
    if not wanted:
        return {}
    matched = match_rows(
        list(pages), sorted({*wanted, pages[0].name}), path
    )  # which refuses a list without a page
    rows: dict[str, list[int]] = {name: [] for name in wanted}
    for row, page in enumerate(pages):
        rows.get(matched.get(page, ""), []).append(row)
    outside = read_labels(path, required=False)
    for name in (name for name in wanted if not rows[name]):
        hand = outside[name].value if name in outside else name
        rows[name] = [row for row in names if names[row].casefold() == hand.casefold()]
    if unknown := sorted(name for name in wanted if not rows[name]):
        warnings.warn(
            f"{path}: {NOT_WITH} names no page or hand of the index{examples(unknown)}", stacklevel=4
        )
    return rows


def follow_decisions(affinities: np.ndarray, groups: np.ndarray, decisions: Decisions) -> np.ndarray:
    """The hands, once a name has spread over its page's group, and rejected pages have left theirs."""
    named = np.full(len(groups), ALONE)
    named[list(decisions.names)] = (
        len(groups) + np.unique(list(decisions.names.values()), return_inverse=True)[1]
    )
    has_left = np.zeros(len(groups), bool)
    has_left[[row for row, others in decisions.apart.items() if groups[row] in groups[others]]] = True
    hands = np.where(has_left, ALONE, groups)
    for group in np.unique(groups[(named != ALONE) & ~has_left]):
        rows = np.flatnonzero(hands == group)
        hands[rows] = _share_out(affinities, rows, named[rows])
    hands = np.where(named != ALONE, named, hands)
    for name in np.unique(named[has_left & (named != ALONE)]):
        movers = np.flatnonzero(hands == name)
        stayed = np.isin(groups, groups[has_left & (named == name)]) & ~has_left & (named == ALONE)
        for row in np.flatnonzero(stayed & (hands != name)):
            own = np.sort(affinities[row, (hands == hands[row]) & (np.arange(len(hands)) != row)])[-RIVALS:]
            if affinities[row, movers].mean(dtype=float) > max(0, own.sum(dtype=float) / max(1, len(own))):
                hands[row] = name
    hands = renumbered(keep_apart(hands, decisions), kept=named != ALONE)
    fits = hand_fits(affinities, hands)
    decisions.forbid(fits, hands)
    for row in np.flatnonzero((hands == ALONE) & (fits.max(1, initial=0) > 0)):
        hands[row] = fits[row].argmax()
    return keep_apart(hands, decisions)


def keep_apart(hands: np.ndarray, decisions: Decisions) -> np.ndarray:
    """Of two pages that must not share a hand and do, the one without a name is left alone."""
    for row, others in decisions.apart.items():
        for other in (other for other in others if hands[other] == hands[row]):
            hands[other if row in decisions.names else row] = ALONE
    return hands


def _share_out(affinities: np.ndarray, rows: np.ndarray, named: np.ndarray) -> np.ndarray:
    """A name for each of a group's `rows`, of those that some of them have."""
    names, hands = np.unique(named[named != ALONE]), named
    for _ in range(ROUNDS if len(names) > 1 else 1):
        fits = np.stack([affinities[rows[hands == name]].mean(0, dtype=np.float32)[rows] for name in names])
        hands = np.where(named != ALONE, named, names[fits.argmax(0)])
    # K-means would also halve a sound group for the sake of one stray page in it.
    main = max(names, key=lambda name: ((named == name).sum(), (hands == name).sum()))
    for name in names[names != main]:
        if _gap(affinities, rows[hands == name], rows[hands == main]) < LEAST_GAP:
            hands = np.where((hands == name) & (named == ALONE), main, hands)
    return hands


def _gap(affinities: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    """By how much the mean affinity within two sets of rows exceeds that between them."""

    def total(rows: np.ndarray, columns: np.ndarray) -> float:
        return float(affinities[np.ix_(rows, columns)].sum(dtype=float))

    within = sum(total(rows, rows) / max(1, len(rows) * (len(rows) - 1)) for rows in (one, other))
    return within / 2 - total(one, other) / (len(one) * len(other))
