"""Say how unusual the similarity of two pages is, as `wrlib compare` does.

A similarity means little by itself, so it is reported as the chance that two pages by different hands would
be as similar. That chance is estimated from the pages of an index if one is given, and otherwise from the
hands that were held out from the model's training.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wrlib.dense import DenseRetriever, load_dense
from wrlib.dense.writing import Rectangle
from wrlib.io.compute import choose_compute
from wrlib.io.terminal import join_lines
from wrlib.search.hands.clustering import ONE_HAND, UNLIKE
from wrlib.search.index import Index
from wrlib.search.queries import Query, eligible_rows, encode_query, query_pages, shows_query

RAREST = 500  # chances below one in this many are too small to estimate, and are not given as numbers
VERDICTS = {  # upper limits of the chance, each with its wording and strength; the first that fits applies
    0.002: ("very unusually alike", "strong"),
    0.02: ("unusually alike", "possible"),
    0.15: ("somewhat alike", "weak"),
    math.inf: ("not unusually alike", "weak"),
}
# A pair counts as among the closest if at most the fraction CLOSE of an index's pages are closer matches. It counts
# as not close if at least the fraction FAR are closer.
CLOSE, FAR = 0.02, 0.5
HELD_OUT = (
    "Those hands wrote the Latin alphabet, in many styles and centuries. Two hands of one script, school or "
    "scriptorium are much more alike than they are: give an index of such pages for a fairer yardstick."
)
ONE_PICTURE = "These are one picture, or copies of it, so their likeness says nothing."
SHARED_INK = (
    "These share ink of one picture, so their likeness says nothing. Give two regions that do not overlap."
)
RELATED = "They are alike, but no more than two hands of one script or school can be."
REMINDER = (
    "A likeness does not settle who wrote a page. Pages can also be alike in their script, pen or scanner."
)


@dataclass(frozen=True)
class PageComparison:
    """The result of `compare_pages`. `str()` gives it in plain words."""

    first: Query
    second: Query
    retriever: DenseRetriever
    similarity: float
    chance: float  # the chance that two pages by different hands are as similar; NaN if it is unknown
    sentences: list[str]  # the verdict, and then its reasons
    strength: str  # "strong", "possible", "weak", or "" if there is no verdict

    def __str__(self) -> str:
        heading = f"{self.first.name} and {self.second.name}: similarity {self.similarity:.3f}"
        queries = self.first, self.second
        warned = [f"Warning: {query.name}: {caution}." for query in queries for caution in query.cautions]
        return join_lines([heading, *self.sentences, *warned, REMINDER])


class _Finding(NamedTuple):
    """The fields of a `PageComparison` that depend on what the pair is measured against."""

    chance: float
    sentences: list[str]
    strength: str = ""


def compare_pages(
    first: str | Path,
    second: str | Path,
    index: Index | None = None,
    regions: Sequence[Rectangle | None] = (),
    *,
    device: str = "auto",
) -> PageComparison:
    """Compare two scans, or `regions` of the first and the second. FILE#3 is the third page of a file.

    The pair is measured against the pages of `index`, or without one against the shipped model's held-out hands.
    """
    if len(regions) > 2:
        raise ValueError(f"give a region for the first image and one for the second, not {len(regions)}")
    retriever = index.retriever if index else load_dense(compute=choose_compute(device))
    pages = [query_pages(image, index.folder if index else None) for image in (first, second)]
    regions = [*regions, None, None]
    one, other = (encode_query(retriever, pages[side], regions[side], index) for side in (0, 1))
    pair = np.stack([one.embedding, other.embedding])
    adapted = index.adaptation(pair) if index and index.adaptation else pair
    similarity = float(np.clip(adapted[0] @ adapted[1], -1, 1))
    if _overlap(one.rectangle, other.rectangle) and shows_query(one.pages, other.pages[0]):
        found = _Finding(math.nan, [SHARED_INK if one.rectangle or other.rectangle else ONE_PICTURE])
    elif index:
        found = _among_index(index, one, other, similarity)
    else:
        found = _among_held_out(retriever, one, other)
    return PageComparison(one, other, retriever, similarity, found.chance, found.sentences, found.strength)


def _overlap(first: Rectangle | None, second: Rectangle | None) -> bool:
    """Return whether two regions overlap. None stands for the whole page."""
    if not first or not second:
        return True
    return all(first[n] < second[n] + second[n + 2] and second[n] < first[n] + first[n + 2] for n in (0, 1))


def _among_held_out(retriever: DenseRetriever, one: Query, other: Query) -> _Finding:
    """Measure the pair against the hands that were held out from the model's training."""
    if not retriever.strangers:
        return _Finding(math.nan, ["This model has no record of how alike other hands are."])
    plain = float(one.embedding @ other.embedding)
    chance = retriever.strangers.chance(plain, math.sqrt(one.ink * other.ink))
    among = "the hands that were held out from the model's training"
    # The held-out hands are so varied that any two pages in one script look unusual among them. So a strong
    # verdict also needs a similarity that is typical of one hand.
    if retriever.adapts and plain < ONE_HAND and chance < 0.02:
        strength = "weak" if plain < UNLIKE else "possible"
        return _Finding(chance, [f"{RELATED} {_how_often(chance, among)}", HELD_OUT], strength)
    return _how_unusual(chance, among, HELD_OUT)


def _among_index(index: Index, one: Query, other: Query, similarity: float) -> _Finding:
    """Measure the pair against an index. If the index cannot give a chance, only rank the pair within it."""
    if not index.exact:  # counting the closer pages would read the whole index
        return _by_strangers(index, one, other, [])
    rows = list(eligible_rows(index, [*one.pages, *other.pages], range(len(index.pages)), False))
    closer = [int((index.similarities(query.embedding)[rows] > similarity).sum()) for query in (one, other)]
    ranks = (
        f"Of the index's {len(rows):,} other pages, {closer[0]:,} came closer to the first than the second did, "
        f"and {closer[1]:,} closer to the second than the first did."
    )
    if index.caveat and rows:
        share = sum(closer) / 2 / len(rows)
        place = "a fairly close pair" if share < FAR else "no close pair"
        place = "among the closest pairs" if share <= CLOSE else place
        first = (
            f"In this index they are {place}: more alike than {1 - share:.0%} of the pairs that either makes "
            "with its other pages."
        )
        return _Finding(math.nan, [first, ranks, f"But {index.caveat}."], "" if share < FAR else "weak")
    return _by_strangers(index, one, other, [ranks])


def _by_strangers(index: Index, one: Query, other: Query, comments: list[str]) -> _Finding:
    """Estimate the chance from the index's own pages, or from the held-out hands if the index gives no estimate."""
    if index.caveat or not index.adaptation:
        found = _among_held_out(index.retriever, one, other)
        return found._replace(sentences=[*found.sentences, *comments])
    expected = index.adaptation.expected_strangers(one.embedding[None], other.embedding[None], 1)
    among = f"the {len(index.pages):,} pages of the index"
    return _how_unusual(float(expected[0, 0]), among, *comments)


def _how_unusual(chance: float, among: str, *comments: str) -> _Finding:
    verdict, strength = next(words for limit, words in VERDICTS.items() if chance < limit)
    return _Finding(chance, [f"They are {verdict}. {_how_often(chance, among)}", *comments], strength)


def _how_often(chance: float, among: str) -> str:
    """Put a chance into a sentence, rounded to one significant digit."""
    if chance < 1 / RAREST:
        share = f"fewer than 1 in {RAREST:,}"
    else:
        share = f"about 1 in {float(f'{1 / chance:.1g}'):,.0f}" if chance < 0.4 else "half or more of the"
    return f"Among {among}, {share} pairs of pages by different hands would be this alike."
