"""Evaluation protocols: which pages are queries, and which pages each of them ranks."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np


class Candidates:
    """By default leave-one-out: each page ranks all the others.

    Each list in `groups` has a label for each page, and a query ranks no page that shares a label with it. A
    missing label (None, NaN or "") is shared with no page. With the mask `is_query`, those pages alone are
    queries, and they rank only the rest.
    """

    def __init__(self, pages: int, groups: Sequence[Any] = (), is_query: Any = None) -> None:
        self._groups = [np.arange(pages), *(_numbered(labels, pages) for labels in groups)]
        self.may_query = np.ones(pages, bool) if is_query is None else page_mask(is_query, pages, "is_query")
        self._in_gallery = self.may_query if is_query is None else ~self.may_query
        self.gallery_size = int(self._in_gallery.sum())

    def allowed(self, query: int, others: np.ndarray) -> np.ndarray:
        """Which of the pages with the indices `others` the query ranks."""
        allowed = self._in_gallery[others]
        for group in self._groups:
            allowed &= group[others] != group[query]
        return allowed

    def count_matches(self, writers: np.ndarray) -> np.ndarray:
        """For each page, how many pages by its writer it ranks: 0 if it is no query. Writers are 0, 1, ..."""
        pages_of = np.split(np.argsort(writers), np.bincount(writers).cumsum())
        counts = [self.allowed(page, pages_of[writer]).sum() for page, writer in enumerate(writers)]
        return np.array(counts) * self.may_query


def page_mask(values: Any, pages: int, name: str) -> np.ndarray:
    mask = np.asarray(values)
    if mask.shape != (pages,) or mask.dtype != bool:
        raise ValueError(f"{name} must be True or False for each of the {pages} pages")
    return mask


def plain_labels(labels: Any) -> list:
    """A list, array or tensor of labels as a list of Python values."""
    return [label.item() if hasattr(label, "item") else label for label in labels]


def _numbered(labels: Any, pages: int) -> np.ndarray:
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
