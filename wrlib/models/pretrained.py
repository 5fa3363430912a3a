"""ImageNet weights, from the Hugging Face hub or from a file."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor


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


def _default_hub_name(network: str) -> str:
    from timm.models import get_pretrained_cfg

    config = get_pretrained_cfg(network)
    if config is None or not config.hf_hub_id:
        raise LookupError("timm lists no weights for this network")
    return config.hf_hub_id
