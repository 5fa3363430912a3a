"""The network that describes each cell of 8 × 8 pixels, and the pooling of its features into one descriptor.

The network is the first two stages of ResNet-18. It is fully convolutional, so unlike a patch encoder it
computes each pixel once. The features of the inked cells are pooled by their mean, or in second order: by the
matrix square root of their summed outer products (iSQRT-COV, Li et al. 2018).
"""

import copy
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from wrlib.models.aggregators import matrix_root, upper_triangle
from wrlib.models.pretrained import copy_weights, first_channels

STRIDE = 8  # the side of a cell in pixels
LEAST_INK_SHARE = 0.02  # a cell is pooled only if more than this share of it is ink


class DenseNetwork(nn.Module):
    """The first two stages of a ResNet. The default arguments give those of ResNet-18.

    The first stage has `fine_blocks` residual blocks of `width` channels. The second has two blocks of `channels`
    channels.
    """

    def __init__(self, width: int = 64, channels: int = 128, fine_blocks: int = 2) -> None:
        super().__init__()
        self.settings = {"width": width, "channels": channels, "fine_blocks": fine_blocks}
        self.channels = channels
        self.conv1, self.bn1 = _convolution(1, width, 7, 2)
        self.layer1 = nn.Sequential(*(_Block(width, width, 1) for _ in range(fine_blocks)))
        self.layer2 = nn.Sequential(_Block(width, channels, 2), _Block(channels, channels, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, ink: Tensor) -> Tensor:
        """Map ink (N, 1, H, W), whose sides are multiples of 8, to features (N, H / 8, W / 8, channels)."""
        maps = F.max_pool2d(self.bn1(self.conv1(ink)), 3, 2, 1).relu()
        return self.layer2(self.layer1(maps)).permute(0, 2, 3, 1)

    def load_resnet18(self, state: Mapping[str, Tensor]) -> None:
        """Copy ResNet-18's weights, summed over the colour inputs. A narrower network takes the first channels."""
        copy_weights(self, state, f"a ResNet-18 with {self.settings}", cut=first_channels)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3, 1)
        shortcut = (
            [_Shortcut(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_())).add_(self.downsample(maps)).relu_()


class _Shortcut(nn.Conv2d):
    """A strided 1 × 1 convolution that skips the pixels first.

    With AVX2, PyTorch's own gradient corrupts memory if there are fewer than eight channels.
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input[:, :, :: self.stride[0], :: self.stride[1]], self.weight, self.bias)


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def folded(network: nn.Module) -> nn.Module:
    """Copy a network for inference, with each batch normalisation folded into the convolution before it."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for module in list(network.modules()):
        for (name, convolution), (norm_name, norm) in pairwise(list(module.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, name, fuse_conv_bn_eval(convolution, norm))
                setattr(module, norm_name, nn.Identity())
    return network


def inked_cells(ink: Tensor) -> Tensor:
    """Return a mask (N, cells), in reading order, of the cells of `ink` (N, 1, H, W) that are pooled."""
    # The part of a cell that lies beyond the edge counts as paper.
    return F.avg_pool2d(ink, STRIDE, ceil_mode=True, divisor_override=STRIDE**2).flatten(1) > LEAST_INK_SHARE


def pooled_sums(cells: Tensor, counted: Tensor, second_order: bool) -> Tensor:
    """Sum the features `cells` (N, cells, C) where the mask `counted` (N, cells) is true.

    The result is (N, C), or in second order the sum of outer products (N, C, C). The sums of the pieces of a
    page add up to those of the whole page.
    """
    kept = cells * counted[..., None]
    return kept.mT @ cells if second_order else kept.sum(1)


def descriptors(sums: Tensor) -> Tensor:
    """Turn `pooled_sums` into unit rows. A matrix (C, C) gives the C (C + 1) / 2 entries of its square root.

    The square root keeps the commonest strokes, which all hands share, from drowning out the rarer ones.
    """
    if sums.ndim == 3:
        sums = upper_triangle(matrix_root(sums))
    return F.normalize(sums)
