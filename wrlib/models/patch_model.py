"""An encoder and an aggregator, joined: from a page's patches to its embedding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from wrlib.models.aggregators import named_by
from wrlib.models.encoder import PatchEncoder
from wrlib.models.pretrained import TimmEncoder, copy_weights, load_all_but_heads, pretrained_state

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d


class PatchModel(nn.Module):
    """`encoder` is "" for wrlib's ResNet-18, a timm name, or a class. `aggregator` is a class or a ready module.

    Each class is built with its own `..._settings`, and with what its constructor names of `features`, and of
    `width` (an encoder) or `settings` (an aggregator). `self.settings` holds the arguments as plain data.
    """

    def __init__(
        self,
        aggregator: type[nn.Module] | nn.Module,
        features: int = 64,
        width: int = 64,
        *,
        encoder: str | type[nn.Module] = "",
        encoder_settings: Mapping[str, Any] | None = None,
        aggregator_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.encoder: Any
        length = features
        if isinstance(encoder, str):
            self.encoder = TimmEncoder(encoder, features) if encoder else PatchEncoder(features, width)
        else:
            offered = named_by(encoder, {"features": features, "width": width})
            self.encoder = encoder(**offered | dict(encoder_settings or {}))
            length = _feature_length(self.encoder)
        if not isinstance(aggregator, nn.Module):
            offered = named_by(aggregator, {"features": length, **settings})
            aggregator = aggregator(**offered | dict(aggregator_settings or {}))
        self.aggregator = aggregator
        name = encoder if isinstance(encoder, str) else f"{encoder.__module__}:{encoder.__qualname__}"
        own = {
            "encoder": name,
            "encoder_settings": encoder_settings,
            "aggregator_settings": aggregator_settings,
        }
        self.settings = {"features": features, "width": width, **settings} | {
            k: v for k, v in own.items() if v
        }

    def start_from(self, weights: str) -> "PatchModel":
        """Load the encoder's weights, unless `weights` is "scratch". A user's class takes them from a file."""
        name = str(self.settings.get("encoder"))
        if weights == "scratch":
            return self
        if isinstance(self.encoder, PatchEncoder):
            self.encoder.load_resnet18(pretrained_state("resnet18", weights))
        elif isinstance(self.encoder, TimmEncoder):
            load_all_but_heads(self.encoder.body, name, weights)
        else:
            copy_weights(self.encoder, pretrained_state(name, weights), name)
        return self

    def forward(self, patches: Tensor, mask: Tensor) -> Tensor:
        return self.aggregator(self.encode(patches, mask), mask)

    def encode(self, patches: Tensor, mask: Tensor) -> Tensor:
        """Features (B, P, D) of the patches (N, 32, 32), which fill the N true places of `mask` (B, P).

        Padding never reaches the encoder, where it would cost time and skew batch normalisation.
        """
        features = self.encoder(patches.float()).float()
        if len(features) == mask.numel():
            return features.unflatten(0, mask.shape)
        return features.new_zeros(*mask.shape, features.shape[1]).masked_scatter(mask[..., None], features)

    @torch.no_grad()
    def initialise(self, patches: Tensor, seed: int = 0, calibrate: bool = True) -> None:
        """Fit any centres on training patches (N, 32, 32), and with `calibrate` batch normalisation too."""
        momenta = {norm: norm.momentum for norm in self.encoder.modules() if isinstance(norm, BATCH_NORMS)}
        for norm in momenta:
            norm.momentum = 1.0
        features = self.encoder.train(calibrate)(patches.float())
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        fit: Any = getattr(self.aggregator, "fit", None)
        if fit:
            fit(features, seed)
        self.eval()


@torch.no_grad()
def _feature_length(encoder: nn.Module) -> int:
    features = encoder.eval()(torch.zeros(2, 32, 32))
    encoder.train()
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        given = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(
            f"an encoder maps patches (N, 32, 32) to features (N, D), but for N = 2 it gave {given}"
        )
    return features.shape[1]
