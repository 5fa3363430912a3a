"""A shallow network that runs once over a page and describes each 8 × 8 cell of it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STRIDE = 8
LEAST_INK = 0.02  # the share of a cell that must be ink for the cell to count


def inked_cells(ink: Tensor) -> Tensor:
    """Ink (N, 1, H, W), 1 on strokes -> (N, cells): which cells count, in reading order."""
    return F.avg_pool2d(ink, STRIDE).flatten(1) > LEAST_INK


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, (size - stride + 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(self.shortcut(features)).relu_()


class DenseNetwork(nn.Module):
    def __init__(self, widths: Sequence[int] = (64, 128), blocks: Sequence[int] = (2, 2)) -> None:
        super().__init__()
        self.settings = {"widths": list(widths), "blocks": list(blocks)}
        fine, self.channels = widths
        self.layers = nn.Sequential(
            convolution(1, fine, 7, 2),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
            *(Block(fine, fine, 1) for _ in range(blocks[0])),
            Block(fine, self.channels, 2),
            *(Block(self.channels, self.channels, 1) for _ in range(blocks[1] - 1)),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, ink: Tensor) -> Tensor:
        """Ink (N, 1, H, W), with sides that are multiples of the stride -> (N, H / 8, W / 8, channels)."""
        return self.layers(ink).permute(0, 2, 3, 1)
