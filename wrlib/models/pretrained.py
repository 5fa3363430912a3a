"""Build networks of the timm library, and load pre-trained weights into them or into wrlib's own networks.

The weights come from the Hugging Face hub or from a file, and may be named as in timm or as in torchvision.
"""

import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

# Studer et al. used torchvision's original weights. For these networks, timm defaults to newer weights.
PAPER_WEIGHTS = {"resnet152": "timm/resnet152.tv_in1k", "densenet121": "timm/densenet121.tv_in1k"}


class WeightsUnavailable(OSError):
    """Pre-trained weights could not be fetched or read. Training never falls back to random ones."""


def pretrained_state(network: str, weights: str) -> dict[str, Tensor]:
    """Return the state dict that `weights` names: "imagenet" (see `imagenet_hub_name`), a hub name, or a file."""
    try:
        path = Path(os.path.expanduser(weights))
        if not path.is_file():
            from huggingface_hub import hf_hub_download

            name = imagenet_hub_name(network) if weights == "imagenet" else weights
            path = Path(hf_hub_download(name, "model.safetensors"))
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The hub, the connection and the two file formats raise different errors.
        raise WeightsUnavailable(
            f"weights = {weights!r} for {network} cannot be had ({type(error).__name__}: {error}). "
            "Set weights to a local .safetensors or .pth file, or to scratch."
        ) from error


def imagenet_hub_name(network: str) -> str:
    """Return the hub name of the ImageNet weights that Studer et al. used, or else of timm's default ones."""
    from timm.models import get_pretrained_cfg

    config = get_pretrained_cfg(network)
    if config is None or not config.hf_hub_id:
        raise WeightsUnavailable(f"timm lists no weights for {network}")
    return PAPER_WEIGHTS.get(network, config.hf_hub_id)


def copy_weights(
    module: nn.Module,
    state: Mapping[str, Tensor],
    described: str,
    skip: Sequence[str] = (),
    cut: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> None:
    """Fill every layer of `module`, except those in `skip`, from the tensors of the same names in `state`.

    A convolution over one channel gets the sum of the three colour kernels. `cut(source, target)` returns the part
    of a larger tensor to use. `described` is what the error calls the module if the weights do not fit.
    """
    for name, target in module.state_dict().items():
        if name.endswith("num_batches_tracked") or name.rpartition(".")[0] in skip:
            continue
        source = state.get(name)
        if source is not None and source.ndim == target.ndim:
            if source.ndim == 4 and (source.shape[1], target.shape[1]) == (3, 1):
                source = source.sum(1, keepdim=True)
            source = cut(source, target) if cut else source
        if source is None or source.numel() != target.numel():
            raise ValueError(f"the weights do not fit {described}: {name} is missing or has another size")
        target.copy_(source.reshape(target.shape))  # timm's VGG holds its linear layers as convolutions


def first_channels(source: Tensor, target: Tensor) -> Tensor:
    """Cut a layer down to its first channels, so that `copy_weights` can fill a narrower network."""
    return source[tuple(map(slice, target.shape[:2]))]


def load_pretrained(module: nn.Module, network: str, weights: str, heads: tuple[str, ...] = ()) -> None:
    """Load timm's or torchvision's weights into one of timm's networks, except for the layers named in `heads`."""
    state = {_timm_name(name, network): value for name, value in pretrained_state(network, weights).items()}
    if getattr(module, "pretrained_cfg", {}).get("fixed_input_size"):
        # timm's own converter resamples position embeddings to the input size that the network was built for.
        convert = getattr(inspect.getmodule(type(module)), "checkpoint_filter_fn", None)
        state = convert(state, module) if convert else state
    # The InceptionV3 weights from timm lack the auxiliary classifier.
    if not any(name.startswith("AuxLogits.") for name in state):
        heads += tuple(name for name, _ in module.named_modules() if name.startswith("AuxLogits."))
    copy_weights(module, state, f"{network} (weights = {weights!r})", heads)


def _timm_name(name: str, network: str) -> str:
    """Translate the name of a tensor in torchvision's weights to its name in timm's network."""
    if network.startswith("vgg"):
        return name.replace("classifier.0.", "pre_logits.fc1.").replace("classifier.3.", "pre_logits.fc2.")
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.(\d)", r"\1\2", name)  # old DenseNet files say norm.1


def timm_network(name: str, outputs: int, side: int, **settings: Any) -> Any:
    """Build one of timm's networks with random weights. It maps (N, channels, side, side) to (N, `outputs`)."""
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
    """Load pre-trained weights into one of timm's networks, leaving its classifiers as they are."""
    head = network.pretrained_cfg["classifier"]
    load_pretrained(network, name, weights, (*([head] if isinstance(head, str) else head), "AuxLogits.fc"))


class TimmEncoder(nn.Module):
    """One of timm's networks as a patch encoder, which maps patches (N, 32, 32) to features (N, `features`)."""

    def __init__(self, name: str, features: int) -> None:
        super().__init__()
        self.name, self.body = name, timm_network(name, features, 32, in_chans=1)

    def forward(self, patches: Tensor) -> Tensor:
        return self.body(patches[:, None])


class _FullyConnected(nn.Module):
    """A faster form of the first fully connected layer of timm's VGG, which timm writes as a 7 × 7 convolution.

    On a map of the kernel's size the same function is a matrix product, which a CPU trains several times as fast.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = convolution.weight, convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[1:] != self.weight.shape[1:]:
            return F.conv2d(maps, self.weight, self.bias)
        pixels, kernel = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (maps, self.weight))
        return F.linear(pixels, kernel, self.bias)[:, :, None, None]
