"""Where a run of the dense retriever gets its pages and its first weights."""

from dataclasses import replace
from pathlib import Path

import torch

from wrlib.data.collections import split_by_writer
from wrlib.data.writer_sets import WriterData, load_writer_set, page_set
from wrlib.models.dense import DenseNetwork
from wrlib.models.pretrained import pretrained_state
from wrlib.retrieval.dense import load_dense
from wrlib.training.checkpoints import is_own_model


def training_and_held_out(data: str, labels: bool, validation_share: float) -> WriterData:
    """Without `labels`, each page stands for a writer, and there is no test."""
    if not 0 < validation_share < 1:
        raise ValueError("validation_share must lie between 0 and 1: held-out pages calibrate the search")
    if labels:
        return load_writer_set(data, validation_share)
    pages = [replace(page, writer=page.name) for page in page_set(data)]
    train, held_out = split_by_writer(pages, validation_share)
    if min(len(train), len(held_out)) < 2:
        raise ValueError(f"{data}: {len(pages)} pages are too few to train on some and hold out others")
    description = (
        f"{Path(data).name} without labels: {len(train)} training and {len(held_out)} held-out pages"
    )
    return WriterData(description, train, {"val_": held_out}, {})


def new_dense_network(weights: str, seed: int, width: int, channels: int, fine_blocks: int) -> DenseNetwork:
    """A dense model that is fine-tuned keeps its own shape."""
    torch.manual_seed(seed)
    if weights == "shipped" or is_own_model(Path(weights)):
        return load_dense(None if weights == "shipped" else Path(weights)).network
    network = DenseNetwork(width, channels, fine_blocks)
    if weights != "scratch":
        network.load_resnet18(pretrained_state("resnet18", weights))
    return network
