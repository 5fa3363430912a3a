"""Ablations of the shipped retriever, and the check of `expected_strangers` against known writers."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wrlib.dense.finder import Finder, Look
from wrlib.dense.line_pitch import LINE_PITCH, Strangers, line_pitch
from wrlib.dense.retriever import LINE_PITCH_MODEL, DenseRetriever, WholePageRetriever, load_dense
from wrlib.dense.writing import SCRIPT_SIZE, UNMEASURED_SIDE
from wrlib.pages.collections import writers_of
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever


class AllInk(Finder):
    """Takes the whole scan for writing, as it lies. Only the size of the script is the network's."""

    def survey(self, grey: np.ndarray, marked: np.ndarray | None = None) -> Look:
        look = super().survey(grey, marked)
        return look._replace(area=np.ones_like(look.area), turns=0, negative=False, both_ways=False)


class SizeFromLineSpacing(Finder):
    """Sizes a page as the line-pitch model does."""

    def survey(self, grey: np.ndarray, marked: np.ndarray | None = None) -> Look:
        look = super().survey(grey, marked)
        if math.isnan(look.script_size):
            return look
        pitch = line_pitch(grey, look.area) or LINE_PITCH * max(1, max(grey.shape) / UNMEASURED_SIDE)
        return look._replace(script_size=pitch * SCRIPT_SIZE / LINE_PITCH)


def ablated(retriever: Retriever, without: str) -> Retriever:
    """`without` is "nothing", "finder", "size", "network", or "all", which leaves the line-pitch model."""
    if without == "nothing":
        return retriever
    if not isinstance(retriever, WholePageRetriever):
        raise ValueError(f"without = {without} needs a dense retriever that has a finder")
    if without in ("finder", "size"):
        kind = AllInk if without == "finder" else SizeFromLineSpacing
        return replace(retriever, finder=kind(retriever.finder.network, retriever.compute))
    earlier = load_dense(LINE_PITCH_MODEL, retriever.compute)
    if without == "all":
        return earlier
    return WholePageRetriever(**vars(earlier), finder=retriever.finder, most_tiles=retriever.most_tiles)


class InkCounter(Retriever):
    """Embeds as `retriever` does, and keeps each page's pixels of ink, which a table of `Strangers` needs."""

    thread_safe = True

    def __init__(self, retriever: DenseRetriever) -> None:
        self.retriever = retriever
        self.ink: dict[Page, int] = {}

    def embed_page(self, page: Page) -> np.ndarray:
        writing = self.retriever.read(page)
        self.ink[page] = int(writing.ink.sum())
        return self.retriever.embed([writing.compared_ink])[0]


def strangers_from_table(table: Strangers, embeddings: np.ndarray, ink: Sequence[int]) -> np.ndarray:
    """(pages, pages): `expected_strangers` as estimated on the writers that were held out from training."""
    chances = np.vectorize(table.chance)(embeddings @ embeddings.T, np.sqrt(np.outer(ink, ink)))
    return len(embeddings) * chances


def calibration(expected: np.ndarray, pages: Sequence[Page]) -> dict[str, float]:
    """How true the `expected_strangers` (pages, pages) are.

    `strangers` is how many pages by other hands get under 0.1, for each query: 0.1 if the promise is kept.
    `true_matches` is the share of pages by the query's hand that get under 1.
    """
    writers = np.array(writers_of(pages))
    same = writers[:, None] == writers
    true_matches = expected[same & ~np.eye(len(pages), dtype=bool)] < 1
    return {
        "strangers": float((expected[~same] < 0.1).sum() / len(pages)),
        "true_matches": float(true_matches.mean()),
    }
