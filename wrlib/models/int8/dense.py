"""`DenseNetwork` in 8-bit integers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.models.dense import DenseNetwork
from wrlib.models.int8.calibration import calibrate, scribble
from wrlib.models.int8.convolution import Int8Convolution, Levels


class Int8DenseNetwork:
    """Called like the network that it copies, with ink that is exactly 0 or 1."""

    def __init__(self, network: DenseNetwork) -> None:
        folded: Any = network.folded().cpu()
        before, after = calibrate(folded, torch.from_numpy(scribble())[None, None].float())
        blocks = [*folded.layer1, *folded.layer2]
        self._stem = _Stem(folded.conv1, Levels(1.0), before[blocks[0]])
        self._blocks = [_Block(block, before, after) for block in blocks]
        self._step = after[blocks[-1]].step

    def __call__(self, ink: Tensor) -> Tensor:
        maps = _max_pool(self._stem(ink.to(torch.uint8)))
        for block in self._blocks:
            maps = block(maps)
        return maps.permute(0, 2, 3, 1).float().mul_(self._step)


class _Stem(Int8Convolution):
    """7 × 7 at stride 2, computed as 4 × 4 over squares of four pixels: the kernels take four channels at once."""

    def __call__(self, maps: Tensor, relu: bool = True) -> Tensor:
        padded = F.pad(maps[:, 0], (4, 2, 4, 2))
        squares = torch.stack([padded[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], -1)
        return super().__call__(squares.permute(0, 3, 1, 2), relu)

    def _arranged(self, weight: Tensor, convolution: nn.Conv2d) -> tuple:
        return F.pixel_unshuffle(F.pad(weight, (1, 0, 1, 0)), 2), (1, 1), (0, 0), (1, 1), 1


class _Block:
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
    """`F.max_pool2d(maps, 3, 2, 1)` for even sides, without its search for the places of the maxima."""
    for _ in range(2):
        pooled = torch.maximum(maps[:, :, ::2], maps[:, :, 1::2])
        pooled[:, :, 1:].clamp_(min=maps[:, :, 1:-1:2])
        maps = pooled.mT
    return maps
