"""Networks of the timm library, by name and for any input size that they allow."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.models.pretrained import load_pretrained


def timm_network(name: str, outputs: int, side: int, **settings: Any) -> Any:
    """A network with random weights, from pictures (N, channels, side, side) to (N, `outputs`)."""
    import timm

    if ":" in name or not timm.is_model(name):  # with a prefix such as `hf-hub:`, timm would download
        raise ValueError(f"{name!r} is not one of timm's networks")
    config = timm.get_pretrained_cfg(name)
    if config and config.fixed_input_size and config.input_size[-1] != side:
        settings["img_size"] = side  # vision transformers are built for one size
    network = timm.create_model(name, num_classes=outputs, **settings)
    if isinstance(network, timm.models.VGG):
        head: Any = network.pre_logits
        head.fc1 = _FullyConnected(head.fc1)
    return network


def load_all_but_heads(network: Any, name: str, weights: str) -> None:
    head = network.pretrained_cfg["classifier"]
    load_pretrained(network, name, weights, (*([head] if isinstance(head, str) else head), "AuxLogits.fc"))


class TimmEncoder(nn.Module):
    """One of timm's networks as a patch encoder: patches (N, 32, 32) to features (N, `features`)."""

    def __init__(self, name: str, features: int) -> None:
        super().__init__()
        self.name, self.body = name, timm_network(name, features, 32, in_chans=1)

    def forward(self, patches: Tensor) -> Tensor:
        return self.body(patches[:, None])


class _FullyConnected(nn.Module):
    """timm's VGG has a 7 × 7 convolution for its first fully connected layer. This is the same function.

    On a map of the kernel's size it is a matrix product, which a processor trains several times as fast.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[1:] != self.weight.shape[1:]:
            return F.conv2d(maps, self.weight, self.bias)
        pixels, kernel = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (maps, self.weight))
        return F.linear(pixels, kernel, self.bias)[:, :, None, None]
