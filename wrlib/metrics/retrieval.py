"""The scores of writer retrieval, from the embeddings of pages and their writers.

Each query ranks the gallery by cosine similarity. Its *matches* are the gallery's pages by the same writer. Each
score is a fraction, computed for each query and averaged over the queries:

    top1              whether the first page is a match
    map               average precision over the whole ranking: the mean over the matches of
                      (number of matches at or above its rank) / (its rank)
    soft_top{k}       whether any of the first k pages is a match
    hard_top{k}       whether all of the first k pages are matches
    precision_at{k}   the fraction of the first k pages that are matches

Pages that tie score their exact mean over all the orders they could take, so the order of files never matters.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wrlib.metrics.intervals import Term, weighted_sum, writer_interval
from wrlib.metrics.ranking import (
    Candidates,
    match_shares,
    page_mask,
    plain_labels,
    rank_matches,
    similarity_rows,
)


@dataclass(frozen=True, repr=False)
class RetrievalScores:
    """The scores of one method on one gallery. `per_query` maps the name of each score to its values (queries,)."""

    per_query: dict[str, np.ndarray]
    query_pages: np.ndarray  # the indices of the pages that have a match to find
    query_writers: np.ndarray  # the writers of those pages, numbered in the order of their names
    pages: int  # the size of the gallery
    separate_queries: int | None = None  # the number of queries given, if they are not part of the gallery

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
        """The number of pages that would be queries, but have no match to find."""
        return (self.separate_queries or self.pages) - self.queries

    def mean(self, score: str) -> float:
        return math.fsum(self.per_query[score]) / self.queries  # fsum does not depend on the order

    def writer_sums(self, score: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum of the scores and the number of queries, for each writer who has queries."""
        order = np.lexsort((self.per_query[score], self.query_writers))
        _, starts, counts = np.unique(self.query_writers[order], return_index=True, return_counts=True)
        return np.add.reduceat(self.per_query[score][order], starts), counts

    def interval(self, score: str = "map") -> tuple[float, float]:
        """Return the 95% bootstrap interval of a score, from resampling writers."""
        return writer_interval(*self.writer_sums(score))

    def as_dict(self) -> dict[str, float]:
        """Return every score, the intervals of Top-1 and mAP, and the numbers of pages and queries."""
        values = {score: self.mean(score) for score in self.per_query}
        for score in ("top1", "map"):
            values[f"{score}_low"], values[f"{score}_high"] = self.interval(score)
        return values | {"pages": self.pages, "queries": self.queries, "skipped": self.skipped}

    def __repr__(self) -> str:
        counts = f"queries={self.queries}, skipped={self.skipped}"
        return f"RetrievalScores(top1={self.top1:.4f}, map={self.map:.4f}, {counts})"


def retrieval_scores(
    embeddings: Any,
    writers: Any,
    names: Sequence[str] | None = None,
    *,
    documents: Any = None,
    is_query: Any = None,
    copies: Any = None,
    failed: Any = None,
) -> RetrievalScores:
    """Let each page query all the others by cosine similarity, and score the whole ranking.

    `embeddings` is (pages, D), and `writers` has a label for each page. Both may be arrays, tensors or lists. `names`
    are used in error messages. A page that has no match to find stays in the gallery, but is not used as a query.

    `documents` and `copies` hold a further label for each page, and a query does not rank pages that share its label.
    With the mask `is_query`, only those pages are queries, and only the rest are the gallery. The mask `failed` marks
    pages that have no row in `embeddings`: they score 0 as queries, and count as matches that no query finds.
    """
    if failed is None:
        numbers = number_writers(embeddings, writers)
        embedded = np.arange(len(numbers))
    else:
        numbers = _writer_numbers(plain_labels(writers))
        embedded = np.flatnonzero(~page_mask(failed, len(numbers), "failed"))
        _check_rows(embeddings, len(embedded))
    candidates, matches = check_protocol(numbers, documents, is_query, copies)

    def rank(page: int, similarities: np.ndarray) -> np.ndarray:
        allowed = candidates.allowed(page, embedded)
        return rank_matches(similarities[allowed], numbers[embedded[allowed]] == numbers[page], matches[page])

    # Queries are ranked one at a time, and scored 512 at a time.
    rows = similarity_rows(embeddings, names, None if is_query is None else matches[embedded] > 0)
    ranks = ((page, rank(page, row)) for index, row in rows if matches[page := embedded[index]])
    per_page = {score: np.zeros(len(numbers)) for score in match_shares(np.ones((5, 0), int), 0)}
    while batch := dict(islice(ranks, 512)):
        owners = np.repeat(list(batch), [found.shape[1] for found in batch.values()])
        for score, share in match_shares(np.hstack(list(batch.values())), len(numbers)).items():
            per_page[score] += np.bincount(owners, share, len(numbers))
    queries = np.flatnonzero(matches)
    per_query = {score: values[queries].clip(0, 1) for score, values in per_page.items()}
    separate = None if is_query is None else int(candidates.may_query.sum())
    return RetrievalScores(per_query, queries, numbers[queries], candidates.gallery_size, separate)


def check_protocol(
    writers: Any, documents: Any = None, is_query: Any = None, copies: Any = None
) -> tuple[Candidates, np.ndarray]:
    """Return which pages each query ranks, and its number of matches. Raise if no query has a match."""
    groups = [labels for labels in (documents, copies) if labels is not None]
    candidates = Candidates(len(writers), groups, is_query)
    matches = candidates.count_matches(np.unique(writers, return_inverse=True)[1])
    if not matches.any():
        cause = "no writer has a second page" if is_query is None else "no query's writer has a gallery page"
        where = f"among these {candidates.gallery_size}" if documents is None else "in another document"
        raise ValueError(f"{cause} {where}, so no query has a match")
    return candidates, matches


def number_writers(embeddings: Any, writers: Any) -> np.ndarray:
    """Number each page's writer 0, 1, ... in canonical order: by name, with digits compared as numbers."""
    labels = plain_labels(writers)
    _check_rows(embeddings, len(labels))
    return _writer_numbers(labels)


def _check_rows(embeddings: Any, pages: int) -> None:
    rows = embeddings.shape[0] if hasattr(embeddings, "shape") else len(embeddings)
    if rows != pages or not rows:
        raise ValueError(f"got {rows} embeddings and {pages} writers: each page needs one of each")


def _writer_numbers(labels: list) -> np.ndarray:
    for page, label in enumerate(labels):
        if label is None or label != label:
            raise ValueError(f"page {page} (counting from 0) has no writer: its label is {label}")

    def canonical(label: object) -> tuple[list[str | int], str]:
        parts = re.split(r"(\d+)", str(label))
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], repr(label)

    numbers = {label: number for number, label in enumerate(sorted(set(labels), key=canonical))}
    return np.array([numbers[label] for label in labels])


class ScoreDifference(NamedTuple):
    """A difference of scores, with its 95% interval and its two-sided p value."""

    difference: float
    low: float
    high: float
    p: float


def compare_scores(a: RetrievalScores, b: RetrievalScores, score: str = "map") -> ScoreDifference:
    """Test the score of `a` minus that of `b`. Both must have been scored on the same pages and protocol."""
    if a.pages != b.pages or not (
        np.array_equal(a.query_pages, b.query_pages) and np.array_equal(a.query_writers, b.query_writers)
    ):
        raise ValueError("these scores come from different pages or protocols, so they cannot be paired")
    (sums_a, queries), (sums_b, _) = a.writer_sums(score), b.writer_sums(score)
    return clustered_t_test(sums_a - sums_b, queries)


def clustered_t_test(sums: np.ndarray, queries: np.ndarray) -> ScoreDifference:
    """Test whether two runs differ, from each writer's sum of differences and number of queries.

    This is `weighted_sum` without the noise of seeds: a paired t-test with writers as clusters.
    """
    found = weighted_sum([Term(1, sums[None], None)], queries)
    return ScoreDifference(found.mean, max(found.low, -1.0), min(found.high, 1.0), found.p())


def top4_map(embeddings: Any, writers: Any) -> float:
    """Return the score that the code of Studer et al. reports as mAP, which is not comparable with standard mAP.

    A query that has h matches among its four nearest pages scores the sum of the precisions at the matches within
    its first h ranks, divided by h. Where pages tie, other writers come first. A writer's only page is not used as a
    query.
    """
    numbers = number_writers(embeddings, writers)
    pages_of, scores = np.bincount(numbers), []
    for page, similarities in similarity_rows(embeddings):
        if pages_of[numbers[page]] > 1:
            same = numbers == numbers[page]
            hits = same[np.lexsort((same, -similarities))[:-1][:4]]
            first = hits[: hits.sum()]
            scores.append((first * first.cumsum() / np.arange(1, len(first) + 1)).sum() / max(len(first), 1))
    return float(np.mean(scores))
