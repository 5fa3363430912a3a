import json

import pytest
import timm
import torch
import torchvision
from torch import nn

from wrlib.dense.network import DenseNetwork
from wrlib.models.aggregators import Mean, WeightedMean
from wrlib.models.patch_model import PatchModel
from wrlib.models.pretrained import copy_weights, first_channels


class Flat(nn.Sequential):
    def __init__(self, length=5):
        super().__init__(nn.Flatten(), nn.Linear(1024, length))


def test_a_users_encoder_decides_the_length_of_the_features_and_is_described():
    model = PatchModel(WeightedMean, encoder=Flat, encoder_settings={"length": 7})
    assert model(torch.rand(6, 32, 32), torch.ones(2, 3, dtype=torch.bool)).shape == (2, 7)
    described = json.loads(json.dumps(model.settings))
    assert described["encoder"].endswith(":Flat") and described["encoder_settings"] == {"length": 7}


def test_a_timm_encoder_with_colour_weights_sees_ink_as_a_grey_picture(tmp_path):
    stock, patches = timm.create_model("resnet10t").eval(), torch.rand(2, 1, 32, 32)
    torch.save(stock.state_dict(), tmp_path / "w.pth")
    model = PatchModel(Mean, encoder="resnet10t").start_from(str(tmp_path / "w.pth")).eval()
    expected = stock.forward_features(patches.expand(-1, 3, -1, -1))
    torch.testing.assert_close(model.encoder.body.forward_features(patches), expected, atol=1e-4, rtol=1e-4)


def test_a_narrower_network_takes_the_first_channels():
    state, network = torchvision.models.resnet18().state_dict(), DenseNetwork(8, 16, 1)
    copy_weights(network, state, "it", cut=first_channels)
    assert torch.equal(network.conv1.weight, state["conv1.weight"][:8].sum(1, keepdim=True))
    assert torch.equal(network.layer2[0].conv1.weight, state["layer2.0.conv1.weight"][:16, :8])
    with pytest.raises(ValueError, match=r"do not fit it: conv1\.weight"):
        copy_weights(DenseNetwork(65), state, "it", cut=first_channels)
