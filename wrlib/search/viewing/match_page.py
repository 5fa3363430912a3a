"""Write the HTML pages of `wrlib search` and `wrlib compare`, which show pairs of scans side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from wrlib.dense import DenseRetriever
from wrlib.dense.writing import Rectangle
from wrlib.io.files import user_path
from wrlib.io.outputs import write_html
from wrlib.pages.scans import Page
from wrlib.search.destinations import COMPARISON, check_destination
from wrlib.search.hands.clustering import FURTHER, UNLIKE
from wrlib.search.hands.comparison import REMINDER, PageComparison
from wrlib.search.index import Index
from wrlib.search.queries import CHANGED, MISSING, Answer, Match, Query
from wrlib.search.viewing.embedded import (
    Preview,
    decision_data,
    read_previews,
    shared_queries,
    with_progress,
    without_folders,
)
from wrlib.search.viewing.words import LEAST_WORDS, WordShapes, describe_words, shapes_of, similar_words

MATCH_WORDS, COMPARISON_WORDS = 4, 10  # pairs of similar words shown for a match, and for a comparison
ALL_WORDS, MOST_WORDS = 5000, 200  # the most candidate words on all scans together, and on one scan
# A match is strong if fewer than STRONG pages by other hands are expected to come as close (`Match.strangers`), and
# weak if WEAK or more are.
STRONG, WEAK = 0.1, 1


class Excerpt(NamedTuple):
    """A page, or a region of it."""

    page: Page
    region: Rectangle | None = None


class Pair(NamedTuple):
    """Two excerpts that are shown side by side, with the words in which they are most alike."""

    previews: tuple[Preview, Preview]
    regions: tuple[Rectangle | None, Rectangle | None]
    words: list[tuple[Rectangle, Rectangle]]

    def boxes(self, side: int) -> list[tuple[int, Rectangle]]:
        """Return the numbered boxes of the words on the left (0) or the right (1) scan."""
        return [(number, words[side]) for number, words in enumerate(self.words, 1)]


def strengths(index: Index, answer: Answer) -> list[str]:
    """Return how far to trust each match: "strong", "possible", "weak", or "" where the index cannot say.

    If the index cannot estimate `Match.strangers`, no match is strong. A match is then weak if it is unlike the query,
    or far behind the best match.
    """
    best = max((match.similarity for match in answer.matches if not match.is_copy), default=0)

    def strength(match: Match) -> str:
        if match.is_copy:
            return ""
        if not np.isnan(match.strangers):
            return "strong" if match.strangers < STRONG else "possible" if match.strangers < WEAK else "weak"
        embedding = index.embeddings_of([cast(int, index.row_of(match.page))])[0]
        plain = embedding.float().numpy() @ answer.query.embedding
        return "weak" if plain < UNLIKE or 1 - match.similarity > FURTHER * (1 - best) else ""

    return list(map(strength, answer.matches))


def write_matches(path: Path, index: Index, answers: Sequence[Answer]) -> None:
    """Write the matches as one HTML file. Call `results.write_page`, which first checks the destination."""
    shown = shared_queries([page for answer in answers for page in answer.query.pages], index)
    queries = [_excerpt_of(index.retriever, answer.query, shown) for answer in answers]
    excerpts = [
        (query, Excerpt(match.page))
        for query, answer in zip(queries, answers, strict=True)
        for match in answer.matches
        if _is_pictured(match)
    ]
    pairs, previews = _read_pairs(index.retriever, excerpts, MATCH_WORDS, path.parent)
    preview_of, next_pair = {preview.page: preview for preview in previews}, iter(pairs)

    def preview(page: Page) -> Preview:
        return preview_of.setdefault(page, Preview(len(preview_of), page))

    sections: list[dict[str, Any]] = []
    hands = []
    for answer in answers:
        matches = [
            (match, strength, preview(match.page), next(next_pair) if _is_pictured(match) else None)
            for match, strength in zip(answer.matches, strengths(index, answer), strict=True)
        ]
        own = [preview(shown[page]) for page in answer.query.pages]
        # A decision about a region does not apply to its whole page, which may well be by another hand.
        part = "a region of " if answer.query.rectangle else ""
        hand = f"hand of {part}{_name_in_decisions(own[0].page, index)}"
        hands.append((hand, [] if part else [one.number for one in own]))
        sections.append({"heading": _heading(answer.query, shown), "matches": matches, "hand": hand})
    files = [_name_in_decisions(page, index) for page in preview_of]
    outside = [page.path for page in shown.values() if index.row_of(page) is None]
    decisions = decision_data([index.folder, *outside], files, hands, grouped=False)
    write_html(
        path, "viewer/matches.html", index=index, sections=sections, previews=previews, decisions=decisions
    )


def write_comparison(path: Path, comparison: PageComparison, index: Index | None = None) -> None:
    """Write a comparison as one HTML file. Raise if `path` holds anything but an earlier comparison.

    Scans that are in `index` are shown with their label columns.
    """
    path, queries = user_path(path), (comparison.first, comparison.second)
    check_destination(path, COMPARISON, [*queries[0].inputs, *queries[1].inputs])
    shown = shared_queries([*queries[0].pages, *queries[1].pages], index)
    one, other = (_excerpt_of(comparison.retriever, query, shown) for query in queries)
    (pair,), previews = _read_pairs(comparison.retriever, [(one, other)], COMPARISON_WORDS, path.parent)
    hand = f"hand of {one.page.path.name}"
    is_whole = not one.region and not other.region and len(previews) == 2
    files = [_name_in_decisions(preview.page, index) for preview in previews]
    decisions = decision_data([one.page.path, other.page.path], files, [(hand, [0])], grouped=False)
    write_html(
        path,
        "viewer/comparison.html",
        comparison=comparison,
        headings=[_heading(query, shown) for query in queries],
        reminder=REMINDER,
        pair=pair,
        previews=previews,
        hand=hand,
        decisions=decisions if is_whole else None,
    )


def _heading(query: Query, shown: Mapping[Page, Page]) -> dict[str, Any]:
    """Return a query's name and warnings, without the user's folders."""
    name = " + ".join(shown[page].name for page in query.pages)
    return {"name": name, "cautions": [without_folders(caution, query.pages) for caution in query.cautions]}


def _excerpt_of(retriever: DenseRetriever, query: Query, shown: Mapping[Page, Page]) -> Excerpt:
    """Return what to show of a query. For a query of several pages, show the page with the most writing."""
    inks = (np.count_nonzero(retriever.read(page, query.rectangle).ink) for page in query.pages)
    page = query.pages[int(np.argmax(list(inks))) if len(query.pages) > 1 else 0]
    return Excerpt(shown[page], query.rectangle)


def _read_pairs(
    retriever: DenseRetriever, excerpts: Sequence[tuple[Excerpt, Excerpt]], count: int, folder: Path
) -> tuple[list[Pair], list[Preview]]:
    """Return the pairs with `count` similar words each, and their previews.

    A scan that is in several pairs is processed only once.
    """
    distinct = list(dict.fromkeys(excerpt for pair in excerpts for excerpt in pair))
    most = min(max(LEAST_WORDS, ALL_WORDS // max(1, len(distinct))), MOST_WORDS)

    def read(excerpt: Excerpt) -> WordShapes | None:
        try:
            return shapes_of(describe_words(retriever, retriever.read(*excerpt), most))
        except (ValueError, OSError):  # the scan's preview will state the problem
            return None

    shapes = dict(zip(distinct, with_progress("words", read, distinct), strict=True))
    found = []
    words: dict[Page, set[Rectangle]] = defaultdict(set)
    for pair in excerpts:
        one, other = (shapes[excerpt] for excerpt in pair)
        found.append(similar_words(one, other, count) if one and other else [])
        for excerpt, boxes in zip(pair, zip(*found[-1], strict=True), strict=False):
            words[excerpt.page].update(boxes)
    pages = list(dict.fromkeys(excerpt.page for excerpt in distinct))
    preview_of = dict(zip(pages, read_previews(pages, words, folder), strict=True))
    pairs = [
        Pair((preview_of[one.page], preview_of[other.page]), (one.region, other.region), own)
        for (one, other), own in zip(excerpts, found, strict=True)
    ]
    return pairs, list(preview_of.values())


def _is_pictured(match: Match) -> bool:
    """Return False if the scan is missing or has changed, since the similarity would not belong to the picture."""
    return not {CHANGED, MISSING} & set(match.marks)


def _name_in_decisions(page: Page, index: Index | None) -> str:
    """Return the page's name for the user's label file.

    A page outside the index is marked as such, so that `group --labels` cannot mistake it for an indexed page.
    """
    return f"{page.name} (not in the index)" if index and index.row_of(page) is None else page.name
