"""Two leaves side by side, with the words in which they are most alike."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.writing import Rectangle
from wrlib.io.parallel import parallel_map
from wrlib.pages.scans import Page
from wrlib.search.queries import Query
from wrlib.search.viewing.leaves import Leaf, read_leaves
from wrlib.search.viewing.words import Shapes, describe_words, shapes_of, similar_words, words_for_each


class Side(NamedTuple):
    page: Page
    region: Rectangle | None = None


class Pair(NamedTuple):
    leaves: tuple[Leaf, Leaf]
    regions: tuple[Rectangle | None, Rectangle | None]
    words: list[tuple[Rectangle, Rectangle]]

    def boxes(self, side: int) -> list[tuple[int, Rectangle]]:
        return [(number, words[side]) for number, words in enumerate(self.words, 1)]


def side_of(retriever: DenseRetriever, query: Query) -> Side:
    """Of a query of several pages, the one with the most writing is shown."""
    inks = (np.count_nonzero(retriever.read(page, query.rectangle).ink) for page in query.pages)
    return Side(query.pages[int(np.argmax(list(inks))) if len(query.pages) > 1 else 0], query.rectangle)


def read_pairs(
    retriever: DenseRetriever, sides: Sequence[tuple[Side, Side]], count: int, folder: Path
) -> tuple[list[Pair], list[Leaf]]:
    """The pairs with `count` words each, and their leaves. A scan that is in many pairs is read for all at once."""
    distinct = list(dict.fromkeys(side for pair in sides for side in pair))

    def read(side: Side) -> Shapes | None:
        with suppress(ValueError, OSError):  # its leaf says why
            return shapes_of(describe_words(retriever, retriever.read(*side), words_for_each(len(distinct))))
        return None

    shapes = dict(
        zip(distinct, tqdm(parallel_map(read, distinct), "words", len(distinct), delay=2), strict=True)
    )
    found = []
    words: dict[Page, set[Rectangle]] = defaultdict(set)
    for pair in sides:
        one, other = (shapes[side] for side in pair)
        found.append(similar_words(one, other, count) if one and other else [])
        for side, boxes in zip(pair, zip(*found[-1], strict=True), strict=False):
            words[side.page].update(boxes)
    pages = list(dict.fromkeys(side.page for side in distinct))
    leaf_of = dict(zip(pages, read_leaves(pages, words, folder), strict=True))
    pairs = [
        Pair((leaf_of[one.page], leaf_of[other.page]), (one.region, other.region), own)
        for (one, other), own in zip(sides, found, strict=True)
    ]
    return pairs, list(leaf_of.values())
