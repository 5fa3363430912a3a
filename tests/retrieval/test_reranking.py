import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from wrlib.metrics import ranking, retrieval_scores
from wrlib.retrieval import scoring
from wrlib.retrieval.scoring import rerank_by_graph

WRITERS = np.arange(120) // 4
EMBEDDINGS = np.random.default_rng(0).normal(size=(30, 32))[WRITERS]
EMBEDDINGS += 1.1 * np.random.default_rng(1).normal(size=(120, 32))


@pytest.mark.parametrize("keep", [None, 10])
def test_matches_the_formula_in_any_block_size(keep, monkeypatch):
    monkeypatch.setattr(ranking, "BLOCK_ENTRIES", 1000)
    cosines = cosine_similarity(EMBEDDINGS)
    affinity = np.exp(-((1 - cosines) ** 2) / 0.4)
    if keep:
        affinity[affinity < np.sort(affinity)[:, [-keep]]] = 0
    expected = [
        affinity[page] + sum(row[near] * affinity[near] for near in np.argsort(-row)[1:3])
        for page, row in enumerate(cosines)
    ]
    found = rerank_by_graph(EMBEDDINGS, keep=keep)
    products = (found @ found.T).toarray() if keep else found @ found.T
    np.testing.assert_allclose(products, cosine_similarity(expected), atol=1e-9)


@pytest.mark.parametrize("keep", [None, 10])
def test_shuffling_the_files_changes_no_score(keep):
    embeddings = np.sign(EMBEDDINGS[:, :9])  # full of ties and of equal pages
    order = np.random.default_rng(2).permutation(120)
    shuffled = retrieval_scores(rerank_by_graph(embeddings[order], keep=keep), WRITERS[order])
    assert shuffled.as_dict() == retrieval_scores(rerank_by_graph(embeddings, keep=keep), WRITERS).as_dict()


def test_many_pages_keep_only_top_entries_and_still_gain(monkeypatch):
    monkeypatch.setattr(scoring, "WHOLE_ROWS_UP_TO", 100)
    monkeypatch.setattr(scoring, "TOP_ENTRIES", 16)
    reranked = rerank_by_graph(EMBEDDINGS)
    assert reranked.nnz <= 120 * 3 * 16
    assert retrieval_scores(reranked, WRITERS).map > retrieval_scores(EMBEDDINGS, WRITERS).map


def test_tiny_and_constant_galleries():
    assert retrieval_scores(rerank_by_graph(np.eye(2)), "AA").map == 1
    assert retrieval_scores(rerank_by_graph(np.ones((6, 3))), "AABBCC").top1 == pytest.approx(1 / 5)
