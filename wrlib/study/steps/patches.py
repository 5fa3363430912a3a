"""The steps that every notebook with a patch model takes in the same way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from wrlib.io.plugins import resolve
from wrlib.metrics.retrieval import RetrievalScores
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.patch_model import PatchModel
from wrlib.models.pretrained import pretrained_state
from wrlib.pages.scans import Page
from wrlib.retrieval.patch_embedding import PatchRetriever
from wrlib.sampling.patches import PatchBank
from wrlib.study.runs import Run
from wrlib.study.steps.scoring import record_retrieval

INITIAL_PATCHES = 2048


def patch_banks(run: Run, collections: Mapping[str, Sequence[Page]]) -> dict[str, PatchBank]:
    return {prefix: PatchBank(pages, run.compute.device) for prefix, pages in collections.items()}


def new_model(
    run: Run, aggregator: Any, training: PatchBank, weights: str = "scratch", **settings: Any
) -> PatchModel:
    """Seeded by the run, with its normalisation and any centres fitted on training patches."""
    seed = run.parameters["seed"]
    torch.manual_seed(seed)
    model = PatchModel(resolve(aggregator, AGGREGATORS), **settings)
    if weights != "scratch":
        model.encoder.load_resnet18(pretrained_state("resnet18", weights))
    model.to(run.compute.device).initialise(training.sample(INITIAL_PATCHES, seed), seed)
    return model


def score_banks(
    run: Run, retriever: PatchRetriever, banks: Mapping[str, PatchBank], stage: str = ""
) -> dict[str, tuple[np.ndarray, RetrievalScores]]:
    """Record each bank's scores under `stage` and its prefix: in full only for the final model on test pages."""
    scored = {}
    for prefix, bank in banks.items():
        embeddings = retriever.embed(bank)
        full = not stage and not prefix.startswith(("val_", "train_"))
        scored[prefix] = embeddings, record_retrieval(run, stage + prefix, embeddings, bank.pages, full)
    return scored
