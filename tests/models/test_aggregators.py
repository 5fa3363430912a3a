import math

import numpy as np
import pytest
import torch
from scipy import linalg
from scipy.cluster.vq import vq
from torch.nn import functional as F

from wrlib.models.aggregators import (
    AGGREGATORS,
    VLAD,
    NetVLAD,
    SecondOrder,
    Transformer,
    matrix_root,
    sharpness,
)
from wrlib.models.patch_model import PatchModel


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(2, 9, 8)


def whole(features):
    return torch.ones(features.shape[:2], dtype=torch.bool)


@pytest.mark.parametrize("name", AGGREGATORS)
def test_order_padding_and_other_pages_change_nothing(name, features):
    aggregator = PatchModel(AGGREGATORS[name], features=8, width=1, clusters=4).aggregator.eval()
    if hasattr(aggregator, "fit"):
        aggregator.fit(torch.randn(40, 8))
    mask = torch.arange(9) < torch.tensor([[5], [9]])
    alone = features[:1, torch.randperm(5)]
    torch.testing.assert_close(aggregator(features, mask)[:1], aggregator(alone, whole(alone)))


def test_netvlad_needs_centres_and_matches_a_loop(features):
    layer = NetVLAD(8, 3)
    with pytest.raises(ValueError, match="no centres"):
        layer(features, whole(features))
    layer.fit(features.flatten(0, 1))
    points = F.normalize(features[0])
    alpha = sharpness(F.normalize(features.flatten(0, 1)), layer.centres.detach())
    expected = torch.zeros(3, 8)
    for point in points:
        shares = (-alpha * (point - layer.centres).square().sum(1)).softmax(0)
        expected += shares[:, None] * (point - layer.centres)
    restored = NetVLAD(8, 3)
    restored.load_state_dict(layer.state_dict())
    torch.testing.assert_close(restored(features, whole(features))[0], F.normalize(expected.flatten(), dim=0))
    intra = NetVLAD(8, 3, intra_normalisation=True)
    intra.load_state_dict(layer.state_dict())
    torch.testing.assert_close(intra(features, whole(features))[0], F.normalize(expected).flatten() / 3**0.5)


def test_vlad_needs_centres_and_matches_a_loop(features):
    layer, restored, points = VLAD(8, 12), VLAD(8, 12), features[0].numpy()
    with pytest.raises(ValueError, match="no centres"):
        layer(features, whole(features))
    layer.fit(torch.randn(100, 8))
    restored.load_state_dict(layer.state_dict())
    centres, sums = layer.centres.numpy(), np.zeros((12, 8))
    for point, nearest in zip(points, vq(points, centres)[0], strict=True):
        sums[nearest] += point - centres[nearest]
    expected = (np.sign(sums) * np.abs(sums) ** 0.5).ravel()
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = restored(features.requires_grad_(), whole(features))
    np.testing.assert_allclose(embeddings[0].detach(), expected / linalg.norm(expected), atol=1e-5)
    # Some clusters are empty, and the square root has no finite gradient at 0.
    assert torch.autograd.grad(embeddings.sum(), features)[0].isfinite().all()


def test_second_order_pooling_is_scipys_matrix_root():
    features = torch.randn(1, 50, 8, generator=torch.Generator().manual_seed(0)) + 1
    points = F.normalize(features[0]).numpy()
    root = linalg.sqrtm(points.T @ points / 50)
    expected = (root * np.where(np.eye(8), 1, 2**0.5))[np.triu_indices(8)] / linalg.norm(root)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose(SecondOrder()(features, whole(features))[0], expected, atol=1e-5)


def test_the_matrix_root_squares_to_its_matrix():
    cells = torch.randn(2, 200, 16, generator=torch.Generator().manual_seed(0))
    matrices = cells.mT @ cells
    root = matrix_root(matrices)
    torch.testing.assert_close(root @ root, matrices / matrices.norm(dim=(1, 2), keepdim=True))


def test_sharpness_comes_from_distances():
    points, centres = torch.tensor([[0.0], [3.0]]), torch.tensor([[0.0], [2.0], [9.0]])
    assert sharpness(points, centres) == pytest.approx(math.log(100) / 6)  # the gaps are 4 and 8
    assert sharpness(points.flip(0), centres) == sharpness(points, centres)


def test_a_layer_is_pytorchs_pre_norm_layer(features):
    ours = Transformer(8, 1)
    stock = torch.nn.TransformerEncoderLayer(8, 4, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    layer = ours.layers[0]
    layer.query_key_value.weight, layer.query_key_value.bias = (
        stock.self_attn.in_proj_weight,
        stock.self_attn.in_proj_bias,
    )
    layer.out, layer.feed_forward[1], layer.feed_forward[3] = (
        stock.self_attn.out_proj,
        stock.linear1,
        stock.linear2,
    )
    torch.testing.assert_close(ours(features, whole(features)), stock(features).mean(1))


def test_rezero_starts_as_the_mean_and_checkpointing_keeps_the_gradients(features):
    torch.testing.assert_close(Transformer(8, rezero=True)(features, whole(features)), features.mean(1))
    model, gradients = Transformer(8), []
    for model.checkpointing in (False, True):
        gradients.append(
            torch.autograd.grad(model(features, whole(features)).square().sum(), model.parameters())
        )
    torch.testing.assert_close(*gradients)
