"""ResNet-18 for 32 × 32 one-channel patches: torchvision's function, with less arithmetic.

The last two stages see 2 × 2 and 1 × 1 maps, where most taps of a 3 × 3 kernel meet only padding, so they
are matrix products. The first batch normalisation is folded into its convolution even while training.
"""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.models.pretrained import copy_weights


class PatchEncoder(nn.Module):
    """Patches (N, 32, 32), 1 for ink, to features (N, `features`). ResNet-18 proper has `width` 64."""

    def __init__(self, features: int = 64, width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, width, 7, stride=2, padding=3, bias=False)
        nn.init.kaiming_normal_(self.conv1.weight, mode="fan_out", nonlinearity="relu")
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, side=8, stride=1)
        self.layer2 = _stage(width, 2 * width, side=8, stride=2)
        self.layer3 = _stage(2 * width, 4 * width, side=4, stride=2)
        self.layer4 = _stage(4 * width, 8 * width, side=2, stride=2)
        self.project = nn.Linear(8 * width, features)
        self.compiles = False

    def forward(self, patches: Tensor) -> Tensor:
        # Only training has batches of one size, and lasts long enough to repay compiling.
        return (_compiled() if self.compiles and self.training else PatchEncoder._encode)(self, patches)

    def _encode(self, patches: Tensor) -> Tensor:
        maps = self.layer4(self.layer3(self.layer2(self.layer1(self._stem(patches)))))
        return self.project(maps.flatten(1))

    def load_resnet18(self, state: Mapping[str, Tensor]) -> None:
        """Take all but the last layer from a stock ResNet-18, whose three input channels become one."""
        described = f"a ResNet-18 of width {len(self.conv1.weight)}"
        copy_weights(self, state, described, skip=["project"], cut=_kept_taps)

    def _stem(self, patches: Tensor) -> Tensor:
        """conv1, bn1, ReLU and max pooling, with a single pass over their large 16 × 16 map."""
        device = patches.device.type
        if torch.is_autocast_enabled(device):
            patches = patches.to(torch.get_autocast_dtype(device))
        # On a CPU, a few patches at a time keep their windows and that map in the cache.
        parts, moments = [], []
        for part in patches.split(64) if device == "cpu" else [patches]:
            parts.append(_windows(part))
            if self.bn1.training:
                moments.append(_moments(parts[-1], self.conv1.weight.dtype))
        kernel = F.pad(self.conv1.weight, (0, 1)).flatten(1)
        with torch.autocast(device, enabled=False):
            mean, variance = self._stem_statistics(moments, len(patches) * 256, kernel)
        scale = self.bn1.weight * (variance + self.bn1.eps).rsqrt()
        kernel = kernel * scale[:, None]
        maps = (F.linear(part, kernel).unflatten(1, (16, 16)).permute(0, 3, 1, 2) for part in parts)
        pooled = [F.max_pool2d(part, 3, 2, 1) for part in maps]
        shift = (self.bn1.bias - mean * scale).to(pooled[0].dtype)
        whole = torch.cat(pooled) if len(pooled) > 1 else pooled[0]
        return F.relu(whole + shift[:, None, None], inplace=True)

    def _stem_statistics(self, moments: list[Tensor], count: int, kernel: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and variance of conv1's output. It is linear, so they follow from its input's moments."""
        norm = self.bn1
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        if not norm.training:
            return norm.running_mean, norm.running_var
        second = torch.stack(moments).sum(0) / count
        first = second[-1]
        mean = kernel @ first
        variance = ((kernel @ (second - first.outer(first))) * kernel).sum(1).clamp(min=0)
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        return mean, variance


def _windows(patches: Tensor) -> Tensor:
    """(N, 256, 56): what each of conv1's outputs sees.

    Windows are 7 × 8, because GPUs want rows in multiples of 8. The last column holds ones, and meets zero weights.
    """
    strips = F.pad(patches, (3, 3, 3, 3)).unfold(2, 8, 2).transpose(1, 2).contiguous()
    strips[..., -1] = 1
    return strips.flatten(2).unfold(2, 56, 16).transpose(1, 2).reshape(-1, 256, 56)


def _moments(windows: Tensor, dtype: torch.dtype) -> Tensor:
    """The sum of the windows' outer products. Its last row, which met a one, is the sum of the windows."""
    # Summed a patch at a time first: counts of up to 256 ink pixels are exact in bf16.
    return (windows.mT @ windows).sum(0, dtype=dtype)


def _kept_taps(source: Tensor, target: Tensor) -> Tensor:
    """Of a 3 × 3 kernel, the taps that `_Convolution` keeps on maps of one or two pixels."""
    if source.ndim == 4 and (side := target.shape[-1]) < source.shape[-1]:
        return source[:, :, 1 : 1 + side, 1 : 1 + side]
    return source


@cache
def _compiled() -> Callable[[PatchEncoder, Tensor], Tensor]:
    return torch.compile(PatchEncoder._encode)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int) -> None:
        super().__init__()
        self.conv1 = _Convolution(inputs, outputs, 3, side, stride)
        self.bn1 = _Norm(outputs)
        self.conv2 = _Convolution(outputs, outputs, 3, side // stride, 1)
        self.bn2 = _Norm(outputs)
        shortcut = [_Convolution(inputs, outputs, 1, side, stride), _Norm(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        inner = F.relu(self.bn1(self.conv1(maps)), inplace=True)
        return F.relu(self.bn2(self.conv2(inner)).add_(self.downsample(maps)), inplace=True)


class _Norm(nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and maps.shape[2] == 1:  # as one column of pixels, 1 × 1 maps take the fast kernel
            return super().forward(maps.transpose(0, 2)).transpose(0, 2)
        return super().forward(maps)


class _Convolution(nn.Module):
    """A padded convolution on channels-last maps whose `side` is known."""

    def __init__(self, inputs: int, outputs: int, size: int, side: int, stride: int) -> None:
        super().__init__()
        self.side, self.stride, self.padding = side, stride, size // 2
        # With a 1 × 1 output, only the taps that meet the map are kept.
        taps = min(size, side) if side == stride else size
        weight = torch.randn(outputs, inputs, taps, taps) * (2 / (outputs * size * size)) ** 0.5
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))

    def forward(self, maps: Tensor) -> Tensor:
        if self.side > 2 and not self.padding and maps.shape[1] < 8:
            # With AVX2, PyTorch's gradient of a strided 1 × 1 convolution over so few channels corrupts memory.
            return F.conv2d(maps[:, :, :: self.stride, :: self.stride], self.weight)
        if self.side > 2:
            return F.conv2d(maps, self.weight, stride=self.stride, padding=self.padding)
        kernel, pixels = self.weight.permute(0, 2, 3, 1), maps.permute(0, 2, 3, 1)
        out_side = self.side // self.stride
        if out_side == 1:
            pixels = pixels[:, : kernel.shape[1], : kernel.shape[2]]
        else:  # Each of the four output pixels meets the whole map through a 2 × 2 corner of the kernel.
            kernel = torch.cat([kernel[:, y : y + 2, x : x + 2] for y in (1, 0) for x in (1, 0)])
        flat = F.linear(pixels.flatten(1), kernel.flatten(1))
        return flat.unflatten(1, (out_side, out_side, -1)).permute(0, 3, 1, 2)


def _stage(inputs: int, outputs: int, side: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, outputs, side, stride), _Block(outputs, outputs, side // stride, 1))
