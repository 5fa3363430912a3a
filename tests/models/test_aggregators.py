import math

import pytest
import torch
from torch.nn import functional as F

from wrlib.models.aggregators import AGGREGATORS, NetVLAD, Transformer, build_aggregator, sharpness


@pytest.fixture
def features():
    torch.manual_seed(0)
    return torch.randn(2, 9, 8)


def whole(features):
    return torch.ones(features.shape[:2], dtype=torch.bool)


@pytest.mark.parametrize("name", AGGREGATORS)
def test_order_padding_and_other_pages_change_nothing(name, features):
    aggregator = build_aggregator(AGGREGATORS[name], features=8, clusters=4, random_centres=True).eval()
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
