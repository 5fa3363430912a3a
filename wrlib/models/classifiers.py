"""The networks of Studer et al. that map a colour picture to a vector: their 3-layer CNN, or any of timm's."""

from typing import Any

import torch
from torch import Tensor, nn

from wrlib.models.pretrained import load_all_but_heads, timm_network

SMALL_CNN = "cnn3"
INCEPTION = "inception_v3"
DEFAULT_SIDES = {SMALL_CNN: 32, INCEPTION: 299}  # pixels; every other network's default is 224
# In pixels. InceptionV3's unpadded convolutions would shrink a smaller picture to nothing.
LEAST_INCEPTION_SIDE = 75
AUXILIARY_WEIGHT = 0.4  # the weight of InceptionV3's auxiliary head in the loss


def network_names() -> list[str]:
    import timm

    return [SMALL_CNN, *timm.list_models()]


def input_side(network: str, side: int) -> int:
    """Return the side of the network's input in pixels, where 0 asks for its default. Raise if it does not fit."""
    default = DEFAULT_SIDES.get(network, 224)
    side = side or default
    if network == SMALL_CNN and side != default:
        raise ValueError(f"side is {side}, but {network} needs {default} pixels: set side to {default} or 0")
    if network == INCEPTION and side < LEAST_INCEPTION_SIDE:
        raise ValueError(f"side is {side}, but {network} needs at least {LEAST_INCEPTION_SIDE} pixels")
    return side


class Classifier(nn.Module):
    """Map uint8 pictures (N, side, side, 3) to (N, `outputs`), which serve as class scores or as an embedding."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: str, outputs: int, side: int = 0) -> None:
        super().__init__()
        self.network, self.side = network, input_side(network, side)
        self.settings = {"network": network, "outputs": outputs, "side": self.side}
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("deviation", torch.ones(3))
        # InceptionV3's auxiliary head needs the 17 × 17 map of a full-sized picture.
        auxiliary = {"aux_logits": self.side >= DEFAULT_SIDES[INCEPTION]} if network == INCEPTION else {}
        self.body: Any = (
            _small_cnn(outputs)
            if network == SMALL_CNN
            else timm_network(network, outputs, self.side, **auxiliary)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, pictures: Tensor) -> Tensor:
        return self.heads(pictures)[0][1]

    def heads(self, pictures: Tensor) -> list[tuple[float, Tensor]]:
        """Return each head's weight in the loss, and its output. Only InceptionV3 can have a second head."""
        outputs = self.body(((pictures - self.mean) / self.deviation).permute(0, 3, 1, 2))
        if isinstance(outputs, Tensor):
            return [(1.0, outputs.float())]
        return [(1.0, outputs[0].float()), (AUXILIARY_WEIGHT, outputs[1].float())]

    def start_from(self, weights: str, mean: Tensor, deviation: Tensor) -> "Classifier":
        """Set the statistics (3,) that standardise the input. Load all but the heads, unless `weights` is "scratch"."""
        self.mean, self.deviation = mean.clone(), deviation.clone()
        if weights != "scratch":
            if self.network == SMALL_CNN:
                raise ValueError(f"{SMALL_CNN} has no pre-trained weights: set weights to scratch")
            load_all_but_heads(self.body, self.network, weights)
        return self


def _small_cnn(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 24, 5, stride=3),
        nn.LeakyReLU(),
        nn.Conv2d(24, 48, 3, stride=2),
        nn.LeakyReLU(),
        nn.Conv2d(48, 72, 3),
        nn.LeakyReLU(),
        nn.Flatten(),
        nn.Linear(288, outputs),
    )
