"""Scores worked out the plainest way, apart from `wrlib.metrics`, for the notebooks to check theirs against."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

ROUNDING = 1e-5  # cosines that are closer than this may come in either order


def map_bounds(embeddings: np.ndarray, labels: Sequence[str]) -> tuple[float, float]:
    """Leave-one-out mAP by a full sort, with near ties decided against the matches, and then for them."""
    rows, numbers = normalize(np.asarray(embeddings, float)), np.unique(labels, return_inverse=True)[1]
    precisions = []
    for start in range(0, len(rows), 256):
        for query, cosines in enumerate(rows[start : start + 256] @ rows.T, start):
            matches, others = np.delete(numbers == numbers[query], query), np.delete(cosines, query)
            if matches.any():
                precisions.append(
                    [_average_precision(others + s * matches, matches) for s in (-ROUNDING, ROUNDING)]
                )
    low, high = np.mean(precisions, axis=0)
    return float(low) - 1e-9, float(high) + 1e-9


def _average_precision(scores: np.ndarray, matches: np.ndarray) -> float:
    ranks = 1 + np.flatnonzero(matches[np.argsort(-scores)])
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))
