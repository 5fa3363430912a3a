"""`wrlib compare`: how unusual the likeness of two pages is, and among what."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wrlib.io.compute import choose_compute
from wrlib.pages.placement import Rectangle
from wrlib.retrieval import dense
from wrlib.retrieval.dense import DenseRetriever, load_dense
from wrlib.search.index import Index
from wrlib.search.marks import shows_query
from wrlib.search.queries import Query, eligible_rows, encode_query, query_pages

RAREST = 1000  # no yardstick here can vouch for a chance under one in so many
VERDICTS = {
    0.002: "very unusually alike",
    0.02: "unusually alike",
    0.15: "somewhat alike",
    math.inf: "not unusually alike",
}
STRENGTHS = {0.002: "strong", 0.02: "possible", math.inf: "weak"}
HELD_OUT = (
    "Those hands wrote the Latin alphabet, in many styles and centuries. Two hands of one script, school or "
    "scriptorium are much more alike than they are: give an index of such pages for a fairer yardstick."
)
REMINDER = (
    "A likeness does not settle who wrote a page. Pages can also be alike in their script, pen or scanner."
)


@dataclass(frozen=True)
class Comparison:
    """`str()` says it in plain words."""

    first: Query
    second: Query
    retriever: DenseRetriever
    similarity: float
    chance: float  # that two pages by different hands are as alike; NaN if that cannot be estimated
    sentences: list[str]

    @property
    def strength(self) -> str:
        return next((name for limit, name in STRENGTHS.items() if self.chance < limit), "")

    def __str__(self) -> str:
        heading = f"{self.first.name} and {self.second.name}: similarity {self.similarity:.3f}"
        return "\n".join([heading, *self.sentences, REMINDER])


def compare_pages(
    first: str | Path,
    second: str | Path,
    index: Index | None = None,
    regions: Sequence[Rectangle | None] = (),
    *,
    device: str = "auto",
) -> Comparison:
    """Compare two scans, or `regions` of the first and the second. FILE#3 is the third page of a file.

    The yardstick is the pages of `index`, or without one the writers held out from the shipped model's training.
    """
    if len(regions) > 2:
        raise ValueError(f"give a region for the first image and one for the second, not {len(regions)}")
    retriever = index.retriever if index else load_dense(dense.SHIPPED, choose_compute(device))
    sides = zip(
        [query_pages(image, index.folder if index else None) for image in (first, second)],
        [*regions, None, None],
        strict=False,
    )
    one, other = (encode_query(retriever, pages, region, index) for pages, region in sides)
    pair = np.stack([one.embedding, other.embedding])
    adapted = index.adapted.adaptation(pair) if index and index.adapted else pair
    similarity = float(np.clip(adapted[0] @ adapted[1], -1, 1))
    if one.rectangle == other.rectangle and shows_query(one.pages, other.pages[0]):
        chance, sentences = (
            math.nan,
            ["These are one picture, or copies of it, so their likeness says nothing."],
        )
    elif index:
        chance, sentences = _among_index(index, one, other, similarity)
    else:
        chance, sentences = _among_held_out(retriever, one, other)
    warned = [f"Warning: {query.name}: {caution}." for query in (one, other) for caution in query.cautions]
    return Comparison(one, other, retriever, similarity, chance, sentences + warned)


def _among_held_out(retriever: DenseRetriever, one: Query, other: Query) -> tuple[float, list[str]]:
    if not retriever.strangers:
        return math.nan, ["This model has no record of how alike other hands are."]
    chance = retriever.strangers.chance(
        float(one.embedding @ other.embedding), math.sqrt(one.ink * other.ink)
    )
    return chance, [_how_unusual(chance, "the hands that were held out from the model's training"), HELD_OUT]


def _among_index(index: Index, one: Query, other: Query, similarity: float) -> tuple[float, list[str]]:
    rows = list(eligible_rows(index, [*one.pages, *other.pages], range(len(index.pages)), False))
    closer = [int((index.similarities(query.embedding)[rows] > similarity).sum()) for query in (one, other)]
    ranks = (
        f"Of the index's {len(rows):,} other pages, {closer[0]:,} come closer to the first than the second does, "
        f"and {closer[1]:,} closer to the second than the first does."
    )
    if index.caveat:
        shares = [count / max(1, len(rows)) for count in closer]
        below = 1 - sum(shares) / 2
        usual = (
            f"They are more alike than {below:.0%} of the pairs that either makes with a page of the index."
        )
        return math.nan, [*([usual, ranks] if rows else []), f"But {index.caveat}."]
    if not index.adapted:  # a line-pitch model
        chance, sentences = _among_held_out(index.retriever, one, other)
        return chance, [ranks, sentences[0]]
    chance = float(
        index.adapted.adaptation.expected_strangers(one.embedding[None], other.embedding[None], 1)[0, 0]
    )
    return chance, [
        _how_unusual(chance, f"the {len(index.pages):,} indexed pages of {index.folder.name}"),
        ranks,
    ]


def _how_unusual(chance: float, among: str) -> str:
    verdict = next(verdict for limit, verdict in VERDICTS.items() if chance < limit)
    if chance < 1 / RAREST:
        share = f"fewer than 1 in {RAREST:,}"
    else:
        share = f"about 1 in {float(f'{1 / chance:.1g}'):,.0f}" if chance < 0.4 else "half or more of the"
    return (
        f"They are {verdict}. Among {among}, {share} pairs of pages by different hands would be this alike."
    )
