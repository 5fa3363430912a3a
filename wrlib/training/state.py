"""Checkpoints, from which a training run that was interrupted resumes exactly."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn, optim

from wrlib.io.model_files import load_description, load_model, prefixed, save_model, under

STATE_FILE = "training.safetensors"


def saved_seconds(folder: Path) -> float:
    """Return the seconds of training that all checkpoints under `folder` record."""
    seconds = 0.0
    for path in folder.rglob(STATE_FILE):
        with suppress(ValueError):  # A damaged checkpoint does not count, as its run starts again.
            seconds += sum(row["seconds"] for row in load_description(path)["history"])
    return seconds


@dataclass
class TrainingState:
    """The task, its optimiser, a row for each step so far, and the weights that did best in validation."""

    task: nn.Module
    optimiser: optim.Optimizer
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def keep_if_best(self, score: float) -> None:
        if all(score > row["validation"] for row in self.history if "validation" in row):
            self.best = {name: tensor.clone() for name, tensor in self.task.state_dict().items()}

    def save(self, path: Path) -> None:
        if not all(parameter.isfinite().all() for parameter in self.task.parameters()):
            return  # Keep the last good checkpoint. The next step's loss will stop the run.
        tensors = prefixed("task", self.task.state_dict()) | prefixed("best", self.best)
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= prefixed(f"optimiser.{index}", {k: v for k, v in moments.items() if v is not None})
        save_model(path, tensors, {"kind": "training", "history": self.history})

    def restore(self, path: Path) -> None:
        """Load a checkpoint. If the file is damaged, warn and leave the state at the start of training."""
        try:
            tensors, description = load_model(path)
        except ValueError as error:
            warnings.warn(f"{error}: training starts again", stacklevel=2)
            return
        self.task.load_state_dict(under("task", tensors))
        self.best, self.history = under("best", tensors), description["history"]
        moments: dict[int, dict[str, Any]] = {}
        for key, tensor in under("optimiser", tensors).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        # Files hold contiguous tensors, but fused optimisers need moments laid out as their parameter is.
        for parameter, state in self.optimiser.state.items():
            for name, tensor in state.items():
                if tensor.ndim:
                    state[name] = parameter.detach().clone().copy_(tensor)
