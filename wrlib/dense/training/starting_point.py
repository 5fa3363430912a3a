"""Choose the weights and the finder with which a training run starts.

`weights` is "scratch", "imagenet" or another source of ResNet-18 weights. For fine-tuning it is "shipped", or
the file or run folder of a dense retriever.
"""

from pathlib import Path

import torch

from wrlib.dense import SHIPPED, DenseRetriever, load_dense
from wrlib.dense.finder import Finder, load_finder
from wrlib.dense.network import DenseNetwork
from wrlib.io.compute import Compute
from wrlib.io.files import user_path
from wrlib.io.model_files import is_own_model
from wrlib.models.pretrained import pretrained_state

# Weights that are only checked or copied are loaded here, so that a run touches no GPU that it did not ask for.
CPU = Compute(torch.device("cpu"), bf16=False)


def starting_retriever(weights: str, compute: Compute = CPU) -> DenseRetriever | None:
    """Load the dense retriever that `weights` names, or return None if it names none."""
    path = _path(weights)
    return load_dense(path, compute) if is_own_model(path) else None


def starting_network(weights: str, seed: int, width: int, channels: int, fine_blocks: int) -> DenseNetwork:
    """Return the network to train. One that is fine-tuned keeps its own shape, whatever shape is given."""
    torch.manual_seed(seed)
    if start := starting_retriever(weights):
        return start.network
    network = DenseNetwork(width, channels, fine_blocks)
    if weights != "scratch":
        network.load_resnet18(pretrained_state("resnet18", weights))
    return network


def chosen_finder(finder: str, weights: str, compute: Compute) -> Finder:
    """Load the finder that `finder` names, or else that of the model to fine-tune, or else the shipped one."""
    if finder:
        return load_finder(_path(finder), compute)
    start = starting_retriever(weights, compute)
    return (start and start.finder) or load_finder(SHIPPED, compute)


def finder_fingerprint(finder: str) -> str:
    """Identify a finder by its weights, which are the same in its own run and in any model that holds it."""
    return load_finder(_path(finder), CPU).fingerprint


def _path(name: str) -> Path:
    return SHIPPED if name == "shipped" else user_path(name)
