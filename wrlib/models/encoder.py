"""The patch encoder: ResNet-18 for 32 × 32 patches of ink, which gives each patch one feature vector.

It computes the same function as torchvision's ResNet-18, and names its weights alike, but is faster on such
small images:

- The first batch normalisation is folded into its convolution, even in training, so that the largest feature
  map is written once and read once.
- On x86 processors the larger maps are batched in groups, as (groups, C, H, W, patches in a group), and go through
  3-D convolutions whose kernels span one patch. PyTorch's kernels there (oneDNN) work along the last axis, and
  a row of 4 or 8 pixels is too short to keep them busy.
- On maps of 2 × 2 and 1 × 1 pixels most taps of a 3 × 3 kernel meet only padding, so these convolutions are
  matrix products.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.models.pretrained import copy_weights

GROUP_SIZE = 128  # the most patches in a group
IS_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class PatchEncoder(nn.Module):
    """Map patches (N, 32, 32), with 1 for ink, to features (N, `features`).

    `width` is the number of channels in the first stage, which is 64 in the original ResNet-18.
    Set `compiles` to train through `torch.compile`. If compiling fails, it warns and trains without.
    """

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

    def load_resnet18(self, state: Mapping[str, Tensor]) -> None:
        """Load all but the last layer from a stock ResNet-18, summing its three input channels into one."""
        described = f"a ResNet-18 of width {len(self.conv1.weight)}"
        copy_weights(self, state, described, skip=["project"], cut=_kept_taps)

    def forward(self, patches: Tensor) -> Tensor:
        # Compiling pays off only in training, which is long and has a constant batch size.
        if not (self.compiles and self.training):
            return self._encode(patches)
        try:
            return _compiled()(self, patches)
        except Exception as error:  # A missing compiler and a missing Triton raise different errors.
            cause = str(error).strip().partition("\n")[0]
        features = self._encode(patches)  # If compiling was not the cause, this raises the error again.
        warnings.warn(f"the encoder cannot be compiled, so it trains more slowly: {cause}", stacklevel=1)
        self.compiles = False
        return features

    def _encode(self, patches: Tensor) -> Tensor:
        count = len(patches)
        if not (IS_X86 and patches.device.type == "cpu"):
            maps = self._stem(patches, group_size=1)
        elif self.training:
            # Padding would skew batch normalisation, so the group size must divide the batch size.
            sizes = (size for size in range(min(GROUP_SIZE, count // 2), 15, -1) if count % size == 0)
            maps = self._stem(patches, next(sizes, 1))
        else:
            # Half of GROUP_SIZE gives at least two groups. In fp32, PyTorch picks a slow kernel for a single group.
            maps = self._stem(F.pad(patches, (0, 0, 0, 0, 0, -count % GROUP_SIZE)), GROUP_SIZE // 2)
        maps = self.layer4(self.layer3(self.layer2(self.layer1(maps))))
        return self.project(maps.flatten(1))[:count]

    def _stem(self, patches: Tensor, group_size: int) -> Tensor:
        """Apply conv1, bn1, ReLU and max pooling. A `group_size` of 1 gives ordinary maps (N, C, 8, 8)."""
        device = patches.device.type
        if torch.is_autocast_enabled(device):
            patches = patches.to(torch.get_autocast_dtype(device))
        mean, variance = self._stem_statistics(patches)
        scale = self.bn1.weight * (variance + self.bn1.eps).rsqrt()
        kernel, bias = self.conv1.weight[:, 0] * scale[:, None, None], self.bn1.bias - mean * scale
        # bf16 instructions multiply pairs of channels, so even and odd columns become two channels. A row's 16
        # pairs are padded to 19, and the 7 × 7 kernel becomes 7 × 4 pairs, with a column of zeros on its left.
        kernel = F.pad(kernel, (1, 0)).unflatten(2, (4, 2)).movedim(3, 1)
        columns = patches.unflatten(0, (-1, group_size)).movedim(1, -1)
        pairs = patches.new_zeros(len(columns), 32, 19, group_size, 2).movedim(-1, 1)
        pairs[:, 0, :, 2:18], pairs[:, 1, :, 2:18] = columns[:, :, 0::2], columns[:, :, 1::2]
        if group_size == 1:
            return _pool(F.conv2d(pairs[..., 0], kernel, None, (2, 1), (3, 0)), bias)
        pooled = []
        for part in pairs.tensor_split(max(1, len(pairs) // 2)):  # the maps of two groups fit the cache
            maps = F.conv3d(part, kernel[..., None], None, (2, 1, 1), (3, 0, 0))
            # Pooling is fastest on many channels, so the patches of a group count as further channels.
            maps = maps.movedim(1, -1).flatten(3).movedim(-1, 1)
            pooled.append(_pool(maps, bias.repeat(group_size)).movedim(1, -1))
        return torch.cat(pooled).unflatten(3, (group_size, -1)).movedim(-1, 1)

    def _stem_statistics(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance by which bn1 normalises, and in training update its running statistics.

        conv1 is linear, so the statistics of its output follow from those of its input windows.
        """
        norm = self.bn1
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        if not norm.training:
            return norm.running_mean, norm.running_var
        kernel, windows = self.conv1.weight.flatten(1), len(patches) * 16 * 16
        with torch.autocast(patches.device.type, enabled=False):
            first, second = (total / windows for total in _window_sums(patches, kernel.dtype))
            mean = kernel @ first
            variance = ((kernel @ (second - first.outer(first))) * kernel).sum(1).clamp(min=0)
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * windows / (windows - 1), norm.momentum)
        return mean, variance


def _window_sums(patches: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the sum (49,) of all 7 × 7 windows that conv1 sees, and the sum (49, 49) of their outer products.

    The windows overlap, so it is cheaper to sum over the patches first, and to cut windows from those sums.
    """
    first = F.pad(patches.sum(0).to(dtype), (3, 3, 3, 3)).unfold(0, 7, 2).unfold(1, 7, 2).sum((0, 1))
    # products[y, x, d, u] is the sum over patches of pixel (y, x) times pixel (y + d, u).
    padded = F.pad(patches, (0, 0, 0, 6))
    products = torch.stack([padded[:, y].T @ padded[:, y : y + 7].flatten(1) for y in range(32)])
    products = F.pad(products.unflatten(2, (7, 32)).to(dtype), (3, 3, 0, 0, 3, 3, 3, 3))
    # Sum over the 16 × 16 windows, so that y, x and u become places within a window.
    products = products.unfold(0, 7, 2).sum(0).movedim(-1, 0)
    products = products.unfold(1, 7, 2).unfold(3, 7, 2).diagonal(dim1=1, dim2=3).sum(-1).transpose(1, 2)
    # Rolling turns the offset d into the row y + d. That fills the upper triangle, and the rest is symmetric.
    upper = torch.stack([products[y].roll(y, 1) for y in range(7)]).view(49, 49).triu()
    return first.flatten(), upper + upper.triu(1).T


def _pool(maps: Tensor, bias: Tensor) -> Tensor:
    """Max-pool first, and then add the bias and apply ReLU: the same result, on a quarter of the pixels."""
    return F.max_pool2d(maps, 3, 2, 1).add(bias.to(maps.dtype)[:, None, None]).relu_()


def _kept_taps(source: Tensor, target: Tensor) -> Tensor:
    """Cut a 3 × 3 kernel down to the taps that `_Convolution` keeps where its output is a single pixel."""
    if source.ndim == 4 and (side := target.shape[-1]) < source.shape[-1]:
        return source[:, :, 1 : 1 + side, 1 : 1 + side]
    return source


@cache
def _compiled() -> Callable[[PatchEncoder, Tensor], Tensor]:
    return torch.compile(PatchEncoder._encode)


def _stage(inputs: int, outputs: int, side: int, stride: int) -> nn.Sequential:
    return nn.Sequential(_Block(inputs, outputs, side, stride), _Block(outputs, outputs, side // stride, 1))


class _Block(nn.Module):
    """ResNet's basic block, for input maps of `side` × `side` pixels."""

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
    """Batch normalisation of ordinary or grouped maps."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[2] == 1:  # As rows (N, C), maps of one pixel take a much faster kernel.
            return super().forward(maps.flatten(1))[..., None, None]
        return super().forward(maps)

    def _check_input_dim(self, maps: Tensor) -> None:
        """Accept any number of dimensions."""


class _Convolution(nn.Module):
    """A padded convolution without bias, for channels-last maps of `side` × `side` pixels."""

    def __init__(self, inputs: int, outputs: int, size: int, side: int, stride: int) -> None:
        super().__init__()
        self.side, self.stride = side, stride
        # Where the output is a single pixel, only the taps that meet the map are kept, and nothing is padded.
        taps, self.padding = (min(size, side), 0) if side == stride else (size, size // 2)
        weight = torch.randn(outputs, inputs, taps, taps) * (2 / (outputs * size * size)) ** 0.5
        self.weight = nn.Parameter(weight.contiguous(memory_format=torch.channels_last))

    def forward(self, maps: Tensor) -> Tensor:
        stride, padding = self.stride, self.padding
        if self.weight.shape[-1] == 1 and maps.shape[1] < 8:
            # With AVX2, PyTorch's gradient of a strided 1 × 1 convolution over so few channels corrupts memory.
            maps, stride = maps[:, :, ::stride, ::stride], 1
        if maps.ndim == 5:
            maps = F.conv3d(maps, self.weight[..., None], None, (stride, stride, 1), (padding, padding, 0))
            # Ungroup the maps at 2 × 2 pixels, where oneDNN's 3-D gradient in bf16 reads uninitialised memory.
            return maps if maps.shape[2] > 2 else maps.permute(0, 4, 2, 3, 1).flatten(0, 1).movedim(-1, 1)
        if self.side > 2:
            return F.conv2d(maps, self.weight, None, stride, padding)
        kernel, pixels = self.weight.permute(0, 2, 3, 1), maps.permute(0, 2, 3, 1)
        out_side = self.side // self.stride
        if out_side == 1:
            pixels = pixels[:, : kernel.shape[1], : kernel.shape[2]]
        else:  # Each of the four output pixels meets the whole map through a 2 × 2 corner of the kernel.
            kernel = torch.cat([kernel[:, y : y + 2, x : x + 2] for y in (1, 0) for x in (1, 0)])
        flat = F.linear(pixels.flatten(1), kernel.flatten(1))
        return flat.unflatten(1, (out_side, out_side, -1)).permute(0, 3, 1, 2)
