"""The pages of a search and of a comparison."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from wrlib.io.outputs import write_html
from wrlib.pages.scans import Page
from wrlib.search.copies import CHANGED, MISSING
from wrlib.search.destinations import COMPARISON, check_destination
from wrlib.search.hands.affinities import FURTHER, UNLIKE
from wrlib.search.hands.comparison import REMINDER, Comparison
from wrlib.search.index import Index
from wrlib.search.queries import Answer, Match
from wrlib.search.viewing.decidable import decidable
from wrlib.search.viewing.leaves import Leaf
from wrlib.search.viewing.pairs import Side, read_pairs, side_of

MATCH_WORDS, COMPARISON_WORDS = 4, 10
STRONG, WEAK = 0.1, 1  # expected strangers


def strengths(index: Index, answer: Answer) -> list[str]:
    """How far to trust each match: "strong", "possible", "weak", or "" where the index cannot say.

    Without expected strangers, a match is weak if it is unlike the query, or lies far behind the best.
    """
    best = max((match.similarity for match in answer.matches if not match.is_copy), default=0)

    def strength(match: Match) -> str:
        if match.is_copy:
            return ""
        if not np.isnan(match.strangers):
            return "strong" if match.strangers < STRONG else "possible" if match.strangers < WEAK else "weak"
        plain = (
            index.embeddings_of([cast(int, index.row_of(match.page))])[0].float().numpy()
            @ answer.query.embedding
        )
        return "weak" if plain < UNLIKE or 1 - match.similarity > FURTHER * (1 - best) else ""

    return list(map(strength, answer.matches))


def write_matches(path: Path, index: Index, answers: Sequence[Answer]) -> None:
    queries = [_as_indexed(side_of(index.retriever, answer.query), index) for answer in answers]
    sides = [
        (query, Side(match.page))
        for query, answer in zip(queries, answers, strict=True)
        for match in answer.matches
        if _is_pictured(match)
    ]
    pairs, leaves = read_pairs(index.retriever, sides, MATCH_WORDS, path.parent)
    leaf_of, next_pair = {leaf.page: leaf for leaf in leaves}, iter(pairs)

    def leaf(page: Page) -> Leaf:
        return leaf_of.setdefault(page, Leaf(len(leaf_of), page))

    sections: list[dict[str, Any]] = []
    hands = []
    for answer in answers:
        matches = [
            (match, strength, leaf(match.page), next(next_pair) if _is_pictured(match) else None)
            for match, strength in zip(answer.matches, strengths(index, answer), strict=True)
        ]
        own = [leaf(_as_indexed(Side(page), index).page) for page in answer.query.pages]
        # A region is not its page, which may well have another hand.
        part = "a region of " if answer.query.rectangle else ""
        hands.append((f"hand of {part}{own[0].page.name}", [] if part else [one.number for one in own]))
        sections.append({"query": answer.query, "matches": matches, "hand": hands[-1][0]})
    decisions = decidable(index.folder, [page.name for page in leaf_of], hands, grouped=False)
    write_html(
        path, "viewer/matches.html", index=index, sections=sections, leaves=leaves, decisions=decisions
    )


def write_comparison(path: Path, comparison: Comparison, index: Index | None = None) -> None:
    """Write a comparison as one HTML file. It replaces only an earlier such page. `index` adds its columns."""
    path, queries = Path(path), (comparison.first, comparison.second)
    check_destination(path, COMPARISON, [*queries[0].inputs, *queries[1].inputs])
    one, other = (_as_indexed(side_of(comparison.retriever, query), index) for query in queries)
    (pair,), leaves = read_pairs(comparison.retriever, [(one, other)], COMPARISON_WORDS, path.parent)
    hand = f"hand of {one.page.path.name}"
    is_whole = not one.region and not other.region and len(leaves) == 2
    decisions = (
        decidable(Path.cwd(), [leaf.page.name for leaf in leaves], [(hand, [0])], False) if is_whole else None
    )
    values = {"comparison": comparison, "pair": pair, "hand": hand, "reminder": REMINDER}
    write_html(path, "viewer/comparison.html", leaves=leaves, decisions=decisions, **values)


def _is_pictured(match: Match) -> bool:
    """The similarity of a changed scan is not that of today's picture."""
    return not {CHANGED, MISSING} & set(match.marks)


def _as_indexed(side: Side, index: Index | None) -> Side:
    """A query that is in the index goes by its name there, and has its columns."""
    row = index.row_of(side.page) if index else None
    if index is None or row is None:
        return side._replace(page=replace(side.page, path=Path(os.path.abspath(side.page.path))))
    return side._replace(page=index.pages[row])
