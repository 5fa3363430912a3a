"""A convolution in 8-bit integers.

Maps are uint8 and channels last. The kernels are oneDNN's, called as `torch.compile` calls them, since
PyTorch's own quantised tensors are deprecated.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Levels(NamedTuple):
    """A map's integer n stands for `step` × (n − `zero`)."""

    step: float
    zero: int = 0

    @classmethod
    def up_to(cls, largest: float, signed: bool = False) -> "Levels":
        largest = max(largest, 1e-6)
        return cls(largest / 127, 128) if signed else cls(largest / 255)


class Int8Convolution:
    """`convolution`, from maps at the levels `before` to maps at the levels `after`."""

    def __init__(self, convolution: nn.Conv2d, before: Levels, after: Levels) -> None:
        weight, steps = rounded_weights(convolution.weight.detach().float())
        weight, *geometry = self._arranged(weight, convolution)
        packed = torch.ops.onednn.qconv_prepack(weight, steps, *before, *geometry, None)
        self._inputs = *before, packed, steps, torch.zeros(len(steps), dtype=torch.long)
        self._rest = convolution.bias, *geometry, *after, None

    def __call__(self, maps: Tensor, relu: bool = True) -> Tensor:
        activation = "relu" if relu else "none"
        return torch.ops.onednn.qconv2d_pointwise(maps, *self._inputs, *self._rest, activation, [], "")

    def add_to(self, shortcut: Tensor, levels: Levels, maps: Tensor) -> Tensor:
        """ReLU of `shortcut` plus the convolution of `maps`. It overwrites `shortcut`."""
        return torch.ops.onednn.qconv2d_pointwise.binary(
            maps, *self._inputs, shortcut, *self._rest, *levels, "sum", 1.0, "relu", [], ""
        )

    def _arranged(self, weight: Tensor, convolution: nn.Conv2d) -> tuple:
        return weight, convolution.stride, convolution.padding, convolution.dilation, convolution.groups


def rounded_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weights as int8, and the step of each output channel.

    Each weight's rounding error is carried to the next. Neighbouring pixels are alike, so the errors then
    cancel, and a page's embedding moves less than with plain rounding.
    """
    steps = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 126
    sums = (weight.flatten(1).double() / steps[:, None]).cumsum(1).round()
    return sums.diff(prepend=sums.new_zeros(len(sums), 1)).to(torch.int8).view(weight.shape), steps
