"""`wrlib group`: sort the pages of an index into hands."""

import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path

import numpy as np

from wrlib.dense.retriever import WholePageRetriever
from wrlib.pages.label_tables import writer_key
from wrlib.search.hands.affinities import affinities, check_size
from wrlib.search.hands.book_order import books, natural_key, smoothest_hands
from wrlib.search.hands.changes_of_hand import Change, find_changes
from wrlib.search.hands.clustering import ALONE, average_linkage, hand_fits, renumbered
from wrlib.search.hands.decisions import Decisions, follow_decisions, keep_apart, read_decisions
from wrlib.search.index import Index

DOUBTFUL = 0.03  # a page with less certainty deserves a look


@dataclass(frozen=True)
class Grouping:
    """The lists follow `index.pages`."""

    index: Index
    hands: list[str]  # "" for a page that joins no other
    certainties: list[
        float
    ]  # by how much it fits its hand better than another or none; NaN if it has no partner
    rivals: list[str]  # the other hand that it fits best
    decisions: Decisions
    order: list[int]  # of the rows, by name or book by book
    books: list[list[int]]  # only `in_order`
    changes: list[Change]

    @property
    def members(self) -> dict[str, list[int]]:
        """The rows of each hand, the most certain first. Hands come as they do in the book, or else by size."""
        members: dict[str, list[int]] = {}
        for row in (row for row in self.order if self.hands[row]):
            members.setdefault(self.hands[row], []).append(row)
        hands = members if self.books else sorted(members, key=lambda hand: -len(members[hand]))
        return {hand: sorted(members[hand], key=lambda row: -self.certainties[row]) for hand in hands}

    @property
    def inputs(self) -> list[Path]:
        """What no output may replace."""
        return [*self.index.inputs, *([self.decisions.summary.path] if self.decisions.summary else [])]

    def is_doubtful(self, row: int) -> bool:
        return self.certainties[row] < DOUBTFUL and row not in self.decisions.names


def group_pages(index: Index, in_order: bool = False, labels: Path | None = None) -> Grouping:
    """Sort an index into hands, without being told how many. It reads no writers but those in `labels`.

    With `in_order` the pages follow their book, and the changes of hand are found.
    """
    check_size(len(index.pages), "grouping")
    decisions = read_decisions(Path(labels), index.pages) if labels else Decisions()
    if not isinstance(index.retriever, WholePageRetriever):
        warnings.warn(
            "grouping is set for the shipped model: run `wrlib index --upgrade` first", stacklevel=2
        )
    # Without the adaptation's links, which draw any two close pages together.
    matrix = affinities(index.embeddings, index.adaptation.by_parts.apply if index.adaptation else None)
    groups, is_named = average_linkage(matrix), np.isin(np.arange(len(matrix)), list(decisions.names))
    hands, ordered = renumbered(groups, False), books(index.pages) if in_order else []
    if in_order:
        hands = renumbered(_smoothed(matrix, hands, ordered, Decisions()), False)
    if labels:  # they are about the groups that she saw
        seen = np.where(hands == ALONE, hands.max() + 1 + np.arange(len(hands)), hands)
        groups = np.unique(seen, return_inverse=True)[1]
        followed = renumbered(follow_decisions(matrix, groups, decisions), is_named)
        smoothed = _smoothed(matrix, followed, ordered, decisions)
        followed = np.where(_disturbed(hands, followed, ordered), smoothed, followed)
        hands = renumbered(keep_apart(followed, decisions), is_named)
    order = [row for book in ordered for row in book]
    order = order or sorted(range(len(hands)), key=lambda row: natural_key(index.pages[row].name))
    names = _names(
        hands[order].tolist(), {hands[row]: name for row, name in decisions.names.items()}, in_order
    )
    certainties, rivals = _certainties(hand_fits(matrix, hands), hands)
    named = [names[hand] for hand in hands]
    changes = find_changes(index, ordered, named)
    return Grouping(
        index, named, certainties, [names[hand] for hand in rivals], decisions, order, ordered, changes
    )


def _smoothed(
    matrix: np.ndarray, hands: np.ndarray, ordered: list[list[int]], decisions: Decisions
) -> np.ndarray:
    fits = hand_fits(matrix, hands)
    decisions.forbid(fits, hands)
    smoothed = hands.copy()
    for book in ordered:
        fixed = {place: hands[row] for place, row in enumerate(book) if row in decisions.names}
        smoothed[book] = smoothest_hands(fits[book], fixed)
    return smoothed


def _disturbed(before: np.ndarray, after: np.ndarray, ordered: list[list[int]]) -> np.ndarray:
    """The pages of each stretch of one hand, or of none, that the decisions have split."""
    disturbed = np.zeros(len(before), bool)
    for stretch in (list(rows) for book in ordered for _, rows in groupby(book, before.__getitem__)):
        disturbed[stretch] = len(set(after[stretch])) > 1
    return disturbed


def _names(hands: list[int], given: dict[int, str], in_order: bool) -> dict[int, str]:
    """The others are "hand 1", "hand 2", ..., passing over any such name that is given."""
    taken, sizes = set(map(writer_key, given.values())), Counter(hands)
    free = (name for number in count(1) if writer_key(name := f"hand {number}") not in taken)
    ordered = list(sizes) if in_order else [hand for hand, _ in sizes.most_common()]
    return {hand: given.get(hand) or next(free) for hand in ordered if hand != ALONE} | {ALONE: ""}


def _certainties(fits: np.ndarray, hands: np.ndarray) -> tuple[list[float], list[int]]:
    certainties, rivals, sizes = [], [], Counter(hands.tolist())
    for own, hand in zip(fits, hands, strict=True):
        others = np.append(np.where(np.arange(len(own)) == hand, -np.inf, own), -1e9)
        rivals.append(int(others.argmax()) if others.argmax() < len(own) else ALONE)
        has_partner = hand != ALONE and sizes[hand] > 1
        certainties.append(float(own[hand] - max(0, others.max())) if has_partner else np.nan)
    return certainties, rivals
