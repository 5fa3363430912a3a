import numpy as np
import pytest
import torch

from wrlib.dense.network import DenseNetwork
from wrlib.dense.training.network_task import DenseTask, invented_hands
from wrlib.dense.training.windows import InkWindows
from wrlib.io.compute import choose_compute
from wrlib.training.loop import train

DENSITIES = {"a": 0.05, "b": 0.25, "c": 0.6}  # by which a window's writer can be told
WRITERS = list("aaaaaabbcc")


def task_with(**settings):
    torch.manual_seed(0)
    inks = [np.random.default_rng(n).random((90, 160)) < DENSITIES[w] for n, w in enumerate(WRITERS)]
    warps = invented_hands(False, False)
    return DenseTask(DenseNetwork(8, 8, 1), InkWindows(inks), WRITERS, 3, warps, 0, False, **settings)


@pytest.mark.parametrize(("by_page", "share"), [(False, 1 / 3), (True, 0.6)])
def test_windows_carry_their_writers_labels_drawn_by_writer_or_by_page(by_page, share):
    task = task_with(by_page=by_page, flipped=0.5)
    batches = [task.batch(step, np.random.default_rng(step)) for step in range(60)]
    ink, labels = (torch.cat(part).numpy() for part in zip(*batches, strict=True))
    assert ink.mean((1, 2, 3)) == pytest.approx(np.array([*DENSITIES.values()])[labels], abs=0.03)
    assert np.array_equal(labels[::2], labels[1::2])
    assert (labels == 0).mean() == pytest.approx(share, abs=0.08)


def test_training_lowers_the_loss():
    losses = train(task_with(), choose_compute("cpu", "fp32"), steps=20, learning_rate=0.01)["loss"]
    assert losses[15:].mean() < 0.5 * losses[0]
