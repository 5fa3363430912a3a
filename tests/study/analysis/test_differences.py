import pytest
from scipy import stats

from wrlib.study.analysis.differences import compare, matched_runs
from wrlib.study.analysis.show import caption_text
from wrlib.study.results import Result


def study_of(**scores_by_method):
    """Each method is a setting with a run for each score. Its grid is the first letter of its name."""
    runs = []
    for method, scores in scores_by_method.items():
        for seed, score in enumerate(scores):
            given = {"data": "x", "method": method, "seed": seed, "steps": 10, "stretch": len(method)}
            runs.append(
                Result(
                    "",
                    "n",
                    [method[0]],
                    given,
                    {"map": score, "before_map": score - 1 - seed},
                    {},
                    peers=runs,
                )
            )
    return {
        method: [run for run in runs if run.parameters["method"] == method] for method in scores_by_method
    }


def test_few_seeds_take_their_noise_from_their_grid():
    runs = study_of(a1=[1, 2, 4], a2=[0, 1, 1], a3=[5, 9, 7], b1=[0, 90], c1=[3])
    grid = stats.tukey_hsd([1, 2, 4], [0, 1, 1], [5, 9, 7])  # it pools the variance in the same way
    error = (
        (grid.confidence_interval().high - grid.statistic)[0, 1]
        / stats.studentized_range.ppf(0.95, 3, 6)
        * 2**0.5
    )
    found = compare(runs["a1"], runs["a2"])
    assert (found.mean, found.error, found.freedom) == pytest.approx((5 / 3, error, 6))
    assert compare(runs["c1"], runs["a2"]).error > 20  # a grid without repeats borrows from the whole study


def test_five_seeds_give_welchs_test_and_are_never_paired_between_models():
    a, b = [1, 2, 3, 4, 9], [0, 1, 2, 3, 4]
    runs, expected = study_of(a1=a, a2=b), stats.ttest_ind(a, b, equal_var=False)
    for order in (1, -1):
        found = compare(runs["a1"], runs["a2"][::order])
        assert (found.low, found.high, found.p()) == pytest.approx(
            (*expected.confidence_interval(), expected.pvalue)
        )


def test_two_scores_of_one_run_are_paired():
    runs = study_of(a1=[10, 50, 90])["a1"]
    assert compare(runs, runs, prefix_b="before_").p() == pytest.approx(
        stats.ttest_1samp([1, 2, 3], 0).pvalue
    )


def test_a_change_with_one_seed_meets_every_seed_of_the_unchanged_run():
    runs = study_of(a1=[1, 2, 6], b1=[7])
    assert compare(runs["b1"], matched_runs(runs["b1"], runs["a1"], "method")).mean == 4
    assert matched_runs(runs["b1"], runs["a1"], "another factor") == []


def test_a_caption_counts_the_seeds_of_each_setting_and_each_budget():
    runs = study_of(a=[0] * 5, bbbb=[0] * 2)
    assert "Budget: 10 steps; 40 steps. Seeds: 2 to 5 for each setting" in caption_text(
        runs["a"] + runs["bbbb"]
    )


def test_a_caption_names_the_untrained_runs_only_among_trained_ones():
    baseline = Result("", "sift_vlad", [], {}, {}, {})
    assert "Budget: no training by gradient in these runs. " in caption_text([baseline])
    mixed = caption_text([baseline, Result("", "n", [], {"steps": 0}, {}, {}), *study_of(a=[0])["a"]])
    assert "Budget: 10 steps; no training by gradient for sift_vlad, runs of 0 steps. " in mixed
