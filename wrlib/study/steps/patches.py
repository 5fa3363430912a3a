"""The steps that every notebook with a patch model takes in the same way."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from wrlib.datasets.writer_sets import WriterData
from wrlib.io.plugins import resolve
from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.patch_model import PatchModel
from wrlib.pages.collections import writers_of
from wrlib.pages.scans import Page
from wrlib.retrieval.patch_retriever import PatchRetriever
from wrlib.sampling.patches import PatchBank
from wrlib.study.analysis.convergence import VALIDATION_PATCHES
from wrlib.study.runs import Run
from wrlib.study.steps.scoring import record_retrieval
from wrlib.training.loop import train

INITIAL_PATCHES = 2048


Scored = dict[str, tuple[np.ndarray, RetrievalScores]]  # embeddings and scores, by the prefix of their pages


class HeldOut(NamedTuple):
    """The patches of the pages that are scored, by the prefix under which their scores are stored."""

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
    """A `PatchModel`, seeded by the run, with its normalisation and any centres fitted on training patches."""
    seed = run.parameters["seed"]
    torch.manual_seed(seed)
    model = build_model(aggregator, **settings).start_from(weights)
    model.to(run.compute.device).initialise(training.sample(INITIAL_PATCHES, seed), seed, calibrate)
    return model


def build_model(aggregator: Any, encoder: Any = "", **settings: Any) -> PatchModel:
    """A `PatchModel` from the names that a notebook's parameters hold."""
    is_own = isinstance(encoder, str) and ":" in encoder
    return PatchModel(
        resolve(aggregator, AGGREGATORS), encoder=resolve(encoder, {}) if is_own else encoder, **settings
    )


def train_and_record(run: Run, task: Any, stage: str = "", **optimiser: Any) -> pd.DataFrame:
    """Train with the run's `steps`, `learning_rate` and `seed`, and keep the curves. Each `stage` resumes apart."""
    budget = {name: run.parameters[name] for name in ("steps", "learning_rate", "seed")}
    history = train(task, run.compute, folder=run.checkpoints / stage, **budget, **optimiser)
    run.record_history(history)
    return history


def stopping_rule(run: Run, model: PatchModel, training: PatchBank, held_out: HeldOut) -> dict[str, Any]:
    """Arguments of `train` for the run's `patience`. Validation is the mean mAP over the sets of validation pages."""
    given = run.parameters

    def validate() -> float:
        retriever = PatchRetriever(model, run.compute, min(given["test_patches"], VALIDATION_PATCHES))
        retriever.fit_whitening(training, given["whitening"])
        return fmean(validation_map(retriever, bank) for bank in held_out.validation.values())

    rule = {"validate": validate, "validate_every": given["validate_every"], "patience": given["patience"]}
    return rule if given["patience"] else {}


def validation_map(retriever: PatchRetriever, bank: PatchBank) -> float:
    return retrieval_scores(retriever.embed(bank), writers_of(bank.pages)).map


def score_held_out(run: Run, retriever: PatchRetriever, held_out: HeldOut, stage: str = "") -> Scored:
    """Record the scores under `stage`. Only the final model, which has none, is scored in full on test pages."""
    scored = score_banks(run, retriever, held_out.validation, stage, full=False)
    return scored | score_banks(run, retriever, held_out.tests, stage, full=not stage)


def score_banks(
    run: Run,
    retriever: PatchRetriever,
    banks: Mapping[str, PatchBank],
    stage: str = "",
    full: bool | None = None,
) -> Scored:
    """Record each bank's scores under `stage` and its prefix. `full` is that of `record_retrieval`."""
    scored = {}
    for prefix, bank in banks.items():
        embeddings = retriever.embed(bank)
        # Callers that leave `full` out rely on the prefix to tell test pages from others.
        in_full = not stage and not prefix.startswith(("val_", "train_")) if full is None else full
        scored[prefix] = embeddings, record_retrieval(run, stage + prefix, embeddings, bank.pages, in_full)
    return scored
