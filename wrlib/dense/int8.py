"""Run a trained `DenseNetwork` in 8-bit integers on an x86 processor.

That is about three times as fast as fp32, and moves a similarity by up to 0.01. Feature maps are uint8 with
their channels last. The kernels are oneDNN's, called as `torch.compile` calls them, since PyTorch's own
quantised tensors are deprecated.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.dense.network import DenseNetwork, folded

HEADROOM = 1.25  # calibrated ranges are widened by this factor, since a real page may exceed them


class Levels(NamedTuple):
    """The quantisation of a feature map: the integer n stands for `step` × (n − `zero`)."""

    step: float
    zero: int = 0


class Int8Convolution:
    """A quantised copy of `convolution`, whose input has the levels `before` and whose output has `after`.

    oneDNN processes four channels at once. So the `stem`, a 7 × 7 convolution at stride 2 on one channel, becomes
    a 4 × 4 convolution, for an image in which each square of 2 × 2 pixels has been turned into four channels.
    """

    def __init__(self, convolution: nn.Conv2d, before: Levels, after: Levels, stem: bool = False) -> None:
        weight, steps = rounded_weights(convolution.weight.detach().float())
        geometry = convolution.stride, convolution.padding, convolution.dilation, convolution.groups
        if stem:
            weight, geometry = F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), 2), ((1, 1), (0, 0), (1, 1), 1)
        packed = torch.ops.onednn.qconv_prepack(weight, steps, *before, *geometry, None)
        self._inputs = *before, packed, steps, torch.zeros(len(steps), dtype=torch.long)
        self._rest = convolution.bias, *geometry, *after, None

    def __call__(self, maps: Tensor, relu: bool = True) -> Tensor:
        activation = "relu" if relu else "none"
        return torch.ops.onednn.qconv2d_pointwise(maps, *self._inputs, *self._rest, activation, [], "")

    def add_to(self, shortcut: Tensor, levels: Levels, maps: Tensor) -> Tensor:
        """Add the convolution of `maps` to `shortcut`, which has these `levels`, in place, and apply ReLU."""
        return torch.ops.onednn.qconv2d_pointwise.binary(
            maps, *self._inputs, shortcut, *self._rest, *levels, "sum", 1.0, "relu", [], ""
        )


def rounded_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights as int8, and the quantisation step of each output channel.

    Each weight's rounding error is carried to the next. Neighbouring pixels are alike, so the errors then
    cancel, and a page's embedding moves less than with plain rounding.
    """
    steps = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 126
    sums = (weight.flatten(1).double() / steps[:, None]).cumsum(1).round()
    return sums.diff(prepend=sums.new_zeros(len(sums), 1)).to(torch.int8).view(weight.shape), steps


def scribble() -> np.ndarray:
    """Return synthetic ink (128, 256) for calibration: curves of many widths and directions.

    With this fixed image, any trained network can be calibrated without data, and always to the same levels.
    """
    rng = np.random.default_rng(0)
    squares = []
    for smoothness, width in ((3, 0.3), (4, 0.3), (6, 0.2), (6, 0.5)):
        field = cv2.GaussianBlur(rng.normal(size=(128, 64)), (0, 0), smoothness)
        squares.append(np.abs(field) < width * field.std())
    return np.hstack(squares)


@torch.no_grad()
def calibrate(network: nn.Module, sample: Tensor) -> tuple[dict[nn.Module, Levels], dict[nn.Module, Levels]]:
    """Return the quantisation of each module's input and output on `sample`. This leaves hooks on `network`."""
    before, after = {}, {}

    def levels(maps: Tensor) -> Levels:
        largest = max(HEADROOM * float(maps.abs().max()), 1e-6)
        return Levels(largest / 127, 128) if maps.min() < 0 else Levels(largest / 255)

    def record(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        before[module], after[module] = levels(inputs[0]), levels(output)

    for module in network.modules():
        module.register_forward_hook(record)
    network(sample)
    return before, after


class Int8DenseNetwork:
    """A quantised copy of `network`. It is called in the same way, but the ink must be exactly 0 or 1."""

    def __init__(self, network: DenseNetwork) -> None:
        exact: Any = folded(network).cpu()
        before, after = calibrate(exact, torch.from_numpy(scribble())[None, None].float())
        blocks = [*exact.layer1, *exact.layer2]
        self._stem = Int8Convolution(exact.conv1, Levels(1.0), before[blocks[0]], stem=True)
        self._blocks = [_Block(block, before, after) for block in blocks]
        self._step = after[blocks[-1]].step

    def __call__(self, ink: Tensor) -> Tensor:
        padded = F.pad(ink[:, 0].to(torch.uint8), (4, 2, 4, 2))
        squares = torch.stack([padded[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], -1)
        maps = _max_pool(self._stem(squares.permute(0, 3, 1, 2)))
        for block in self._blocks:
            maps = block(maps)
        return maps.permute(0, 2, 3, 1).float().mul_(self._step)


class _Block:
    """A quantised residual block."""

    def __init__(self, block: Any, before: dict[nn.Module, Levels], after: dict[nn.Module, Levels]) -> None:
        self._first = Int8Convolution(block.conv1, before[block], before[block.conv2])
        self._second = Int8Convolution(block.conv2, before[block.conv2], after[block])
        self._shortcut_levels = after[block.downsample[0]] if block.downsample else before[block]
        self._shortcut = block.downsample and Int8Convolution(
            block.downsample[0], before[block], self._shortcut_levels
        )

    def __call__(self, maps: Tensor) -> Tensor:
        shortcut = self._shortcut(maps, relu=False) if self._shortcut else maps
        return self._second.add_to(shortcut, self._shortcut_levels, self._first(maps))


def _max_pool(maps: Tensor) -> Tensor:
    """Compute `F.max_pool2d(maps, 3, 2, 1)` for even sides. This is faster, as it tracks no indices."""
    for _ in range(2):
        pooled = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        pooled[:, :, 1:].clamp_(min=maps[:, :, 1:-1:2])
        maps = pooled.mT
    return maps
