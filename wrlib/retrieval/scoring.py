"""Score embedded pages under a protocol: leave-one-out, other documents only, or separate queries.

This module works out from the pages which of them a query may rank. `wrlib.metrics` then computes the scores.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from wrlib.datasets.official_sets import HISTORICAL_WI
from wrlib.io.files import content_hash
from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.pages.collections import writers_of
from wrlib.pages.label_tables import writer_key
from wrlib.pages.scans import Page
from wrlib.retrieval.reranking import rerank_by_graph
from wrlib.retrieval.retriever import Embedded, as_retriever

DOCUMENT_COLUMN = "document"
NO_RERANKING_OF_QUERIES = (
    "--rerank cannot be used with --queries: its graph links every page with every other, "
    "so the queries would meet each other"
)


def adapt_to_gallery(retriever: Any, gallery: Embedded, *queries: Embedded) -> tuple[Embedded, ...]:
    """Fit the retriever's `adapt` on the gallery alone, and apply it to the gallery and to any queries."""
    transform = as_retriever(retriever).adapt(gallery.pages, gallery.embeddings)
    if not callable(transform):
        raise ValueError(f"adapt must return a function of embeddings, not {type(transform).__name__}")
    return tuple(replace(part, embeddings=transform(part.embeddings)) for part in (gallery, *queries))


def score_collection(
    gallery: Embedded, queries: Embedded | None = None, other_documents: bool = False, rerank: bool = False
) -> RetrievalScores:
    """Each gallery page queries all the others, or each of `queries` ranks the gallery.

    A query never ranks a byte-identical copy of itself, nor with `other_documents` a page of its own document. A
    page whose writer is unknown is ranked by the queries, but is never a query or a match. A failed page scores 0 as
    a query, and is a match that the others never find. The result's `query_pages` numbers the gallery's pages first.
    """
    if rerank and queries:
        raise ValueError(NO_RERANKING_OF_QUERIES)
    parts = [gallery, queries] if queries else [gallery]
    rows = np.vstack([part.embeddings for part in parts]) if queries else gallery.embeddings
    return retrieval_scores(
        rerank_by_graph(rows) if rerank else rows,
        names=[page.name or str(page) for part in parts for page in part.pages],
        failed=[page in part.failed for part in parts for page in part.collection],
        **protocol_labels(gallery.collection, queries.collection if queries else (), other_documents),
    )


def protocol_labels(
    gallery: Sequence[Page], queries: Sequence[Page], other_documents: bool
) -> dict[str, Any]:
    """Return the labels that `retrieval_scores` takes, for the gallery's pages followed by the queries."""
    pages = [*gallery, *queries]
    writers = writers_of(pages)  # a page whose writer is unknown gets a label of its own
    known, asked = writers[: len(gallery)], writers[len(gallery) :]
    # The queries' label file or disk may spell a gallery's writer in another letter case or Unicode form.
    spelling = {writer_key(writer): writer for writer in known} | {writer: writer for writer in known}
    asked = [spelling.get(writer) or spelling.get(writer_key(writer), writer) for writer in asked]
    labels: dict[str, Any] = {"writers": known + asked, "copies": copy_keys(pages)}
    if other_documents:
        labels["documents"] = documents_of(gallery) + (documents_of(queries) if queries else [])
    if queries:
        labels["is_query"] = [False] * len(gallery) + [True] * len(queries)
    return labels


def documents_of(pages: Sequence[Page]) -> list[str]:
    """Return each page's cell in the label column `document`, or "" if it has none."""
    documents = [
        next(
            (
                writer_key(cell)
                for name, cell in page.columns.items()
                if name.strip().casefold() == DOCUMENT_COLUMN
            ),
            "",
        )
        for page in pages
    ]
    if not any(documents):
        columns = ", ".join(dict.fromkeys(name for page in pages for name in page.columns)) or "none"
        raise ValueError(
            f"--other-documents needs a column `{DOCUMENT_COLUMN}` in the label file, but neither {pages[0]} nor "
            f"any page beside it has a document (their other columns: {columns})"
        )
    return documents


def copy_keys(pages: Sequence[Page]) -> list[tuple[str, int] | None]:
    """Return for each page a key that it shares with its byte-identical copies, or None if it has no copy."""
    # Only files of the same size can be equal, so most files are never read.
    sizes = [(_size(page.path), page.frame) for page in pages]
    size_counts, hashed = Counter(sizes), cache(content_hash)
    keys: list[tuple[str, int] | None] = [None] * len(pages)
    for number, (page, (size, frame)) in enumerate(zip(pages, sizes, strict=True)):
        if size and size_counts[size, frame] > 1:
            with suppress(OSError):  # an unreadable page is reported when it is embedded
                keys[number] = hashed(page.path), frame
    key_counts = Counter(keys)
    return [key if key_counts[key] > 1 else None for key in keys]


def count_copies_in(first: Sequence[Page], second: Sequence[Page]) -> int:
    """Return how many pages of `second` are also in `first`, byte for byte."""
    keys = copy_keys([*first, *second])
    in_first = set(keys[: len(first)]) - {None}
    return sum(key in in_first for key in keys[len(first) :])


def shared_writers(training: Sequence[Page], test: Sequence[Page]) -> list[str]:
    """Return the writers who are in both lists.

    Historical-WI's training and test parts share no writer, although each numbers its writers from 1.
    """
    parts = _historical_wi_part(training), _historical_wi_part(test)
    if all(parts) and parts not in (("training", "training"), ("test", "test")):
        return []
    known = {writer_key(page.writer) for page in training if page.writer}
    return sorted({page.writer for page in test if writer_key(page.writer) in known})


def _historical_wi_part(pages: Sequence[Page]) -> str:
    """Tell from their folder whether these pages are Historical-WI's "training" or "test" part.

    Return "renamed" if only their file names are that data set's, and "" for any other collection.
    """
    folders = {name for page in pages[:1] for name in page.path.absolute().parts}
    for training, test in HISTORICAL_WI.values():
        if folders & {training.folder, test.folder}:
            return "training" if training.folder in folders else "test"
    return "renamed" if all("-IMG_MAX_" in page.path.name for page in pages) else ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
