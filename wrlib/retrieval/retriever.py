"""The interface of every retrieval method."""

from collections.abc import Callable, Sequence

import numpy as np

from wrlib.pages.scans import Page

Transform = Callable[[np.ndarray], np.ndarray]  # embeddings (N, D) -> embeddings (N, E)


class Retriever:
    """Turns a page into an embedding. Pages are ranked by the cosine of their embeddings."""

    thread_safe = False  # whether `embed_page` may work on several pages at once

    def embed_page(self, page: Page) -> np.ndarray:
        """One vector (D,). Raises `BlankPage`, or another `ValueError`, for a page that it cannot describe."""
        raise NotImplementedError

    def fit(self, pages: Sequence[Page]) -> None:
        """Optional: learn from training pages, before any page is embedded."""

    def adapt(self, pages: Sequence[Page], embeddings: np.ndarray) -> Transform:
        """Optional: a transform for queries and gallery alike, fitted on the gallery without its labels."""
        return lambda rows: rows
