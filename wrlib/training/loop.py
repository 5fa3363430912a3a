"""The training loop, which every network in wrlib goes through.

It trains a *task*: a module that holds the model and any heads, and has two methods. `task.batch(step, rng)` makes
a batch, and must depend on its arguments alone, so that a run resumes exactly. `task(batch)` returns named
scalars, with the one to minimise as "loss".
"""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn, optim
from tqdm import tqdm

from wrlib.io.compute import Compute
from wrlib.io.files import user_path
from wrlib.training.distributed import gather, rank, replicate
from wrlib.training.state import STATE_FILE, TrainingState

LAST_PLATEAU = 2  # training with `patience` ends when the validation score has reached this many plateaus


def count_plateaus(scores: Iterable[float], patience: int) -> int:
    """Count how often `patience` validations in a row have failed to beat the best score before them."""
    best, waited, plateaus = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited == patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus


def has_converged(scores: Iterable[float], patience: int) -> bool:
    return patience > 0 and count_plateaus(scores, patience) >= LAST_PLATEAU


def warm_up_cosine(steps: int) -> Callable[[int], float]:
    """Return a schedule of the learning rate that rises over the first tenth of the steps, and falls as a cosine."""
    return lambda step: min(1.0, 10 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2


def make_optimiser(
    task: nn.Module, name: str, weight_decay: float, momentum: float, decays: Mapping[str, float]
) -> optim.Optimizer:
    """Build AdamW or SGD, with a group of parameters for each weight decay. `train` describes `decays`."""
    by_decay: dict[float, list[nn.Parameter]] = {}
    for path, parameter in task.named_parameters():
        if parameter.requires_grad:
            by_decay.setdefault(decays.get(path.rpartition(".")[2], weight_decay), []).append(parameter)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    if name == "adamw":
        return optim.AdamW(groups, fused=True)
    if name == "sgd":
        return optim.SGD(groups, momentum=momentum)
    raise ValueError(f"optimiser is {name!r}: choose adamw or sgd")


def train(
    task: Any,
    compute: Compute,
    *,
    steps: int,
    learning_rate: float,
    seed: int = 0,
    folder: Path | None = None,
    optimiser: str = "adamw",
    weight_decay: float = 0.01,
    decays: Mapping[str, float] | None = None,
    momentum: float = 0.9,
    schedule: Callable[[int], float] | None = None,
    validate: Callable[[], float] | None = None,
    validate_every: int = 0,
    patience: int = 0,
) -> pd.DataFrame:
    """Train `task` in place. Return a table with a row for each step: `step`, `seconds`, the terms, and `validation`.

    `schedule(step)` scales the learning rate, by default as `warm_up_cosine`. `decays` overrides the weight decay
    of parameters by the last part of their name, as in `{"alpha": 0}`.

    `validate()` returns a score, where higher is better. It is called every `validate_every` steps and at the end,
    and the task is left with the weights that scored best.

    With `patience`, training runs until validation stops improving, and `steps` is only a limit. In place of any
    `schedule`, the rate warms up until the first validation, and falls to a tenth at the first plateau (see
    `count_plateaus`). The second plateau ends the training.

    With `folder`, a checkpoint is saved there every minute ($WRLIB_CHECKPOINT_SECONDS), and training resumes from it.
    """
    if patience and not (validate and validate_every):
        raise ValueError("patience needs `validate` and `validate_every`")
    task.to(compute.device)
    state = TrainingState(task, make_optimiser(task, optimiser, weight_decay, momentum, decays or {}))
    checkpoint = user_path(folder) / STATE_FILE if folder else None
    if checkpoint and checkpoint.exists():
        state.restore(checkpoint)
    replicated = replicate(task, compute.device)
    scores = [row["validation"] for row in state.history if "validation" in row]

    def by_plateaus(step: int) -> float:
        return min(1.0, (step + 1) / validate_every) * 0.1 ** count_plateaus(scores, patience)

    schedule = by_plateaus if patience else schedule or warm_up_cosine(steps)
    interval = float(os.environ.get("WRLIB_CHECKPOINT_SECONDS", 60))
    saved = time.monotonic()
    done = len(state.history)
    task.train()
    for step in tqdm(range(done, steps), initial=done, total=steps, desc="training", delay=10, mininterval=2):
        if has_converged(scores, patience):
            break
        started = time.perf_counter()
        rng = np.random.default_rng([seed, step, rank()])
        torch.manual_seed(int(rng.integers(2**62)))
        for group in state.optimiser.param_groups:
            group["lr"] = learning_rate * schedule(step)
        row = take_step(replicated, task.batch(step, rng), state.optimiser, compute, step)
        row |= {"seconds": time.perf_counter() - started}
        last = step + 1 == steps
        if validate and (last or (validate_every and (step + 1) % validate_every == 0)):
            task.eval()
            score = float(validate())
            if patience:  # all processes must stop at the same step
                score = gather(torch.tensor([score], device=compute.device))[0].item()
            row["validation"] = score
            scores.append(score)
            last = last or has_converged(scores, patience)
            state.keep_if_best(row["validation"])
            task.train()
        state.history.append(row)
        # Save after the last step only if there is an earlier checkpoint, so that short runs write none.
        is_due = time.monotonic() - saved >= interval
        if checkpoint and rank() == 0 and (is_due or (last and checkpoint.exists())):
            state.save(checkpoint)
            saved = time.monotonic()
    if state.best:
        task.load_state_dict(state.best)
    task.eval()
    return pd.DataFrame(state.history or {"step": [], "seconds": [], "loss": []})


def take_step(
    task: nn.Module, batch: Any, optimiser: optim.Optimizer, compute: Compute, step: int
) -> dict[str, float]:
    """Update the task on one batch, and return the step's row. Raise before the update if a term is not finite."""
    with compute.autocast():
        terms = task(batch)
    optimiser.zero_grad()
    terms["loss"].backward()
    numbers = torch.stack([term.detach().float() for term in terms.values()]).tolist()  # waits for a GPU once
    values = dict(zip(terms, numbers, strict=True))
    broken = [f"{name} = {value}" for name, value in values.items() if not math.isfinite(value)]
    if broken:
        raise FloatingPointError(
            f"the loss is not finite at step {step + 1} ({', '.join(broken)}): "
            "lower learning_rate, or set precision to fp32"
        )
    optimiser.step()
    return {"step": step + 1, **values}
