import pytest

from wrlib.metrics.intervals import welch


def test_welch_by_hand():
    difference, p = welch([3, 5], [0, 2])  # t = 3 / √2 with 2 degrees of freedom
    assert p == pytest.approx(1 - (4.5 / 6.5) ** 0.5)
    assert difference.high == pytest.approx(3 + 4.3027 * 2**0.5, abs=1e-3)
