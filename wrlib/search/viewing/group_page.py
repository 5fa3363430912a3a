"""Write the HTML page of `wrlib group`, on which the user checks and corrects the hands.

It shows each book as a strip of coloured folios, and each hand with its typical words and its pages.
"""

import math
from collections import defaultdict
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from wrlib.dense.writing import Rectangle
from wrlib.io.files import user_path
from wrlib.io.outputs import write_html
from wrlib.search.destinations import GROUPS, check_destination
from wrlib.search.hands.books import centre_of
from wrlib.search.hands.grouping import Grouping
from wrlib.search.viewing.embedded import MOST_PREVIEWS, decision_data, read_previews, with_progress
from wrlib.search.viewing.words import describe_words, typical_words

TYPICAL_WORDS = 6  # shown for each hand
TYPICAL_PAGES = 3  # a hand's words come from this many of its most certain pages
FEW_HANDS = 20  # with more hands than this, each hand's words come from one page, to save time
WORDS_TRIED = 24  # candidates on each of those pages


def write_groups(path: Path, grouping: Grouping) -> None:
    """Write a grouping as one HTML file. Raise if `path` holds anything but an earlier page of hands."""
    path, pages, decisions = user_path(path), grouping.index.pages, grouping.decisions
    check_destination(path, GROUPS, grouping.inputs)
    shown = _shown(grouping)
    # Number the pages that the user decided on even if they are not shown, so that saved decisions still list them.
    decided = [*decisions.names, *decisions.not_with]
    for entries in decisions.not_with.values():
        decided += [row for entry in entries if not entry.is_hand for row in entry.rows.tolist()]
    number = {row: place for place, row in enumerate(dict.fromkeys([*shown, *decided]))}
    is_shown = set(shown)
    members = {hand: [row for row in rows if row in is_shown] for hand, rows in grouping.members.items()}
    words = _typical_words(grouping, {hand: rows for hand, rows in members.items() if rows})
    boxes: dict[int, list[tuple[int | str, Rectangle]]] = defaultdict(list)
    for label, (row, box) in (numbered for own in words.values() for numbered in enumerate(own, 1)):
        boxes[row].append((label, box))
    cut = {pages[row]: [box for _, box in own] for row, own in boxes.items()}
    previews = read_previews([pages[row] for row in shown], cut, path.parent)
    for change in grouping.changes:
        if change.box:
            boxes[change.row].append((f"line {change.line}", change.box))
    hand_number = {hand: place for place, hand in enumerate(members)}
    apart: dict[int, list[int | dict[str, int]]] = defaultdict(list)
    for row, entries in decisions.not_with.items():
        for entry in entries:
            if entry.is_hand:
                apart[number[row]].append({"hand": hand_number[entry.name]})
            else:
                apart[number[row]] += [number[other] for other in entry.rows if other != row]
    kept = decision_data(
        [grouping.index.folder],
        [pages[row].name for row in number],
        [(hand, [number[row] for row in rows]) for hand, rows in members.items()],
        grouped=True,
        links={number[row]: hand_number[hand] for row, hand in decisions.names.items()},
        apart=dict(apart),
    )
    write_html(
        path,
        "viewer/groups.html",
        grouping=grouping,
        members=members,
        hand_number=hand_number,
        words=words,
        boxes=boxes,
        previews=previews,
        preview_of=dict(zip(shown, previews, strict=True)),
        changes={change.row: change for change in grouping.changes},
        decisions=kept,
    )


def _shown(grouping: Grouping) -> list[int]:
    """Return the rows that get a preview.

    If there are too many pages, those with a change of hand are chosen first. The rest are drawn from each hand in
    turn: first the hand's most typical page, and then its pages from the least certain up.
    """
    alone = [row for row in grouping.order if not grouping.hands[row]]
    queues = [[rows[0], *rows[:0:-1]] for rows in grouping.members.values()][: MOST_PREVIEWS // 3]
    in_turn = (row for rows in zip_longest(*queues, alone) for row in rows if row is not None)
    wanted = dict.fromkeys([*(change.row for change in grouping.changes), *in_turn, *grouping.order])
    chosen = set(list(wanted)[:MOST_PREVIEWS])
    return [row for row in grouping.order if row in chosen]


def _typical_words(
    grouping: Grouping, members: dict[str, list[int]]
) -> dict[str, list[tuple[int, Rectangle]]]:
    """Return typical words of each hand from its most certain pages, each as the page's row and a box."""
    index, pages = grouping.index, TYPICAL_PAGES if len(members) <= FEW_HANDS else 1

    def read(rows: list[int]) -> list[tuple[int, Rectangle]]:
        centre, found = centre_of(index, rows), []
        for row in rows[:pages]:
            with suppress(ValueError, OSError):  # the scan's preview will state the problem
                words = describe_words(index.retriever, index.retriever.read(index.pages[row]), WORDS_TRIED)
                count = math.ceil(TYPICAL_WORDS / len(rows[:pages]))
                found += [(row, box) for box in typical_words(index.retriever, words, centre, count)]
        return found

    return dict(zip(members, with_progress("words", read, members.values()), strict=True))
