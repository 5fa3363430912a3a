"""Choose the pages of a training batch: positive pairs for the contrastive losses, and triplets."""

from collections.abc import Sequence

import numpy as np


class Views:
    """Draw pages by their index, given the writer of each page.

    A *view* is a set of patches that stands for a page, and a positive pair is two views with the same label. The
    samplers `page`, `writer` and `mixed` return pages (pairs, 2, 2) and labels (pairs,). For each of a pair's two
    views they name two pages, which each give half of its patches. Except in `mixed`, both are the same page.
    """

    def __init__(self, writers: Sequence[str]) -> None:
        _, labels, self._sizes = np.unique(writers, return_inverse=True, return_counts=True)
        self._by_writer = labels.argsort(kind="stable")
        self._starts = self._sizes.cumsum() - self._sizes
        self.pages, self.writers = len(labels), len(self._sizes)

    def page(self, pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw pairs whose views both come from one page. This needs no writer labels."""
        pages = _draw(self.pages, pairs, rng)
        return np.tile(pages[:, None, None], (1, 2, 2)), pages

    def writer(self, pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw pairs of two pages by one writer. For a writer with a single page, that page is used twice."""
        writers = _draw(self.writers, pairs, rng)
        return self._two_pages(writers, rng)[..., None].repeat(2, 2), writers

    def mixed(self, pairs: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the pairs of mixed InfoNCE. They are those of `writer`, but every second pair invents a writer.

        The views of such a pair take half of their patches from each of two real writers, and the pair's label
        stands for that combination.
        """
        pages, labels = self.writer(pairs, rng)
        own = labels[::2]
        partners = (own + rng.integers(1, self.writers, len(own))) % self.writers
        pages[::2, :, 1] = self._two_pages(partners, rng)
        labels[::2] = (1 + np.minimum(own, partners)) * self.writers + np.maximum(own, partners)
        return pages, labels

    def triplets(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw pages (count, 3): an anchor, a positive by its writer, and a negative by another."""
        anchors = np.flatnonzero(self._sizes > 1)
        if not len(anchors) or self.writers < 2:
            raise ValueError("triplets need two training writers, one of them with a second page")
        own = rng.choice(anchors, count)
        others = (own + rng.integers(1, self.writers, count)) % self.writers
        return np.column_stack([self._two_pages(own, rng), self._two_pages(others, rng)[:, 0]])

    def _two_pages(self, writers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw two pages (writers, 2) by each of the writers, which differ unless the writer has only one."""
        sizes = self._sizes[writers]
        first = rng.integers(sizes)
        second = (first + rng.integers(1, np.maximum(sizes, 2))) % sizes
        return self._by_writer[self._starts[writers, None] + np.stack([first, second], 1)]


def _draw(population: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample without replacement, and repeat the sample if `count` exceeds the population."""
    return np.resize(rng.choice(population, min(count, population), replace=False), count)
