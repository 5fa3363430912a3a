"""Learning-rate search: train once for each rate, and keep the model that validates best."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd
import torch

from wrlib.study.runs import Run
from wrlib.training.distributed import world_size
from wrlib.training.loop import train


def best_of_rates(
    run: Run, new_task: Callable[[], Any], validate: Callable[[Any], float], epoch_samples: int
) -> tuple[Any, pd.DataFrame]:
    """The winning model and its history. `validate(model)` is higher for a better one.

    The budget is the run's: `steps`, or `epochs` with a validation after each, times `stretch`. AdamW warms up
    and follows a cosine. SGD divides its rate by ten every `drop_epochs`. With `patience`, either trains until
    validation stops improving, for at most `epochs`.
    """
    given = run.parameters
    epoch = math.ceil(epoch_samples / given["batch_size"] / world_size())
    steps = given["stretch"] * (given["epochs"] * epoch or given["steps"])
    drop = given["stretch"] * given["drop_epochs"] * epoch or math.inf
    best: tuple[float, Any, pd.DataFrame] | None = None
    for rate in given["learning_rates"]:
        torch.manual_seed(given["seed"])
        task = new_task()
        history = train(
            task,
            run.compute,
            steps=steps,
            learning_rate=rate,
            seed=given["seed"],
            folder=run.checkpoints / f"rate-{rate:g}",
            optimiser=given["optimiser"],
            weight_decay=given["weight_decay"],
            momentum=given["momentum"],
            schedule=(lambda step: 0.1 ** (step // drop)) if given["optimiser"] == "sgd" else None,
            validate=lambda model=task.model: validate(model),  # type: ignore[misc]
            validate_every=epoch if given["epochs"] else 0,
            patience=given.get("patience", 0),
        )
        score = float(history["validation"].max())
        run.details.setdefault("validation_by_rate", {})[f"{rate:g}"] = score
        if best is None or score > best[0]:
            best, run.scores["chosen_rate"] = (score, task.model, history), rate
    if best is None:
        raise ValueError("learning_rates is an empty list")
    run.record_history(best[2])
    return best[1], best[2]
