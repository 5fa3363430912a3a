"""Descriptors that know nothing of handwriting. What they score, any method gets for free."""

from collections.abc import Sequence

import numpy as np

from wrlib.data.ink import read_ink
from wrlib.data.scans import Page


def size_and_density(pages: Sequence[Page]) -> np.ndarray:
    """(N, 3): the logarithms of each page's height, width and share of ink."""
    return np.log([[*ink.shape, ink.mean()] for ink in map(read_ink, pages)])


def nearness_embeddings(features: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Rows whose cosines rank pages by the distance of their standardised features.

    A large constant coordinate puts them all on a patch of the sphere so small that it is flat.
    """
    standardised = (features - training.mean(0)) / training.std(0).clip(min=0.01)
    return np.column_stack([standardised, np.full(len(features), 1000.0)])


def background_tones(picture: np.ndarray) -> np.ndarray:
    """Of a grey or RGB picture: the tone and the grain of its lighter half, which is the support and not the ink."""
    pixels = picture.reshape(picture.shape[0] * picture.shape[1], -1).astype(np.float32)
    lightness = pixels.mean(1)
    support = pixels[lightness >= np.median(lightness)]
    return np.concatenate([np.quantile(support, [0.1, 0.5, 0.9], axis=0).ravel(), support.std(0)])
