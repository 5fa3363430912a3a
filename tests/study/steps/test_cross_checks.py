import numpy as np
import pytest

from wrlib.study.steps.cross_checks import map_bounds


def test_the_bounds_meet_without_ties_and_span_every_order_with_them():
    angles = np.radians([0, 10, 25, 80])
    # The first page finds its match second, and so does the third.
    assert map_bounds(np.c_[np.cos(angles), np.sin(angles)], list("abac")) == pytest.approx((0.5, 0.5))
    assert map_bounds(np.ones((4, 1)), list("abac")) == pytest.approx((1 / 3, 1))
