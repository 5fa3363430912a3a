"""The steps that the notebooks with a patch model share: build it, train it, and score it on held-out pages.

Each set of pages is identified by the prefix of its scores' names: "" for the test pages, "val_" for the
validation pages, and for example "fragments_" for a second test set.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from wrlib.datasets.writer_sets import WriterData
from wrlib.io.model_files import load_model, save_model
from wrlib.io.plugins import resolve
from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.patch_model import PatchModel
from wrlib.pages.collections import writers_of
from wrlib.pages.scans import Page
from wrlib.retrieval.patch_retriever import PatchRetriever
from wrlib.sampling.patches import PatchBank
from wrlib.study.runs import Run
from wrlib.study.steps.scoring import record_retrieval
from wrlib.training.distributed import rank
from wrlib.training.loop import train

INITIAL_PATCHES = 2048  # A new model fits its batch normalisation and any VLAD centres on this many patches.
# Patches per page in validation; with more, validating would take longer than training.
VALIDATION_PATCHES = 128

Scored = dict[str, tuple[np.ndarray, RetrievalScores]]  # The embeddings and scores of each set of pages.


class HeldOut(NamedTuple):
    """The patches of the validation pages and of the test pages, keyed by the prefix of each set."""

    validation: dict[str, PatchBank]
    tests: dict[str, PatchBank]


def held_out_patches(run: Run, data: WriterData, with_tests: bool = True) -> HeldOut:
    return HeldOut(patch_banks(run, data.validation), patch_banks(run, data.tests if with_tests else {}))


def patch_banks(run: Run, collections: Mapping[str, Sequence[Page]]) -> dict[str, PatchBank]:
    return {prefix: PatchBank(pages, run.compute.device) for prefix, pages in collections.items()}


def new_model(
    run: Run,
    aggregator: Any,
    training: PatchBank,
    weights: str = "scratch",
    *,
    calibrate: bool = True,
    **settings: Any,
) -> PatchModel:
    """Build a model with the run's seed, and fit its batch normalisation and any centres on training patches."""
    seed = run.parameters["seed"]
    torch.manual_seed(seed)
    model = build_model(aggregator, **settings).start_from(weights)
    model.to(run.compute.device).initialise(training.sample(INITIAL_PATCHES, seed), seed, calibrate)
    return model


def build_model(aggregator: Any, encoder: Any = "", **settings: Any) -> PatchModel:
    """Build a `PatchModel` from the names that a notebook's parameters hold, which may be those of plug-ins."""
    is_own = isinstance(encoder, str) and ":" in encoder
    return PatchModel(
        resolve(aggregator, AGGREGATORS), encoder=resolve(encoder, {}) if is_own else encoder, **settings
    )


def with_aggregator(run: Run, model: PatchModel, aggregator: str, training: PatchBank) -> PatchModel:
    """Return a model that pools the features of a trained model's encoder by another built-in aggregator."""
    seed = run.parameters["seed"]
    other = PatchModel(AGGREGATORS[aggregator], model.settings["features"], width=1).to(run.compute.device)
    other.encoder = model.encoder
    other.initialise(training.sample(INITIAL_PATCHES, seed), seed, calibrate=False)
    return other


def train_and_record(run: Run, task: Any, stage: str = "", **optimiser: Any) -> pd.DataFrame:
    """Train with the run's `steps`, `learning_rate` and `seed`, and record the learning curves.

    A run that trains twice passes `stage` for one of the two, so that each resumes from its own checkpoints.
    """
    budget = {name: run.parameters[name] for name in ("steps", "learning_rate", "seed")}
    history = train(task, run.compute, folder=run.checkpoints / stage, **budget, **optimiser)
    run.record_history(history)
    return history


def train_once(run: Run, task: Any, scoring: Sequence[str], **optimiser: Any) -> pd.DataFrame:
    """Train as `train_and_record` does, unless another run of the study has already trained this very model.

    `scoring` names the parameters that do not affect training. Runs that differ only in those share their weights.
    """
    shared = run.shared_file(*scoring)
    if shared and shared.exists():
        weights, description = load_model(shared)
        task.model.load_state_dict(weights)
        history = pd.DataFrame(description["history"])
        run.record_history(history)
        return history
    history = train_and_record(run, task, **optimiser)
    if shared and rank() == 0:
        save_model(shared, task.model.state_dict(), {"kind": "weights", "history": history.to_dict("list")})
    return history


def stopping_rule(run: Run, model: PatchModel, training: PatchBank, held_out: HeldOut) -> dict[str, Any]:
    """Return the arguments with which `train` stops early, or none if the run has no `patience`."""
    given = run.parameters
    if not given["patience"]:
        return {}
    return {
        "validate": lambda: quick_validation(run, model, training, held_out),
        "validate_every": given["validate_every"],
        "patience": given["patience"],
    }


def quick_validation(run: Run, model: PatchModel, training: PatchBank, held_out: HeldOut) -> float:
    """Estimate validation mAP from a few patches per page, as the mean over the sets of validation pages."""
    retriever = PatchRetriever(model, run.compute, min(run.parameters["test_patches"], VALIDATION_PATCHES))
    retriever.fit_whitening(training, run.parameters["whitening"])
    return fmean(validation_map(retriever, bank) for bank in held_out.validation.values())


def validation_map(retriever: PatchRetriever, bank: PatchBank) -> float:
    return retrieval_scores(retriever.embed(bank), writers_of(bank.pages)).map


def score_held_out(run: Run, retriever: PatchRetriever, held_out: HeldOut, stage: str = "") -> Scored:
    """Record the scores on validation and test pages.

    `stage` is a further prefix for a model that is not the run's final one. Such a model gets only Top-1 and mAP.
    """
    scored = score_banks(run, retriever, held_out.validation, stage)
    return scored | score_banks(run, retriever, held_out.tests, stage, full=not stage)


def score_banks(
    run: Run, retriever: PatchRetriever, banks: Mapping[str, PatchBank], stage: str = "", full: bool = False
) -> Scored:
    """Embed each set of pages, and record its scores by `record_retrieval`."""
    scored = {}
    for prefix, bank in banks.items():
        embeddings = retriever.embed(bank)
        scored[prefix] = embeddings, record_retrieval(run, stage + prefix, embeddings, bank.pages, full)
    return scored
