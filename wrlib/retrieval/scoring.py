"""Score embedded collections under a protocol: leave-one-out, other documents only, or separate queries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.pages.labels import writer_key
from wrlib.pages.scans import Page
from wrlib.retrieval.overlap import copies_in
from wrlib.retrieval.rerank import rerank as rerank_by_graph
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

    With `other_documents`, a query ranks no page of its own document. A failed page scores 0 as a query, and is
    a match that the others never find. `query_pages` of the result counts through the gallery, then the queries.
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
    """The arguments of `retrieval_scores` that state a protocol, for the gallery's pages and then the queries."""
    writers = [page.writer for page in gallery]
    # Two label files, or two disks, may spell one name in another case or Unicode form.
    spelling = {writer_key(writer): writer for writer in writers} | {writer: writer for writer in writers}
    writers += [spelling.get(p.writer) or spelling.get(writer_key(p.writer), p.writer) for p in queries]
    labels: dict[str, Any] = {"writers": writers}
    if other_documents:
        labels["documents"] = documents_of(gallery) + (documents_of(queries) if queries else [])
    if queries:
        labels["is_query"] = [False] * len(gallery) + [True] * len(queries)
        copies = copies_in(gallery, queries)
        labels["copies"] = [copies.get(page) for page in (*gallery, *queries)]
    return labels


def documents_of(pages: Sequence[Page]) -> list[str]:
    """Each page's cell in the label column `document`, or "" if it has none."""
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
