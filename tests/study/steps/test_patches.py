import pytest

from wrlib.study.results import open_study
from wrlib.study.runner import run_study

STUDY = """
grids:
  main: {notebook: aggregator_loss, width: 2, steps: 3}
  scored: {like: main, test_patches: 32, counts: [16, 32], ensemble: 1, poolings: [vlad, second_order], crossed: 3}
  idea: {like: main, aggregator: transformer, idea: imitation}
"""


def test_another_way_of_scoring_trains_nothing_again(tmp_path):
    (tmp_path / "study.yml").write_text(STUDY)
    assert run_study(str(tmp_path / "study.yml"), tmp_path / "out") == 0
    main, scored, idea = open_study(tmp_path / "out").results
    assert len(list((tmp_path / "out").rglob("trained/*"))) == 2
    # Two trainings never take the same time to the last digit.
    assert scored.scores["train_seconds"] == main.scores["train_seconds"] != idea.scores["train_seconds"]
    assert "divergence" in idea.details["history"]
    assert scored.scores["single32_map"] == pytest.approx(scored.scores["map"], abs=0.02)
    assert len({scored.scores[f"{pooling}map"] for pooling in ("", "vlad_", "second_order_")}) == 3
    assert max(abs(scored.scores[f"{factor}_share"]) for factor in ("writer", "text")) < 1
