import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from wrlib.io.compute import choose_compute
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.patch_model import PatchModel
from wrlib.sampling.patches import PatchBank, dilate
from wrlib.sampling.views import Views
from wrlib.training.distributed import rank, world_size
from wrlib.training.loop import train
from wrlib.training.patch_tasks import PatchTask, is_collapsed

CPU = choose_compute("cpu", "fp32")


def new_task(bank, loss="infonce", aggregator="mean", **settings):
    torch.manual_seed(0)
    model = PatchModel(AGGREGATORS[aggregator], width=4, clusters=8)
    model.initialise(bank.sample(128))
    return PatchTask(model, bank, loss, 8, 8, **settings)


@pytest.mark.parametrize("loss", ["cross_entropy", "vicreg", "infonce", "mixed_infonce", "triplet"])
def test_every_loss_falls(bank, loss):
    history = train(new_task(bank, loss), CPU, steps=60, learning_rate=0.003)
    assert history["loss"].tail(20).mean() < history["loss"].head(5).mean()
    assert not is_collapsed(history) and is_collapsed(history.assign(spread=0))


def test_a_loss_that_is_not_finite_stops_and_the_checkpoint_resumes_exactly(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("WRLIB_CHECKPOINT_SECONDS", "0")
    budget = {"steps": 6, "learning_rate": 0.003}
    plain, broken, resumed = (new_task(bank, aggregator="netvlad", erosion=0.5) for _ in range(3))
    train(plain, CPU, **budget)
    factors, loss = iter([1, 1, 1, torch.inf]), broken.loss
    broken.loss = lambda *batch: loss(*batch)["loss"] * next(factors)
    with pytest.raises(FloatingPointError, match=r"step 4 \(loss = inf\)"):
        train(broken, CPU, folder=tmp_path, **budget)
    steps, batch = [], resumed.batch
    resumed.batch = lambda step, rng: steps.append(step) or batch(step, rng)
    train(resumed, CPU, folder=tmp_path, **budget)
    assert steps == [3, 4, 5]
    torch.testing.assert_close(resumed.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_the_weights_that_validate_best_are_kept(bank):
    task, seen, scores = new_task(bank), [], iter([0.2, 0.9, 0.5])

    def validate():
        seen.append(task.head[0].weight.detach().clone())
        return next(scores)

    train(task, CPU, steps=3, learning_rate=0.01, validate=validate, validate_every=1)
    assert torch.equal(task.head[0].weight, seen[1]) and not torch.equal(seen[1], seen[2])


def test_vicregs_views_are_disjoint_patches_of_one_page(bank):
    task = new_task(bank, "vicreg")
    rng = np.random.default_rng(0)
    pages, keypoints, _ = task._draw_keypoints(task.sample(8, rng)[0], rng)
    for own_pages, own_keypoints in zip(pages.reshape(8, 16), keypoints.reshape(8, 16), strict=True):
        assert len(set(own_pages)) == 1 and len(set(own_keypoints)) == 16


def test_two_views_share_out_a_page_that_has_too_few_keypoints(bank):
    task, rng = new_task(bank, "vicreg"), np.random.default_rng(0)
    task.patches, count = 10_000, bank.counts[3]
    _, keypoints, present = task._draw_keypoints(np.full((1, 2, 2), 3), rng)
    assert sorted(keypoints[present]) == list(range(count))
    assert present.sum(1).tolist() == [count - count // 2, count // 2]


def test_augmentation_changes_whole_views(bank):
    plain, thickened = (new_task(bank, dilation=p).batch(0, np.random.default_rng(0)) for p in (0, 0.5))
    before, after = (batch.patches.view(16, -1) for batch in (plain, thickened))
    changed = (before != after).any(1)
    assert 0 < changed.sum() < 16 and torch.equal(after[changed], dilate(plain.patches).view(16, -1)[changed])


def test_triplets_are_new_and_reach_every_writer():
    writers, rng = np.array(list("aabccdd")), np.random.default_rng(0)
    first, second = (Views(writers).triplets(100, rng) for _ in range(2))
    anchor, positive, negative = writers[first].T
    assert (anchor == positive).all() and (anchor != negative).all() and (first[:, 0] != first[:, 1]).all()
    assert set(anchor) == set("acd") and set(negative) == set("abcd")
    assert not np.array_equal(first, second)


def test_mixed_writers_take_half_of_each_view_from_another_writer():
    writers = np.arange(12) // 2
    pages, labels = Views(writers).mixed(6, np.random.default_rng(0))
    halves = writers[pages]
    assert (halves[:, 0] == halves[:, 1]).all()
    assert np.array_equal(halves[:, 0, 0] != halves[:, 0, 1], labels >= 6) and (labels >= 6).sum() == 3


class Share(nn.Module):
    """One fixed batch, of which each process takes its share. Batch normalisation is frozen."""

    def __init__(self, task):
        super().__init__()
        self.task = task

    def train(self, mode=True):
        return super().train(False)

    def batch(self, step, rng):
        torch.manual_seed(1)
        whole = self.task.batch(0, np.random.default_rng(0))
        return type(whole)(*(part.chunk(world_size())[rank()] for part in whole))

    def forward(self, batch):
        return self.task(batch)


def gradients(bank):
    found = {}
    for loss in ("cross_entropy", "vicreg", "infonce", "triplet"):
        task = Share(new_task(bank, loss, "transformer"))
        train(task, CPU, steps=1, learning_rate=0)
        found[loss] = {name: parameter.grad for name, parameter in task.named_parameters()}
    return found


def test_two_processes_give_the_gradients_of_one(bank, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, __file__, tmp_path], check=True, timeout=300)
    alone = gradients(bank)
    for name in ("0.pt", "1.pt"):
        torch.testing.assert_close(torch.load(tmp_path / name), alone, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    from wrlib.datasets.writer_sets import load_writer_set

    torch.save(gradients(PatchBank(load_writer_set("synthetic-tiny").train)), f"{sys.argv[1]}/{rank()}.pt")
