from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity

from wrlib.metrics import ranking, retrieval_scores
from wrlib.metrics.retrieval import top4_map


def on_circle(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def test_average_precision_runs_over_the_whole_ranking():
    scores = retrieval_scores(on_circle(0, 10, 25, 45, 70, 100), list("AABCDA"))
    first = {name: values[0] for name, values in scores.per_query.items()}
    assert first["map"] == pytest.approx(0.7)
    assert (first["top1"], first["soft_top5"], first["hard_top2"], first["precision_at4"]) == (1, 1, 0, 0.25)


@given(st.integers(0, 1000))
def test_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    writers = rng.integers(6, size=15)
    embeddings = rng.normal(size=(6, 5))[writers] + rng.normal(size=(15, 5))
    scores, cosines = retrieval_scores(embeddings, writers), cosine_similarity(embeddings)
    for page, precision in list(zip(scores.query_pages, scores.per_query["map"], strict=True))[:4]:
        truth, ranked = np.delete(writers == writers[page], page), np.delete(cosines[page], page)
        assert precision == pytest.approx(average_precision_score(truth, ranked))


@given(st.lists(st.tuples(st.sampled_from([0, 30, 80]), st.sampled_from("AAB")), min_size=5, max_size=6))
def test_ties_score_their_mean_over_every_order(gallery):
    gallery = [*gallery, (80, "A")]
    outcomes = []
    for order in permutations(gallery[:6]):
        outcomes.append([writer == "A" for _, writer in sorted(order, key=lambda page: page[0])])
    hits = np.array(outcomes)
    if not hits.any():
        return
    degrees, writers = zip((0, "A"), *gallery[:6], strict=True)
    scores = retrieval_scores(on_circle(*degrees), writers).per_query
    expected = {
        "top1": hits[:, 0],
        "map": (hits * hits.cumsum(axis=1) / np.arange(1, 7)).sum(axis=1) / hits[0].sum(),
        "soft_top5": hits[:, :5].any(axis=1),
        "soft_top10": hits.any(axis=1),
        **{f"hard_top{k}": hits[:, :k].all(axis=1) for k in (2, 3, 4)},
        **{f"precision_at{k}": hits[:, :k] for k in (2, 3, 4)},
    }
    assert {name: values[0] for name, values in scores.items()} == pytest.approx(
        {name: values.mean() for name, values in expected.items()}
    )


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_identical_embeddings_score_chance(value):
    assert retrieval_scores(np.full((101, 37), value), np.arange(101) // 5).top1 == pytest.approx(4 / 100)


def test_neither_file_order_nor_block_size_changes_a_score(monkeypatch):
    rng = np.random.default_rng(0)
    embeddings, writers = rng.normal(size=(25, 33))[rng.integers(25, size=90)], np.arange(90) // 4
    order, whole = rng.permutation(90), retrieval_scores(embeddings, writers).as_dict()
    assert retrieval_scores(embeddings[order], writers[order]).as_dict() == whole
    monkeypatch.setattr(ranking, "BLOCK_ENTRIES", 100)
    assert retrieval_scores(embeddings, writers).as_dict() == pytest.approx(whole)


def test_a_lone_page_is_no_query_but_stays_in_the_gallery():
    scores = retrieval_scores(on_circle(0, 40, 15), ["A", "A", "B"])
    assert (scores.queries, scores.skipped, scores.top1, scores.map) == (2, 1, 0, 0.5)


def test_lists_tensors_and_extreme_scales_score_alike():
    embeddings, writers = np.array([[4, 0], [3, 2], [4, 1], [0, 4]]), [7, 7, 1000000, 1000000]
    expected = retrieval_scores(embeddings, writers).map
    tensor = torch.tensor(embeddings, dtype=torch.bfloat16, requires_grad=True)
    for form in (embeddings.tolist(), tensor, embeddings * 1e200, embeddings * 1e-200):
        assert retrieval_scores(form, torch.tensor(writers)).map == expected


@pytest.mark.parametrize(
    ("embeddings", "writers", "message"),
    [
        (np.eye(3), "ABC", "no writer has a second page"),
        (np.diag([1, 1, np.nan]), "AAB", "c.png is not finite"),
        (np.eye(3), "AA", "3 embeddings and 2 writers"),
        (np.eye(3), ["A", "A", None], "page 2 .* has no writer"),
        (np.ones(3), "AAB", "one row of numbers a page"),
        ([], [], "0 embeddings"),
    ],
)
def test_bad_input_names_its_cause(embeddings, writers, message):
    with pytest.raises(ValueError, match=message):
        retrieval_scores(embeddings, writers, ["a.png", "b.png", "c.png"])


def test_the_top4_variant_by_hand():
    # The two pages of a find each other first, and score 1. Those of b do not, and score 0.
    assert top4_map(on_circle(0, 10, 25, 60, 80), list("aabcb")) == pytest.approx(0.5)
