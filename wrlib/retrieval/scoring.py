"""Leakage between two collections: the same scan in both, or the same writer.

Similarity-graph re-ranking (Peer et al. 2023): a page is described by whom it and its neighbours resemble.

Score embedded collections under a protocol: leave-one-out, other documents only, or separate queries.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from wrlib.datasets.historical_wi import PARTS
from wrlib.io.files import content_hash
from wrlib.metrics.ranking import blocks, distinct_rows, unit_rows
from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.pages.label_tables import writer_key
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Embedded, as_retriever


def copies_in(first: Sequence[Page], second: Sequence[Page]) -> dict[Page, tuple[str, int]]:
    """The pages of either whose file the other has too, byte for byte, each with a key that its copies share."""
    sizes = [{page: _size(page.path) for page in pages} for pages in (first, second)]
    # Only files of one size can be equal, so most are never read.
    shared_sizes, hashed = set(sizes[0].values()) & set(sizes[1].values()) - {0}, cache(content_hash)
    keys: list[dict[Page, tuple[str, int]]] = [{}, {}]
    for found, side in zip(keys, sizes, strict=True):
        for page in (page for page, size in side.items() if size in shared_sizes):
            with suppress(OSError):  # an unreadable page is named when it is embedded
                found[page] = hashed(page.path), page.frame
    shared = set(keys[0].values()) & set(keys[1].values())
    return {page: key for page, key in (keys[0] | keys[1]).items() if key in shared}


def shared_writers(training: Sequence[Page], test: Sequence[Page]) -> list[str]:
    """The writers of both. Historical-WI's training and test parts share none: each numbers its own from 1."""
    parts = _historical_wi_part(training), _historical_wi_part(test)
    if all(parts) and parts not in (("training", "training"), ("test", "test")):
        return []
    known = {writer_key(page.writer) for page in training}
    return sorted({page.writer for page in test if writer_key(page.writer) in known})


def _historical_wi_part(pages: Sequence[Page]) -> str:
    """The part that an official folder name shows, "renamed" if only the file names are official, or else ""."""
    folders = {name for page in pages[:1] for name in page.path.absolute().parts}
    for training, test in PARTS.values():
        if folders & {training.folder, test.folder}:
            return "training" if training.folder in folders else "test"
    return "renamed" if all("-IMG_MAX_" in page.path.name for page in pages) else ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


WHOLE_ROWS_UP_TO = 5000  # pages
TOP_ENTRIES = 64


def rerank_by_graph(embeddings: Any, neighbours: int = 2, gamma: float = 0.4, keep: int | None = None) -> Any:
    """Re-rank by the similarity graph: embeddings (N, D) -> unit rows (N, at most N) for `retrieval_scores`.

    With S the cosine similarities and A = exp(-(1 - S)² / gamma), a page becomes its row of A plus the rows
    of its nearest neighbours, each weighted by S. All rows are read before any is changed, and equal pages
    are one node of the graph, so the order of the files has no effect.

    With `keep`, or with more than 5,000 pages, only the top entries of each row of A are kept, and the
    result is a sparse array: memory then grows with the pages and not with their square.
    """
    rows, index = distinct_rows(unit_rows(embeddings))
    count = len(rows)
    if keep is None and count > WHOLE_ROWS_UP_TO:
        keep = TOP_ENTRIES
    affinity_blocks, link_blocks = [], []
    for block in blocks(count):
        similarities = rows[block] @ rows.T
        own = np.arange(len(similarities)), np.arange(block.start, block.stop)
        similarities[own] = 2  # first in its own row, however near another page is
        columns, values = _top(similarities, max(keep or 0, neighbours + 1))
        link_blocks.append(
            _sparse(columns[:, : neighbours + 1], values[:, : neighbours + 1].clip(max=1), count)
        )
        affinity = np.exp(-np.square(1 - (values if keep else similarities).clip(max=1)) / gamma)
        affinity_blocks.append(_sparse(columns, affinity, count) if keep else affinity)
    links = sparse.vstack(link_blocks, format="csr")
    if not keep:
        return unit_rows(links @ np.vstack(affinity_blocks))[index]
    summed = links @ sparse.vstack(affinity_blocks, format="csr")
    unit = sparse.diags_array(1 / np.sqrt(summed.power(2).sum(axis=1))) @ summed
    return unit.tocsr()[index].sorted_indices()


def _top(similarities: np.ndarray, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's largest entries, largest first."""
    entries = min(entries, similarities.shape[1])
    columns = np.argpartition(similarities, -entries, axis=1)[:, -entries:]
    order = np.argsort(-np.take_along_axis(similarities, columns, axis=1), axis=1)
    columns = np.take_along_axis(columns, order, axis=1)
    return columns, np.take_along_axis(similarities, columns, axis=1)


def _sparse(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1, dtype=np.int32) * columns.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel().astype(np.int32), starts), (len(columns), width))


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
