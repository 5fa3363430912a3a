"""The ranking behind the retrieval scores, in three steps.

`similarity_rows` gives each query's cosine similarities, `Candidates` says which pages the query ranks, and
`rank_matches` and `match_shares` turn the ranks of its matches (the pages by the same writer) into scores. Where
similarities tie, a score is its exact expectation over all orders of the tied pages.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

BLOCK_ENTRIES = 2**24  # the number of similarities that are held in memory at once
DOUBLE_PRECISION_ENTRIES = 2**23  # embeddings with more entries than this are compared in single precision
SOFT_K, HARD_K = (5, 10), (2, 3, 4)  # the cut-offs of the ICDAR 2017 competition; precision at k uses HARD_K


def unit_rows(embeddings: Any, names: Sequence[str] | None = None) -> np.ndarray:
    """Return embeddings (pages, D), from an array, tensor or list, scaled to unit length. Zero rows stay zero."""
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
    """Return the distinct rows, sorted by their bytes, and each page's index among them.

    A matrix product rounds an entry differently according to its position. Multiplying the distinct rows instead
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
    """Yield each page's index and its similarities to all pages, with -inf for itself, in no particular order.

    With the mask `wanted`, only those pages are yielded. `embeddings` may be a SciPy sparse array with unit rows,
    which is what re-ranking returns for many pages.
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


class Candidates:
    """The evaluation protocol: which pages are queries, and which pages each query ranks.

    By default it is leave-one-out, where each page ranks all the others. Each list in `groups` has a label for each
    page, and a query does not rank pages that share a label with it. A missing label (None, NaN or "") is shared
    with no page. With the mask `is_query`, only those pages are queries, and they rank only the rest.
    """

    def __init__(self, pages: int, groups: Sequence[Any] = (), is_query: Any = None) -> None:
        self._groups = [np.arange(pages), *(_numbered(labels, pages) for labels in groups)]
        self.may_query = np.ones(pages, bool) if is_query is None else page_mask(is_query, pages, "is_query")
        self._in_gallery = self.may_query if is_query is None else ~self.may_query
        self.gallery_size = int(self._in_gallery.sum())

    def allowed(self, query: int, others: np.ndarray) -> np.ndarray:
        """Return a mask over the page indices `others`, true for those that the query ranks."""
        allowed = self._in_gallery[others]
        for group in self._groups:
            allowed &= group[others] != group[query]
        return allowed

    def count_matches(self, writers: np.ndarray) -> np.ndarray:
        """Return how many pages by its own writer each page ranks, or 0 if it is not a query.

        `writers` numbers each page's writer from 0.
        """
        pages_of = np.split(np.argsort(writers), np.bincount(writers).cumsum())
        counts = [self.allowed(page, pages_of[writer]).sum() for page, writer in enumerate(writers)]
        return np.array(counts) * self.may_query


def page_mask(values: Any, pages: int, name: str) -> np.ndarray:
    """Return `values` as a boolean array. Raise, naming the argument, unless it has one value for each page."""
    mask = np.asarray(values)
    if mask.shape != (pages,) or mask.dtype != bool:
        raise ValueError(f"{name} must be True or False for each of the {pages} pages")
    return mask


def plain_labels(labels: Any) -> list:
    """Convert a list, array or tensor of labels to a list of Python values."""
    return [label.item() if hasattr(label, "item") else label for label in labels]


def _numbered(labels: Any, pages: int) -> np.ndarray:
    """Give pages with equal labels the same number, and each page without a label a number of its own."""
    labels = plain_labels(labels)
    if len(labels) != pages:
        raise ValueError(f"got {len(labels)} documents for {pages} pages: each page needs one")
    first: dict[Hashable, int] = {}
    return np.array(
        [
            page if label in (None, "") or label != label else first.setdefault(label, page)
            for page, label in enumerate(labels)
        ]
    )


def expected_precision(
    above: np.ndarray, tied: np.ndarray, matches_above: np.ndarray, matches_tied: np.ndarray, pages: int
) -> np.ndarray:
    """Return the precision at each match, averaged over the orders of the pages that tie with it.

    The counts are those of `rank_matches`. At place j of its tie, a match has the rank `above` + j, and on average
    `matches_above` + 1 + (j − 1) × density matches at or above it, where density is the fraction of the other tied
    pages that are matches. `pages` is the highest possible rank.
    """
    harmonic = _harmonic_numbers(pages)
    density = (matches_tied - 1) / np.maximum(tied - 1, 1)
    mean_inverse_rank = np.where(tied > 1, (harmonic[above + tied] - harmonic[above]) / tied, 1 / (above + 1))
    return density + (matches_above + 1 - density * (above + 1)) * mean_inverse_rank


@cache
def _harmonic_numbers(count: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(1 / np.arange(1, count + 1))])


def rank_matches(similarities: np.ndarray, same_writer: np.ndarray, total: int) -> np.ndarray:
    """Return five counts (5, matches) that say where a query's matches rank.

    For each match they are: the pages above it, the pages tied with it (itself included), the matches above it, the
    matches tied with it, and `total`. That is the query's number of matches, including any that could not be embedded.
    """
    matches = np.sort(similarities[same_writer])
    counts = []
    for ranked in (np.sort(similarities), matches):
        end = ranked.searchsorted(matches, "right")
        counts += [len(ranked) - end, end - ranked.searchsorted(matches)]
    return np.array([*counts, np.full(len(matches), total)])


def match_shares(ranks: np.ndarray, pages: int) -> dict[str, np.ndarray]:
    """Return what each match adds to each score of its query, from the counts (5, matches) of `rank_matches`."""
    above, tied, matches_above, matches_tied, matches = ranks

    def chance_of_only(wanted: np.ndarray, k: int) -> np.ndarray:
        """Return the chance that all tied pages that land in the top k belong to a given subset of size `wanted`."""
        drawn = np.arange(k)[:, None]
        odds = np.maximum(wanted - drawn, 0) / np.maximum(tied - drawn, 1)
        return np.where(drawn < np.minimum(k - above, tied), odds, 1).prod(axis=0)

    shares = {
        "top1": (above == 0) / tied,
        "map": expected_precision(above, tied, matches_above, matches_tied, pages) / matches,
    }
    for k in SOFT_K:  # Only the tie that holds the first match decides this score.
        missed = chance_of_only(tied - matches_tied, k)
        shares[f"soft_top{k}"] = (matches_above == 0) * (1 - missed) / matches_tied
    for k in HARD_K:  # The tie that holds the k-th match decides, if only matches lie above it.
        settles = (above == matches_above) & (above < k) & (k <= above + matches_tied)
        shares[f"hard_top{k}"] = settles * chance_of_only(matches_tied, k) / matches_tied
    for k in HARD_K:
        shares[f"precision_at{k}"] = ((k - above) / tied).clip(0, 1) / k
    return shares
