"""Control baselines that ignore the handwriting. Their scores show how much page size or background gives away."""

from collections.abc import Sequence

import numpy as np

from wrlib.pages.ink import read_ink
from wrlib.pages.scans import Page
from wrlib.sampling.pictures import Pictures


def size_and_density(pages: Sequence[Page]) -> np.ndarray:
    """The logarithms of each page's height, width and share of ink: (N, 3)."""
    return np.log([[*ink.shape, ink.mean()] for ink in map(read_ink, pages)])


def nearness_embeddings(features: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Features (N, D) -> embeddings (N, D + 1) whose cosine ranking is the Euclidean one of the z-scores.

    A large constant coordinate makes all angles small, and a small angle is proportional to the distance.
    """
    standardised = (features - training.mean(0)) / training.std(0).clip(min=0.01)
    return np.column_stack([standardised, np.full(len(features), 1000.0)])


def classify_by_background(training: Pictures, labels: np.ndarray, test: Pictures) -> np.ndarray:
    """Predict the test pictures' classes with a random forest that sees only their background colour."""
    from sklearn.ensemble import RandomForestClassifier

    seen, unseen = ([_background_tones(p[index]) for index in range(len(p))] for p in (training, test))
    forest = RandomForestClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0)
    return forest.fit(seen, labels).predict(unseen)


def _background_tones(picture: np.ndarray) -> np.ndarray:
    """Colour quantiles and standard deviations (12,) of a picture's lighter half: the paper, not the ink."""
    pixels = picture[::4, ::4].reshape(-1, 3).astype(np.float32)
    lightness = pixels.mean(1)
    support = pixels[lightness >= np.median(lightness)]
    return np.concatenate([np.quantile(support, [0.1, 0.5, 0.9], axis=0).ravel(), support.std(0)])
