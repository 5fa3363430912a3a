"""Measure what drawing and augmenting batches add to the time of training on `hands`.

With --scores, compare the validation scores after training in bf16 and in fp32 instead.
"""

import argparse

import numpy as np
import torch
from timing import in_turns

from wrlib.datasets.writer_sets import load_writer_set
from wrlib.io.compute import choose_compute
from wrlib.metrics import retrieval_scores
from wrlib.models.aggregators import Transformer
from wrlib.models.patch_model import PatchModel
from wrlib.pages.collections import writers_of
from wrlib.retrieval.patch_retriever import PatchRetriever
from wrlib.sampling.patches import PatchBank
from wrlib.training.loop import make_optimiser, take_step, train
from wrlib.training.patch_tasks import PatchTask

PAIRS, PATCHES = 16, 32


def new_task(bank: PatchBank, width: int, seed: int = 0) -> PatchTask:
    torch.manual_seed(seed)
    model = PatchModel(Transformer, width=width).to(bank.device)
    model.initialise(bank.sample(1024))
    return PatchTask(model, bank, "infonce", PAIRS, PATCHES, erosion=0.1, dilation=0.1).to(bank.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, default=0, metavar="SEEDS", help="compare the scores instead")
    seeds, compute, data = parser.parse_args().scores, choose_compute(), load_writer_set("hands")
    bank, pages = PatchBank(data.train, compute.device), data.validation["val_"]
    for seed in range(seeds):
        for path in (choose_compute(precision="bf16"), choose_compute(precision="fp32")):
            train(task := new_task(bank, 16, seed), path, steps=100, learning_rate=0.003, seed=seed)
            scores = retrieval_scores(
                PatchRetriever(task.model, path, 128).fit_whitening(bank, 64)(pages), writers_of(pages)
            )
            print(f"{path}, seed {seed}: validation mAP {scores.map:.1%}")
    if seeds:
        return
    task, steps = new_task(bank, 64), -(-len(bank) // (2 * PAIRS))
    batches = [task.batch(step, np.random.default_rng(step)) for step in range(steps)]
    optimiser = make_optimiser(task, "adamw", 0.01, 0, {})
    times = in_turns(
        {
            "steps": lambda: [take_step(task.train(), batch, optimiser, compute, 0) for batch in batches],
            "epoch": lambda: train(task, compute, steps=steps, learning_rate=0.001),
        },
        rounds=5,
    )
    print(
        f"{compute}: an epoch of {steps} steps takes {times['epoch'] / times['steps']:.2f}× its steps alone"
    )


if __name__ == "__main__":
    main()
