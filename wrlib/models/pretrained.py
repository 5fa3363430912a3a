"""ImageNet weights, from the Hugging Face hub or from a file."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn


class WeightsUnavailable(OSError):
    """The weights cannot be had. Training never goes on from random ones instead."""


def pretrained_state(network: str, weights: str) -> dict[str, Tensor]:
    """`weights` is "imagenet" (timm's default for `network`), a hub name, or a local file."""
    try:
        path = Path(weights)
        if not path.is_file():
            from huggingface_hub import hf_hub_download

            name = _default_hub_name(network) if weights == "imagenet" else weights
            path = Path(hf_hub_download(name, "model.safetensors"))
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The hub, the network and two file formats each raise their own kinds.
        raise WeightsUnavailable(
            f"weights = {weights!r} for {network} cannot be had ({type(error).__name__}: {error}). "
            "Set weights to a local .safetensors or .pth file, or to scratch."
        ) from error


def load_pretrained(module: nn.Module, network: str, weights: str, heads: tuple[str, ...] = ()) -> None:
    """Fill all of one of timm's networks but its `heads`, from timm's or torchvision's weights."""
    state = {_timm_name(name, network): value for name, value in pretrained_state(network, weights).items()}
    for name, target in module.state_dict().items():
        if name.endswith("num_batches_tracked") or name.rpartition(".")[0] in heads:
            continue
        if name not in state or state[name].numel() != target.numel():
            raise ValueError(
                f"weights = {weights!r} do not fit {network}: {name} is missing or has another size"
            )
        target.copy_(state[name].view(target.shape))


def _timm_name(name: str, network: str) -> str:
    if network.startswith("vgg"):
        return name.replace("classifier.0.", "pre_logits.fc1.").replace("classifier.3.", "pre_logits.fc2.")
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.(\d)", r"\1\2", name)  # as old DenseNet files spell it


def _default_hub_name(network: str) -> str:
    from timm.models import get_pretrained_cfg

    config = get_pretrained_cfg(network)
    if config is None or not config.hf_hub_id:
        raise LookupError("timm lists no weights for this network")
    return config.hf_hub_id
