"""What `wrlib run` checks before any run starts."""

import pytest

from wrlib.study.runner import run_study

METHODS = """
import torch

def loss(embeddings, labels):
    return embeddings.square().mean()

def per_row(embeddings, labels):
    return embeddings.sum(1)

class Pool(torch.nn.Module):
    def __init__(self, power):
        super().__init__()

    def forward(self, features, mask):
        return features.sum(1)
"""


@pytest.fixture
def dry_run(own_folder):
    def run(notebook, values, **flags):
        (own_folder / "my_methods.py").write_text(METHODS)
        (own_folder / "study.yml").write_text(f"grids: {{a: {{notebook: {notebook}, {values}}}}}")
        return run_study("study.yml", dry_run=True, **flags)

    return run


@pytest.mark.parametrize(
    ("notebook", "values", "cause"),
    [
        ("aggregator_loss", "weights: imagenet", "needs width 64, but width is 8"),
        ("aggregator_loss", "weights: imagnet, width: 64", "weights = 'imagnet' is not"),
        (
            "aggregator_loss",
            "aggregator: 'my_methods:loss'",
            "aggregator = my_methods:loss is not an nn.Module",
        ),
        ("aggregator_loss", "aggregator: 'my_methods:Pool'", "aggregator = my_methods:Pool.*power"),
        ("aggregator_loss", "loss: 'my_methods:Pool'", "loss = my_methods:Pool"),
        ("aggregator_loss", "loss: 'my_methods:per_row'", "returns a scalar"),
        ("aggregator_loss", "encoder: 'torch.nn:Identity'", r"features \(N, D\)"),
        ("aggregator_loss", "aggregator: transformer, features: 30", "multiple of 4"),
        ("aggregator_loss", "aggregator: netvlad, clusters: 3000", "clusters = 3000"),
        ("aggregator_loss", "unlabelled: synthetic-tiny", "need the loss vicreg"),
        ("aggregator_loss", "train_writers: 1", "train_writers = 1"),
        ("aggregator_loss", "batch_size: 1", "batch_size is 1"),
        ("netrvlad", "pseudo_labels: 1", "pseudo_labels is 1"),
        ("classification", "weights: imagenet", "cnn3 has no pre-trained"),
        ("classification", "network: resnet18, weights: gone/file.pth", "gone/file.pth"),
        ("crop_retrieval", "network: cnn3, side: 64", "cnn3 needs 32"),
        ("segmentation", "network: segnet, encoder: resnet18", "SegNet mirrors a VGG"),
        ("segmentation", "network: cnn5, side: 33", "multiple of 2"),
        ("segmentation", "test_split: private-test", "private-test"),
        ("retriever", "method.pooling: mean", "the pooling 'mean'"),
        ("retriever", "method: dense, method.side: 1", "takes no settings"),
        ("retriever", "method: gone.npz", "no such file"),
    ],
)
def test_a_dry_run_refuses_what_would_fail(dry_run, notebook, values, cause):
    with pytest.raises(ValueError, match=cause):
        dry_run(notebook, values)


def test_a_dry_run_passes_sound_runs_and_optional_ones_without_weights(dry_run, capsys):
    assert (
        dry_run(
            "aggregator_loss", "aggregator: 'my_methods:Pool', aggregator.power: 2, loss: 'my_methods:loss'"
        )
        == 0
    )
    assert dry_run("classification", "network: resnet18, weights: gone.pth, optional: true") == 0
    assert capsys.readouterr().out.count("not run") == 2


def test_the_device_reaches_the_notebooks_that_have_one(dry_run, capsys):
    assert (
        dry_run("untrained", "device: cuda", device="cpu")
        == dry_run("sift_vlad", "seed: 0", device="cpu")
        == 0
    )
    assert capsys.readouterr().out.splitlines() == ["not run  untrained device=cpu", "not run  sift_vlad"]
    with pytest.raises(ValueError, match="cuda:99"):
        dry_run("untrained", "seed: 0", device="cuda:99")


def test_asking_for_gpus_rules_out_the_cpu(dry_run, capsys, monkeypatch):
    for slurm in ("gpus_per_node=1", "gres=gpu:a100:1", "gpus_per_node=0"):
        dry_run("untrained", "seed: 0", slurm=[slurm])
    dry_run("untrained", "seed: 0", gpus_per_run=2, device="cpu")
    devices = [line.partition("device=")[2] for line in capsys.readouterr().out.splitlines()]
    assert devices == ["cuda", "cuda", "", "cpu"]
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(ValueError, match="--gpus-per-run is 2, but PyTorch finds no GPU"):
        dry_run("untrained", "seed: 0", gpus_per_run=2)
