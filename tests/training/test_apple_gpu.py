"""Every task trains on a stand-in for Apple's GPU, which refuses float64 and tensors that were left on the CPU."""

from itertools import cycle

import numpy as np
import pytest
import torch

from tests.apple_gpu import apple_gpu
from wrlib.io.compute import choose_compute
from wrlib.losses import LOSSES
from wrlib.metrics import retrieval_scores
from wrlib.models.aggregators import AGGREGATORS, Mean
from wrlib.models.classifiers import Classifier
from wrlib.models.patch_model import PatchModel
from wrlib.models.segmenters import Segmenter
from wrlib.sampling.patches import PatchBank
from wrlib.sampling.pictures import Pictures
from wrlib.training.image_tasks import ClassTask, PixelTask, TripletTask
from wrlib.training.loop import train
from wrlib.training.patch_tasks import ClusterTask, ImitationTask, PatchTask


@pytest.fixture
def mps():
    with apple_gpu():
        compute = choose_compute()
        assert compute.device.type == "mps"
        yield compute


def train_a_step(task, compute):
    history = train(
        task, compute, steps=1, learning_rate=0.001, validate=lambda: 1, validate_every=1, patience=1
    )
    assert np.isfinite(history["loss"]).all()


def new_model(aggregator, bank):
    model = PatchModel(aggregator, features=8, width=2, clusters=4, layers=1).to(bank.device)
    model.initialise(bank.sample(32))
    return model


@pytest.mark.parametrize(("aggregator", "loss"), list(zip(AGGREGATORS, cycle(LOSSES))))
def test_each_aggregator_and_loss(bank, mps, aggregator, loss):
    bank = PatchBank(bank.pages, mps.device)
    task = PatchTask(new_model(AGGREGATORS[aggregator], bank), bank, loss, 4, 4, erosion=0.5, dilation=0.5)
    train_a_step(task, mps)


def test_the_other_patch_tasks(bank, mps):
    bank = PatchBank(bank.pages, mps.device, memory=0)
    model, reference = new_model(Mean, bank), new_model(Mean, bank)
    train_a_step(ImitationTask(model, bank, "infonce", 4, 4, reference=reference, kl_weight=1), mps)
    train_a_step(ClusterTask(model, bank, np.array([[0, n, n // 2] for n in range(4)]), 2), mps)


def test_the_image_tasks(mps):
    images = np.random.default_rng(0).integers(8, size=(4, 32, 32), dtype=np.uint8)
    pictures = Pictures(images, 32)
    model = Classifier("cnn3", 2).start_from("scratch", *pictures.statistics())
    train_a_step(ClassTask(model, pictures, np.arange(4) % 2, 2, balance=True, seed=0), mps)
    train_a_step(TripletTask(model, pictures, list("aabb"), 2), mps)
    train_a_step(PixelTask(Segmenter("cnn5", side=32), [images.transpose(1, 2, 0)], 2), mps)


def test_embeddings_on_the_gpu_can_be_scored(mps):
    assert retrieval_scores(torch.eye(2, device=mps.device)[[0, 0, 1, 1]], "aabb").map == 1
