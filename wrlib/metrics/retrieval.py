"""Leave-one-out retrieval scores. Pages that tie score their exact mean over all the orders they could take."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from wrlib.metrics.intervals import writer_interval
from wrlib.metrics.similarity import similarity_rows

SOFT_K, HARD_K = (5, 10), (2, 3, 4)  # the cut-offs of the ICDAR 2017 competition; precision uses HARD_K


@dataclass(frozen=True, repr=False)
class RetrievalScores:
    """Scores as fractions. `per_query` maps each score's name to one value a query."""

    per_query: dict[str, np.ndarray]
    query_pages: np.ndarray  # the pages whose writer has another page
    query_writers: np.ndarray  # their writers, numbered in canonical order
    pages: int

    @property
    def top1(self) -> float:
        return self.mean("top1")

    @property
    def map(self) -> float:
        return self.mean("map")

    @property
    def queries(self) -> int:
        return len(self.query_pages)

    @property
    def skipped(self) -> int:
        return self.pages - self.queries

    def mean(self, score: str) -> float:
        return math.fsum(self.per_query[score]) / self.queries  # an exact sum has no order

    def writer_sums(self, score: str) -> tuple[np.ndarray, np.ndarray]:
        """For each writer with queries: the sum of their scores, and their number."""
        order = np.lexsort((self.per_query[score], self.query_writers))
        _, starts, counts = np.unique(self.query_writers[order], return_index=True, return_counts=True)
        return np.add.reduceat(self.per_query[score][order], starts), counts

    def interval(self, score: str = "map") -> tuple[float, float]:
        """The 95% interval from resampling writers."""
        return writer_interval(*self.writer_sums(score))

    def as_dict(self) -> dict[str, float]:
        """Every score, the intervals of Top-1 and mAP, and the counts."""
        values = {score: self.mean(score) for score in self.per_query}
        for score in ("top1", "map"):
            values[f"{score}_low"], values[f"{score}_high"] = self.interval(score)
        return values | {"pages": self.pages, "queries": self.queries, "skipped": self.skipped}

    def __repr__(self) -> str:
        counts = f"queries={self.queries}, skipped={self.skipped}"
        return f"RetrievalScores(top1={self.top1:.4f}, map={self.map:.4f}, {counts})"


def retrieval_scores(embeddings: Any, writers: Any, names: Sequence[str] | None = None) -> RetrievalScores:
    """Let each page query all the others by cosine similarity, and score the whole ranking.

    `embeddings` is (pages, D) and `writers` has one label a page: arrays, tensors or lists. `names` are
    for error messages. A page whose writer has no other page stays in the gallery, and is no query.
    """
    numbers = number_writers(embeddings, writers)
    is_query = np.bincount(numbers)[numbers] > 1
    ranks = (
        (page, _rank_matches(similarities, numbers == numbers[page], page))
        for page, similarities in similarity_rows(embeddings, names)
        if is_query[page]
    )
    per_page: dict[str, np.ndarray] = {}
    while batch := dict(islice(ranks, 512)):
        owners = np.repeat(list(batch), [matches.shape[1] for matches in batch.values()])
        shares = _match_shares(np.hstack(list(batch.values())), len(numbers))
        for score, share in shares.items():
            per_page[score] = per_page.get(score, 0) + np.bincount(owners, share, len(numbers))
    if not per_page:
        raise ValueError(f"no writer has a second page among these {len(numbers)}, so no query has a match")
    per_query = {score: values[is_query].clip(0, 1) for score, values in per_page.items()}
    return RetrievalScores(per_query, np.flatnonzero(is_query), numbers[is_query], len(numbers))


def number_writers(embeddings: Any, writers: Any) -> np.ndarray:
    """Each page's writer as 0, 1, ... in canonical order: by name, with digits compared as numbers."""
    labels = [label.item() if hasattr(label, "item") else label for label in writers]
    pages = embeddings.shape[0] if hasattr(embeddings, "shape") else len(embeddings)
    if pages != len(labels) or not pages:
        raise ValueError(f"got {pages} embeddings and {len(labels)} writers: each page needs one of each")
    for page, label in enumerate(labels):
        if label is None or label != label:
            raise ValueError(f"page {page} (counting from 0) has no writer: its label is {label}")

    def canonical(label: object) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", str(label))
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], repr(label)

    numbers = {label: number for number, label in enumerate(sorted(set(labels), key=canonical))}
    return np.array([numbers[label] for label in labels])


def expected_precision(
    above: np.ndarray, tied: np.ndarray, matches_above: np.ndarray, matches_tied: np.ndarray, pages: int
) -> np.ndarray:
    """The precision at a match, averaged over the places it can take among the `tied` (itself included)."""
    harmonic = _harmonic_numbers(pages)
    density = (matches_tied - 1) / np.maximum(tied - 1, 1)
    mean_inverse_rank = np.where(tied > 1, (harmonic[above + tied] - harmonic[above]) / tied, 1 / (above + 1))
    return density + (matches_above + 1 - density * (above + 1)) * mean_inverse_rank


@cache
def _harmonic_numbers(count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(1 / np.arange(1, count + 1))])


def _rank_matches(similarities: np.ndarray, same_writer: np.ndarray, page: int) -> np.ndarray:
    """(5, matches): the pages above and tied with each match, the same among matches, and their number."""
    same_writer[page] = False
    matches = np.sort(similarities[same_writer])
    counts = []
    for ranked in (np.sort(similarities), matches):
        end = ranked.searchsorted(matches, "right")
        counts += [len(ranked) - end, end - ranked.searchsorted(matches)]
    return np.array([*counts, np.full(len(matches), len(matches))])


def _match_shares(ranks: np.ndarray, pages: int) -> dict[str, np.ndarray]:
    """What each match adds to each score of its query."""
    above, tied, matches_above, matches_tied, matches = ranks

    def chance_of_only(wanted: np.ndarray, k: int) -> np.ndarray:
        """The chance that the tied pages which fall within the first k are all among `wanted` of them."""
        drawn = np.arange(k)[:, None]
        odds = np.maximum(wanted - drawn, 0) / np.maximum(tied - drawn, 1)
        return np.where(drawn < np.minimum(k - above, tied), odds, 1).prod(axis=0)

    shares = {
        "top1": (above == 0) / tied,
        "map": expected_precision(above, tied, matches_above, matches_tied, pages) / matches,
    }
    for k in SOFT_K:  # settled by the tie that holds the first match
        missed = chance_of_only(tied - matches_tied, k)
        shares[f"soft_top{k}"] = (matches_above == 0) * (1 - missed) / matches_tied
    for k in HARD_K:  # settled by the tie that holds the k-th match, if only matches lie above it
        settles = (above == matches_above) & (above < k) & (k <= above + matches_tied)
        shares[f"hard_top{k}"] = settles * chance_of_only(matches_tied, k) / matches_tied
    for k in HARD_K:
        shares[f"precision_at{k}"] = ((k - above) / tied).clip(0, 1) / k
    return shares
