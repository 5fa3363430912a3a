import numpy as np
import pytest

from wrlib.metrics import retrieval_scores
from wrlib.metrics.scaling import scaling_curves, scaling_summary


def test_each_point_equals_scoring_that_gallery_alone():
    rng = np.random.default_rng(0)
    numbers = rng.permutation(np.repeat(np.arange(34), rng.integers(1, 6, size=34)))
    embeddings = rng.normal(size=(34, 6))[numbers] + rng.normal(size=(len(numbers), 6))
    embeddings[:30] = embeddings[rng.integers(30, 40, size=30)]  # ties
    curves = scaling_curves(embeddings, [str(number) for number in numbers], shuffles=1, seed=3)
    assert curves["writers"].tolist() == [10, 20, 30, 34]
    for order, places in enumerate([np.arange(34), np.random.default_rng(3).permutation(34)]):
        for point, size in enumerate(curves["writers"]):
            kept = places[numbers] < size  # in canonical order, "9" comes before "10"
            alone = retrieval_scores(embeddings[kept], numbers[kept])
            assert curves["top1"][order, point] == pytest.approx(alone.top1)
            assert curves["map"][order, point] == pytest.approx(alone.map)


def test_the_summary_leaves_out_galleries_without_a_query():
    writers = [*range(25), 15, 24]
    summary = scaling_summary(scaling_curves(np.random.default_rng(0).normal(size=(27, 4)), writers))
    assert summary["writers"] == [20, 25]
    assert np.isfinite(list(summary.values())).all()
    assert summary["map_low"][0] < summary["map_mean"][0] < summary["map_high"][0]
    assert summary["map_low"][1] == summary["map"][1] == summary["map_high"][1]
