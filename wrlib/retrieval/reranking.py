"""Similarity-graph re-ranking (Peer et al. 2023), an optional step between the embeddings and their scores.

Each page gets a new embedding, made of its own and its nearest neighbours' similarities to all pages.
"""

from typing import Any

import numpy as np
from scipy import sparse

from wrlib.metrics.ranking import blocks, distinct_rows, unit_rows

WHOLE_ROWS_UP_TO = 5000  # with more pages than this, the similarity matrix is made sparse
TOP_ENTRIES = 64  # how many similarities each page then keeps


def rerank_by_graph(embeddings: Any, neighbours: int = 2, gamma: float = 0.4, keep: int | None = None) -> Any:
    """Map embeddings (N, D) to new unit embeddings (N, at most N), which `retrieval_scores` ranks as usual.

    With S the cosine similarities and A = exp(-(1 - S)² / gamma), a page's new embedding is its row of A
    plus the rows of its nearest neighbours, each weighted by S. All rows are read before any is changed, and
    equal embeddings share one node of the graph, so the order of the files has no effect.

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
        similarities[own] = 2  # above any cosine, so that each page is its own nearest neighbour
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
    """Return the columns and values of each row's largest entries, largest first."""
    entries = min(entries, similarities.shape[1])
    columns = np.argpartition(similarities, -entries, axis=1)[:, -entries:]
    order = np.argsort(-np.take_along_axis(similarities, columns, axis=1), axis=1)
    columns = np.take_along_axis(columns, order, axis=1)
    return columns, np.take_along_axis(similarities, columns, axis=1)


def _sparse(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1, dtype=np.int32) * columns.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel().astype(np.int32), starts), (len(columns), width))
