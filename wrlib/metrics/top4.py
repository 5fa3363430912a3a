"""The score that the code of Studer et al. reports as mAP. It looks at the four nearest pages only."""

from typing import Any

import numpy as np

from wrlib.metrics.retrieval import number_writers
from wrlib.metrics.similarity import similarity_rows


def top4_map(embeddings: Any, writers: Any) -> float:
    """The mean over queries of a truncated average precision, for embeddings (pages, D).

    With h matches among the four nearest: the sum of the precisions at those within the first h ranks, over h.
    Where pages tie, other writers come first. A page whose writer has no other is no query.
    """
    numbers = number_writers(embeddings, writers)
    pages_of, scores = np.bincount(numbers), []
    for page, similarities in similarity_rows(embeddings):
        if pages_of[numbers[page]] > 1:
            same = numbers == numbers[page]
            hits = same[np.lexsort((same, -similarities))[:-1][:4]]
            first = hits[: hits.sum()]
            scores.append((first * first.cumsum() / np.arange(1, len(first) + 1)).sum() / max(len(first), 1))
    return float(np.mean(scores))
