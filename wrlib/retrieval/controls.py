"""Control baselines that ignore the handwriting. Their scores show how much page size or background gives away."""

from collections.abc import Sequence

import numpy as np

from wrlib.pages.ink import read_ink
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever
from wrlib.sampling.pictures import Pictures


class Chance(Retriever):
    """Give every page the same embedding.

    Tied pages score their mean over all orders, so this gives the exact expected score of a random ranking.
    """

    def embed_page(self, page: Page) -> np.ndarray:
        return np.ones(1)


class SizeAndDensity(Retriever):
    """Rank pages by the Euclidean distance of their height, width and share of ink, as z-scores of logarithms."""

    thread_safe = needs_fit = True

    def fit(self, pages: Sequence[Page]) -> None:
        features = np.stack([_size_and_density(page) for page in pages])
        self.mean, self.deviation, self.needs_fit = features.mean(0), features.std(0).clip(min=0.01), False

    def embed_page(self, page: Page) -> np.ndarray:
        # Pages are ranked by cosine. A large constant coordinate makes all angles small, and a small angle is
        # proportional to the Euclidean distance.
        return np.append((_size_and_density(page) - self.mean) / self.deviation, 1000.0)


def _size_and_density(page: Page) -> np.ndarray:
    ink = read_ink(page)
    return np.log([*ink.shape, ink.mean()])


def classify_by_background(training: Pictures, labels: np.ndarray, test: Pictures) -> np.ndarray:
    """Predict the test pictures' classes with a random forest that sees only their background colour."""
    from sklearn.ensemble import RandomForestClassifier

    seen, unseen = ([_background_tones(p[index]) for index in range(len(p))] for p in (training, test))
    forest = RandomForestClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0)
    return forest.fit(seen, labels).predict(unseen)


def _background_tones(picture: np.ndarray) -> np.ndarray:
    """Return 12 colour statistics of the lighter half of a picture's pixels, which are paper and not ink."""
    pixels = picture[::4, ::4].reshape(-1, 3).astype(np.float32)
    lightness = pixels.mean(1)
    paper = pixels[lightness >= np.median(lightness)]
    return np.concatenate([np.quantile(paper, [0.1, 0.5, 0.9], axis=0).ravel(), paper.std(0)])
