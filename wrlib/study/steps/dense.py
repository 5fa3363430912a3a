"""Where a run of the dense retriever gets its pages, its first weights and its finder."""

from dataclasses import replace
from pathlib import Path

import torch

from wrlib.datasets.writer_sets import WriterData, load_writer_set, page_set
from wrlib.dense.finder import Finder, load_finder
from wrlib.dense.network import DenseNetwork
from wrlib.dense.retriever import SHIPPED, DenseRetriever, WholePageRetriever, load_dense
from wrlib.io.compute import Compute
from wrlib.io.model_files import is_own_model
from wrlib.models.pretrained import pretrained_state
from wrlib.pages.collections import split_by_writer
from wrlib.study.steps.checks import local_weights, trial

LEAST_WIDTH = 8


def training_and_held_out(data: str, labels: bool, validation_share: float) -> WriterData:
    """Without `labels`, each page stands for a writer, and there is no test."""
    if not 0 < validation_share < 1:
        raise ValueError("validation_share must lie between 0 and 1: held-out pages calibrate the search")
    if labels:
        return load_writer_set(data, validation_share, keep_unreadable=True)
    pages = [replace(page, writer=page.name) for page in page_set(data, keep_unreadable=True)]
    train, held_out = split_by_writer(pages, validation_share)
    if min(len(train), len(held_out)) < 2:
        raise ValueError(f"{data}: {len(pages)} pages are too few to train on some and hold out others")
    description = (
        f"{Path(data).name} without labels: {len(train)} training and {len(held_out)} held-out pages"
    )
    return WriterData(description, train, {"val_": held_out}, {})


def starting_retriever(weights: str, compute: Compute | None = None) -> DenseRetriever | None:
    """The dense model that `weights` names, if it names one."""
    if weights == "shipped":
        return load_dense(SHIPPED, compute)
    return load_dense(Path(weights), compute) if is_own_model(Path(weights)) else None


def new_dense_network(weights: str, seed: int, width: int, channels: int, fine_blocks: int) -> DenseNetwork:
    """A dense model that is fine-tuned keeps its own shape."""
    torch.manual_seed(seed)
    if start := starting_retriever(weights):
        return start.network
    network = DenseNetwork(width, channels, fine_blocks)
    if weights != "scratch":
        network.load_resnet18(pretrained_state("resnet18", weights))
    return network


def chosen_finder(finder: str, weights: str, compute: Compute | None = None) -> Finder | None:
    """The finder that `finder` names, else that of the model that is fine-tuned, if it has one."""
    if finder:
        return load_finder(SHIPPED if finder == "shipped" else Path(finder), compute)
    start = starting_retriever(weights, compute)
    return start.finder if isinstance(start, WholePageRetriever) else None


def finder_fingerprint(finder: str) -> str:
    """The same for a finder's run and for any model that holds that finder."""
    return load_finder(SHIPPED if finder == "shipped" else Path(finder)).fingerprint


def new_retriever(
    network: DenseNetwork, compute: Compute, second_order: bool, passes: int, finder: Finder | None
) -> DenseRetriever:
    if finder:
        return WholePageRetriever(network, compute, second_order, passes=passes, finder=finder)
    return DenseRetriever(network, compute, second_order, passes=passes)


def check_dense_network(weights: str, width: int, channels: int, fine_blocks: int) -> None:
    """For the notebook's `checks` cell: nothing is downloaded."""
    with trial(weights=weights, width=width, channels=channels, fine_blocks=fine_blocks):
        if starting_retriever(weights):
            return
        if width < LEAST_WIDTH and torch.backends.cpu.get_cpu_capability() == "AVX2":
            raise ValueError(f"on this processor PyTorch cannot train a width under {LEAST_WIDTH}")
        new_dense_network(local_weights(weights, "resnet18"), 0, width, channels, fine_blocks)
        if weights == "imagenet" and (width > 64 or channels > 128 or fine_blocks > 2):
            raise ValueError("ResNet-18 has a width of 64, 128 channels and 2 fine blocks, and no more")
