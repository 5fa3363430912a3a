from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.verdicts import UNDECIDED, no_better


def test_a_gain_that_may_lie_under_the_margin_contradicts_nothing():
    assert no_better("", "", Difference(0.005, 0.001, 0.025, 1)).verdict == UNDECIDED
