"""A small fully convolutional network that says of each 8 × 8 cell of a scan whether and how it is written on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

STRIDE = 8


class CellMaps(NamedTuple):
    writing: Tensor  # (N, rows, columns): the logit that a cell lies in a line of text
    log_size: Tensor  # (N, rows, columns): the logarithm of its script's size in pixels
    turns: Tensor  # (N, 4, rows, columns): logits that the page was turned 0 to 3 quarters anticlockwise
    negative: Tensor  # (N, rows, columns): the logit that the writing is lighter than its ground


class FinderNetwork(nn.Module):
    """Takes `local_contrast` (N, 1, H, W). A cell sees some 150 pixels around it."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.stem = nn.Sequential(
            nn.PixelUnshuffle(2),
            _layer(4, width // 4),
            _layer(width // 4, width // 2, stride=2),
            _layer(width // 2, width // 2),
            _layer(width // 2, width, stride=2),
        )
        self.context = nn.ModuleList(_layer(width, width, dilation=dilation) for dilation in (1, 2, 4, 1))
        self.heads = nn.Conv2d(width, 7, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, contrast: Tensor) -> CellMaps:
        maps = self.stem[1:](self.stem[0](contrast).contiguous(memory_format=torch.channels_last))
        for layer in self.context:
            maps = maps + layer(maps)
        outputs = self.heads(maps).float()
        return CellMaps(outputs[:, 0], outputs[:, 1] + 2.3, outputs[:, 2:6], outputs[:, 6])


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
