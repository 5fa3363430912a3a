"""Train a network of the pre-training study once for each learning rate, and keep the model that validates best.

In a cross-validation, each fold makes this search on its own, and `record_folds` combines the folds.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from wrlib.study.runs import Run
from wrlib.study.steps.scoring import writers_key
from wrlib.training.distributed import world_size
from wrlib.training.loop import train


class Search(NamedTuple):
    """How a search went: the winning rate and its training history, and the best validation score of each rate."""

    rate: float
    history: pd.DataFrame
    score_by_rate: dict[float, float]


def best_of_rates(
    run: Run, new_task: Callable[[], Any], validate: Callable[[Any], float], epoch_samples: int
) -> tuple[Any, pd.DataFrame]:
    """Call `search_rates`, record the outcome in the run, and return the winning model and its history."""
    model, search = search_rates(run, new_task, validate, epoch_samples)
    record_folds(run, [search])
    return model, search.history


def search_rates(
    run: Run, new_task: Callable[[], Any], validate: Callable[[Any], float], epoch_samples: int, fold: int = 0
) -> tuple[Any, Search]:
    """Train a `new_task()` at each of the run's `learning_rates`. Return the model with the highest `validate(model)`.

    Training lasts `epochs` epochs of `epoch_samples` samples, with a validation after each, or `steps` steps if
    `epochs` is 0. `stretch` multiplies that length.
    With AdamW the rate warms up and then follows a cosine, and
    with SGD it falls to a tenth every `drop_epochs`. With `patience`, training goes on until validation stops
    improving, for at most `epochs`. Each `fold` keeps its own checkpoints.
    """
    given = run.parameters
    epoch = math.ceil(epoch_samples / given["batch_size"] / world_size())
    steps = given["stretch"] * (given["epochs"] * epoch or given["steps"])
    drop = given["stretch"] * given["drop_epochs"] * epoch or math.inf
    checkpoints = run.checkpoints / f"fold-{fold}" if fold else run.checkpoints
    scores: dict[float, float] = {}
    best: tuple[Any, Search] | None = None
    for rate in given["learning_rates"]:
        torch.manual_seed(given["seed"])
        task = new_task()
        history = train(
            task,
            run.compute,
            steps=steps,
            learning_rate=rate,
            seed=given["seed"],
            folder=checkpoints / f"rate-{rate:g}",
            optimiser=given["optimiser"],
            weight_decay=given["weight_decay"],
            momentum=given["momentum"],
            schedule=(lambda step: 0.1 ** (step // drop)) if given["optimiser"] == "sgd" else None,
            validate=lambda model=task.model: validate(model),  # type: ignore[misc]
            validate_every=epoch if given["epochs"] else 0,
            patience=given.get("patience", 0),
        )
        scores[rate] = float(history["validation"].max())
        if best is None or scores[rate] > scores[best[1].rate]:
            best = task.model, Search(rate, history, scores)
    if best is None:
        raise ValueError("learning_rates is an empty list")
    return best


def record_folds(run: Run, searches: Sequence[Search]) -> None:
    """Record the searches of all folds in the run, under the same names as for a single search.

    The run has converged only if every fold has, and `chosen_rate` is the folds' median. The validation curve is the
    mean over the folds, in which a fold that has ended keeps its last score. The loss curve and `trained_steps` are
    those of the longest fold. If there are several folds, `details["folds"]` holds the figures of each.
    """
    folds = {}
    for number, search in sorted(enumerate(searches), key=lambda pair: len(pair[1].history)):
        run.record_history(search.history)
        folds[number] = {"chosen_rate": search.rate, "validation": run.details["validation"]}
        folds[number] |= {"converged": run.scores["converged"]} if "converged" in run.scores else {}
    run.scores["chosen_rate"] = median_low(search.rate for search in searches)
    run.details["validation_by_rate"] = {
        f"{rate:g}": fmean(search.score_by_rate[rate] for search in searches)
        for rate in searches[0].score_by_rate
    }
    if len(searches) > 1:
        run.details["folds"] = [folds[number] for number in sorted(folds)]
        curves = [search.history.set_index("step")["validation"].dropna() for search in searches]
        mean = pd.concat(curves, axis=1).sort_index().ffill().mean(axis=1)
        run.details["validation"] = {"step": mean.index.tolist(), "score": mean.round(4).tolist()}
        if "converged" in run.scores:
            run.scores["converged"] = min(fold["converged"] for fold in folds.values())


def accuracy_by_manuscript(manuscripts: Sequence[str], correct: np.ndarray) -> dict[str, Any]:
    """Return the table `per_writer` of a run, from each image's manuscript and whether its class was predicted.

    `queries` counts each manuscript's images, and `accuracy` its correct ones. `writers` is a hash that tells
    whether two runs were tested on the same manuscripts, and so can be compared in pairs.
    """
    _, numbers = np.unique(manuscripts, return_inverse=True)
    return {
        "writers": writers_key(manuscripts),
        "queries": np.bincount(numbers).tolist(),
        "accuracy": np.bincount(numbers, correct).tolist(),
    }
