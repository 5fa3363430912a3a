import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.profiler import profile

from wrlib.losses import cross_entropy, infonce, triplet, vicreg


def batch(seed, rows=12):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(4, (rows // 2,), generator=generator).repeat_interleave(2)
    return torch.randn(rows, 5, generator=generator), labels


@given(st.integers(0, 999))
def test_infonce_and_triplet_match_loops(seed):
    embeddings, labels = batch(seed)
    unit, rows = F.normalize(embeddings), range(len(labels))
    odds = (unit @ unit.T / 0.1).exp().fill_diagonal_(0)
    likelihoods = [odds[row, labels == labels[row]].sum() / odds[row].sum() for row in rows]
    assert infonce(embeddings, labels)["loss"].item() == pytest.approx(
        -torch.stack(likelihoods).log().mean().item(), abs=1e-4
    )
    squared = torch.cdist(unit, unit).square()
    hinges = [
        float(squared[a, p] - squared[a, n] + 0.2)
        for a, p, n in itertools.permutations(rows, 3)
        if labels[a] == labels[p] != labels[n]
    ]
    violated = [hinge for hinge in hinges if hinge > 0]
    assert triplet(embeddings, labels)["loss"].item() == pytest.approx(
        sum(violated) / max(len(violated), 1), abs=1e-4
    )


@pytest.mark.parametrize("loss", [infonce, triplet])
def test_labels_are_only_compared_and_need_a_pair(loss):
    embeddings = batch(0, 4)[0]
    assert loss(embeddings, torch.tensor([7, 7, 10**6, 10**6])) == loss(
        embeddings, torch.tensor([0, 0, 1, 1])
    )
    with pytest.raises(ValueError, match="no positive pair"):
        loss(embeddings, torch.arange(4))


@pytest.mark.parametrize("loss", [infonce, triplet, vicreg])
def test_collapsed_embeddings_keep_finite_gradients(loss):
    embeddings = torch.ones(8, 5, requires_grad=True)
    loss(embeddings, torch.arange(8) // 4)["loss"].backward()
    assert embeddings.grad.isfinite().all()


@pytest.mark.parametrize("loss", [infonce, triplet])
def test_memory_grows_with_the_square_of_the_batch(loss):
    with profile(profile_memory=True) as profiler:
        loss(*batch(0, 256))
    assert 0 < max(event.cpu_memory_usage for event in profiler.events()) < 32 * 256**2


def test_vicreg_by_hand():
    assert vicreg(torch.ones(8, 3))["variance"] == pytest.approx(0.99)  # averaged over the views, not added
    terms = vicreg(torch.tensor([[1.0, 1], [2, 2], [-1, -1], [-2, -2]]))
    assert {name: float(value) for name, value in terms.items()} == pytest.approx(
        {"invariance": 1, "variance": 0, "covariance": 4 + 64, "loss": 25 + 68}
    )


def test_cross_entropy_with_centres_by_hand():
    terms = cross_entropy(torch.tensor([[1.0, 0]]), torch.tensor([0]), torch.eye(2), torch.zeros(2, 2))
    assert terms["loss"] == pytest.approx(math.log(1 + 1 / math.e) + 0.1 * 0.5)
