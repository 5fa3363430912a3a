import numpy as np
import pytest

from wrlib.metrics.retrieval import top4_map


def test_the_top4_variant_by_hand():
    angles = np.radians([0, 10, 25, 60, 80])
    # Of writer a, the first two find each other first; b's two pages find each other second and third.
    assert top4_map(np.c_[np.cos(angles), np.sin(angles)], list("aabcb")) == pytest.approx(0.5)
