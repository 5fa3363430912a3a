"""Where a run of the dense retriever gets its pages and its first weights."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from wrlib.datasets.writer_sets import WriterData, load_writer_set, page_set
from wrlib.io.compute import Compute
from wrlib.io.model_files import is_own_model
from wrlib.models.dense import DenseNetwork
from wrlib.models.pretrained import pretrained_state
from wrlib.pages.collections import split_by_writer
from wrlib.pages.ink import BLANK
from wrlib.pages.scans import Page
from wrlib.retrieval.dense import DenseRetriever, load_dense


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


def without_blank_pages(
    data: WriterData, ink_of: Callable[[Page], np.ndarray]
) -> tuple[WriterData, dict[Page, np.ndarray]]:
    """And the ink of the others. A folder of scans has its flyleaves, which are named and left out."""
    inks = {}

    def written(pages: list[Page]) -> list[Page]:
        for page in pages:
            try:
                inks[page] = ink_of(page)
            except ValueError as error:
                if not str(error).endswith(BLANK):
                    raise
                warnings.warn(f"left out {error}", stacklevel=3)
        return [page for page in pages if page in inks]

    validation, tests = (
        {k: written(pages) for k, pages in part.items()} for part in (data.validation, data.tests)
    )
    return WriterData(data.description, written(data.train), validation, tests), inks


def starting_retriever(weights: str, compute: Compute | None = None) -> DenseRetriever | None:
    """The dense model that `weights` names, if it names one."""
    if weights == "shipped":
        return load_dense(None, compute)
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
