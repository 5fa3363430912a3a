import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity

from wrlib.metrics import ranking, retrieval_scores
from wrlib.metrics.retrieval import clustered_t_test, compare_scores


@pytest.mark.parametrize("by_document", [False, True])
@pytest.mark.parametrize("separate", [False, True])
@given(seed=st.integers(0, 1000))
def test_each_protocol_agrees_with_scikit_learn(by_document, separate, seed):
    rng, count = np.random.default_rng(seed), 12
    writers, documents = rng.integers(3, size=count), rng.choice(["", "a", "b", "c"], count)
    embeddings = rng.normal(size=(3, 5))[writers] + rng.normal(size=(count, 5))
    is_query, failed = np.arange(count) % 3 == 0, rng.random(count) < 0.2 * (seed % 2)
    expected, cosines = {}, cosine_similarity(embeddings)
    for page in np.flatnonzero(is_query) if separate else range(count):
        ranked = ~is_query if separate else np.arange(count) != page
        if by_document and documents[page]:
            ranked &= documents != documents[page]
        matches = ranked & (writers == writers[page])
        found, seen = matches & ~failed, ranked & ~failed
        if found.any() and not failed[page]:
            precision = average_precision_score(found[seen], cosines[page, seen])
            expected[page] = (
                precision * found.sum() / matches.sum(),
                found[seen][cosines[page, seen].argmax()],
            )
        elif matches.any():
            expected[page] = 0, 0
    assume(expected)
    protocol = {"documents": documents if by_document else None, "is_query": is_query if separate else None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "BLOCK_ENTRIES", 30)
        scores = retrieval_scores(embeddings[~failed], writers, failed=failed, **protocol)
    assert scores.query_pages.tolist() == list(expected)
    ours = np.column_stack([scores.per_query["map"], scores.per_query["top1"]])
    assert ours == pytest.approx(np.array(list(expected.values()), float))
    assert (scores.pages, scores.queries + scores.skipped) == ((8, 4) if separate else (12, 12))


def test_a_perfect_method_meets_the_ceilings_of_three_pages_a_writer():
    scores = retrieval_scores(np.eye(3).repeat(3, axis=0), np.arange(9) // 3).as_dict()
    names = "map", "hard_top2", "hard_top3", "hard_top4", "precision_at4"
    assert [scores[name] for name in names] == pytest.approx([1, 1, 0, 0, 0.5])


def test_queries_that_all_failed_score_nothing():
    scores = retrieval_scores(np.eye(2), "AABC", failed=[True, True, False, False])
    assert (scores.queries, scores.map, scores.top1) == (2, 0, 0)


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ({"documents": "xxyy"}, "no writer has a second page in another document"),
        ({"is_query": [True, True, False, False]}, "no query's writer has a gallery page"),
        ({"is_query": [0, 2]}, "True or False for each of the 4"),
        ({"documents": "xy"}, "2 documents for 4 pages"),
        ({"failed": [True, False, False, False]}, "4 embeddings and 3"),
    ],
)
def test_an_impossible_protocol_names_its_cause(protocol, message):
    with pytest.raises(ValueError, match=message):
        retrieval_scores(np.eye(4), "AABB", **protocol)


def test_with_equal_writers_the_comparison_is_scipys_paired_t_test():
    rng, writers = np.random.default_rng(0), np.arange(24) // 3
    a, b = (retrieval_scores(np.eye(8)[writers] + rng.normal(0, s, (24, 8)), writers) for s in (0.3, 0.5))
    test = stats.ttest_rel(*(scores.per_query["map"].reshape(8, 3).mean(1) for scores in (a, b)))
    assert compare_scores(a, b) == pytest.approx((a.map - b.map, *test.confidence_interval(), test.pvalue))
    assert compare_scores(a, a) == (0, 0, 0, 1)
    with pytest.raises(ValueError, match="cannot be paired"):
        compare_scores(a, retrieval_scores(np.eye(24), np.arange(24) // 4))


@pytest.mark.parametrize("queries", [[2] * 6, [2, 3, 5, 8] * 5, [95, 40, 28, 6], [100, 50, *[3] * 30]])
def test_the_interval_covers_the_truth_and_agrees_with_p(queries):
    rng, queries = np.random.default_rng(0), np.array(queries)
    noise = queries * rng.normal(size=(400, len(queries))) + queries**0.5 * rng.normal(
        size=(400, len(queries))
    )
    tests = [clustered_t_test(0.02 * (queries + draw), queries) for draw in noise]
    assert 0.92 < np.mean([test.low <= 0.02 <= test.high for test in tests]) < 0.995
    assert all((test.p < 0.05) == (test.low > 0 or test.high < 0) for test in tests)


def test_one_writer_bounds_nothing():
    assert clustered_t_test(np.array([1.0]), np.array([4])) == (0.25, -1, 1, 1)
