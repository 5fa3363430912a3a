from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, UNDECIDED, all_of, better, no_better


def test_a_gain_that_may_lie_under_the_margin_contradicts_nothing():
    assert no_better("", "", Difference(0.005, 0.001, 0.025, 1)).verdict == UNDECIDED


def test_the_parts_of_a_claim_share_one_error_rate():
    def part(mean):  # with so many degrees of freedom, a t of 2.17 has p = 0.030
        return better("", "", Difference(mean, 0, 0, 3, error=0.01, freedom=1e6))

    alone, among_two = all_of("", [part(-0.0217)]), all_of("", [part(-0.0217), part(0.1)])
    assert (alone.verdict, alone.measured[-9:]) == (CONTRADICTED, "p = 0.030")
    assert (among_two.verdict, among_two.measured[-9:]) == (UNDECIDED, "p = 0.060")
    assert among_two.parts[1].verdict == HOLDS


def test_a_claim_that_holds_shows_its_weakest_part():
    parts = [
        better("", str(mean), Difference(mean, 0, 0, 3, error=0.01, freedom=8)) for mean in (0.09, 0.04, 0.06)
    ]
    whole = all_of("", parts)
    assert (whole.verdict, whole.measured[:5]) == (HOLDS, "0.04:")
