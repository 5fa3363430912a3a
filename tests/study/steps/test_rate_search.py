import numpy as np
import pytest
import torch

from wrlib.io.compute import choose_compute
from wrlib.study.runs import Run
from wrlib.study.steps.rate_search import accuracy_by_manuscript, best_of_rates, record_folds, search_rates
from wrlib.training.loop import train

PLAIN_SGD = {
    "optimiser": "sgd",
    "momentum": 0,
    "weight_decay": 0,
    "batch_size": 2,
    "seed": 0,
    "device": "cpu",
}
PLAIN_SGD |= {"steps": 2, "epochs": 0, "stretch": 1, "drop_epochs": 0}


class Slope(torch.nn.Module):
    """Each step of SGD adds the learning rate to the one weight."""

    def __init__(self):
        super().__init__()
        self.model = torch.nn.ParameterList([torch.zeros(())])

    def batch(self, step, rng):
        return None

    def forward(self, batch):
        return {"loss": -self.model[0]}


def search(goal, **parameters):
    run = Run("classification", PLAIN_SGD | parameters)
    model, history = best_of_rates(run, Slope, lambda model: -abs(model[0].item() - goal), epoch_samples=5)
    return run, model[0].item(), history


def test_the_rate_that_validates_best_wins_and_each_starts_afresh():
    run, weight, _ = search(2.5, learning_rates=[0.5, 1, 2])
    assert (run.scores["chosen_rate"], weight) == (1, 2)
    assert run.details["validation_by_rate"] == {"0.5": -1.5, "1": -0.5, "2": -1.5}


def test_epochs_are_stretched_the_rate_drops_and_the_best_epoch_is_kept():
    _, weight, history = search(6.3, learning_rates=[1], epochs=2, drop_epochs=1, stretch=2)
    # An epoch has three steps, so the weight passes 3, 6, 6.3 and 6.6.
    assert history["validation"].dropna().tolist() == pytest.approx([-3.3, -0.3, 0, -0.3], abs=1e-5)
    assert weight == pytest.approx(6.3)


@pytest.mark.parametrize(("epochs", "converged", "steps"), [(20, 1, 18), (5, 0, 15)])
def test_with_patience_the_rate_drops_at_the_first_plateau_and_the_second_ends_training(
    epochs, converged, steps
):
    run, weight, _ = search(5, learning_rates=[1], epochs=epochs, patience=2)
    # The first epoch warms up, and ends at 2. Then come 5, 8 and 11, and at a tenth of the rate 11.3 and 11.6.
    assert run.details["validation"]["score"] == [-3, 0, -3, -6, -6.3, -6.6][:epochs]
    assert (run.scores["converged"], run.scores["trained_steps"], weight) == (
        converged,
        steps,
        pytest.approx(5),
    )


def test_training_that_has_converged_resumes_as_finished(tmp_path, monkeypatch):
    monkeypatch.setenv("WRLIB_CHECKPOINT_SECONDS", "0")
    rule = {"validate": lambda: 0.5, "validate_every": 1, "patience": 1, "folder": tmp_path}
    lengths = [len(train(Slope(), choose_compute("cpu"), steps=9, learning_rate=1, **rule)) for _ in range(2)]
    assert lengths == [3, 3]


def cross_validate(goals, new_task=Slope, **parameters):
    """Search once for each goal, as the folds of one run."""
    run = Run("classification", PLAIN_SGD | {"learning_rates": [1], "patience": 2} | parameters)
    searches = [
        search_rates(run, new_task, lambda model, goal=goal: -abs(model[0].item() - goal), 5, fold)[1]
        for fold, goal in enumerate(goals)
    ]
    record_folds(run, searches)
    return run


@pytest.mark.parametrize(("epochs", "each"), [(20, [1, 1]), (6, [0, 1])])
def test_a_cross_validation_has_converged_only_if_every_fold_has(epochs, each):
    run = cross_validate([8, 5], epochs=epochs)
    assert [fold["converged"] for fold in run.details["folds"]] == each
    assert run.scores["converged"] == min(each)


def test_the_validation_curve_is_the_mean_of_the_folds():
    curve = cross_validate([8, 5], epochs=20).details["validation"]
    # The folds score -6, -3, 0, -3, -6, -6.3, -6.6 and -3, 0, -3, -6, -6.3, -6.6, where the second ends.
    assert curve["step"] == [3, 6, 9, 12, 15, 18, 21]
    assert curve["score"] == pytest.approx([-4.5, -1.5, -1.5, -4.5, -6.15, -6.45, -6.6])


def test_each_fold_resumes_from_its_own_checkpoint(tmp_path, monkeypatch):
    class Interrupted(Slope):
        def batch(self, step, rng):
            steps.append(step)
            if len(steps) == 25:  # the first fold takes 21 steps
                raise KeyboardInterrupt

    monkeypatch.setenv("WRLIB_CHECKPOINT_SECONDS", "0")
    steps = []
    with pytest.raises(KeyboardInterrupt):
        cross_validate([8, 5], Interrupted, epochs=20, out=str(tmp_path))
    resumed = cross_validate([8, 5], Interrupted, epochs=20, out=str(tmp_path))
    assert steps[25:] == list(range(3, 18))
    assert resumed.details == cross_validate([8, 5], epochs=20).details


def test_accuracy_is_summed_by_manuscript_whatever_the_order_of_the_images():
    table = accuracy_by_manuscript(["b", "a", "b", "b"], np.array([True, False, False, True]))
    assert (table["queries"], table["accuracy"]) == ([1, 3], [0, 2])
    assert table == accuracy_by_manuscript(["a", "b", "b", "b"], np.array([False, True, True, False]))
