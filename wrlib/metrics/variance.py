"""How much of the embeddings' variance each of two crossed factors explains."""

import numpy as np


def variance_shares(embeddings: np.ndarray) -> tuple[float, float]:
    """For (A, B, D), one embedding for each level of both factors: the shares of the first and the second.

    These are ω² of a two-way analysis of variance. What noise alone would explain is taken off, so a factor
    without effect has a share of about zero, and may fall just below.
    """
    centred = embeddings - embeddings.mean((0, 1), dtype=np.float64)
    first, second = centred.mean(1, keepdims=True), centred.mean(0, keepdims=True)
    a, b, _ = embeddings.shape
    noise = np.square(centred - first - second).sum() / ((a - 1) * (b - 1))
    total = np.square(centred).sum() + noise
    return (
        float((b * np.square(first).sum() - (a - 1) * noise) / total),
        float((a * np.square(second).sum() - (b - 1) * noise) / total),
    )
