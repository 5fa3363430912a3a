"""Cosine similarities of all pages, a block of rows at a time, whatever order the pages came in."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

BLOCK_ENTRIES = 2**24
DOUBLE_PRECISION_ENTRIES = 2**23  # larger inputs are worked on in single precision


def unit_rows(embeddings: Any, names: Sequence[str] | None = None) -> np.ndarray:
    """An array, tensor or list of one embedding a page, as (pages, D) unit vectors. Zero rows stay zero."""
    if hasattr(embeddings, "detach"):
        embeddings = embeddings.detach().cpu().double().numpy()
    rows = np.asarray(embeddings)
    if rows.ndim != 2 or rows.size == 0 or rows.dtype.kind not in "biuf":
        raise ValueError(
            f"embeddings must be one row of numbers a page, not {rows.dtype} of shape {rows.shape}"
        )
    broken = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if len(broken):
        page = f"page {broken[0]} (counting from 0)" if names is None else names[broken[0]]
        raise ValueError(f"the embedding of {page} is not finite: it holds NaN or infinity")
    rows = rows.astype(np.float64 if rows.size <= DOUBLE_PRECISION_ENTRIES else np.float32, order="C")
    # Scaling by the largest entry first keeps the squares from overflowing or vanishing.
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    rows /= np.where(largest > 0, largest, 1)[:, None]
    rows /= np.maximum(np.sqrt(np.einsum("pd,pd->p", rows, rows)), 1)[:, None]
    return rows


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, sorted by their bytes, and each page's index among them.

    A matrix product rounds an entry differently according to where it lies. Multiplying these rows instead
    keeps equal pages exactly tied, and makes every similarity independent of the order of the files.
    """
    as_bytes = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    distinct, index = np.unique(as_bytes, return_inverse=True)
    return distinct.view(rows.dtype).reshape(len(distinct), -1), index


def blocks(count: int) -> Iterator[slice]:
    """Split the rows of a (count, count) matrix into slices that each fit in memory."""
    size = max(1, BLOCK_ENTRIES // count)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def similarity_rows(
    embeddings: Any, names: Sequence[str] | None = None, wanted: np.ndarray | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield every page's index and its similarities to all pages, with -inf for itself, in no set order.

    With the mask `wanted`, only those pages' rows are computed. A SciPy sparse array, as re-ranking returns
    for many pages, must already have unit rows.
    """
    sparse = hasattr(embeddings, "tocsr")
    if sparse:
        rows, index = embeddings.tocsr(), np.arange(embeddings.shape[0])
    else:
        rows, index = distinct_rows(unit_rows(embeddings, names))
    columns = rows.T.tocsr() if sparse else rows.T
    for block in blocks(rows.shape[0]):
        in_block = (index >= block.start) & (index < block.stop)
        pages = np.flatnonzero(in_block if wanted is None else in_block & wanted)
        needed, places = np.unique(index[pages], return_inverse=True)
        product = rows[block if wanted is None else needed] @ columns
        product = product.toarray() if sparse else product
        for page, place in zip(pages.tolist(), places, strict=True):
            similarities = product[place].take(index)
            similarities[page] = -np.inf
            yield page, similarities
