"""The model of Mattick et al.: an encoder describes each patch, and an aggregator pools a page's patches."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from wrlib.models.encoder import PatchEncoder
from wrlib.models.pretrained import TimmEncoder, copy_weights, load_all_but_heads, pretrained_state

BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d


class PatchModel(nn.Module):
    """Map the patches of several pages to one embedding for each page.

    `aggregator` is a class or a ready module. `encoder` is "" for wrlib's ResNet-18, the name of one of timm's
    networks, or a class. A class is offered several arguments, and gets those that its constructor names: an
    encoder is offered `features` and `width`, and an aggregator `features` and the further `settings`, such as
    `clusters`. `encoder_settings` and `aggregator_settings` are always passed on.

    `self.settings` holds the arguments as plain data, from which a stored model is built again.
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
            self.encoder = _build(encoder, {"features": features, "width": width}, encoder_settings)
            length = _feature_length(self.encoder)
        if not isinstance(aggregator, nn.Module):
            aggregator = _build(aggregator, {"features": length, **settings}, aggregator_settings)
        self.aggregator = aggregator
        name = encoder if isinstance(encoder, str) else f"{encoder.__module__}:{encoder.__qualname__}"
        optional = {
            "encoder": name,
            "encoder_settings": encoder_settings,
            "aggregator_settings": aggregator_settings,
        }
        self.settings = {"features": features, "width": width, **settings}
        self.settings |= {key: value for key, value in optional.items() if value}

    def start_from(self, weights: str) -> "PatchModel":
        """Load pre-trained weights into the encoder (see `pretrained_state`), unless `weights` is "scratch"."""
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
        """Return the embeddings (B, E) of B pages. The arguments are those of `encode`."""
        return self.aggregator(self.encode(patches, mask), mask)

    def encode(self, patches: Tensor, mask: Tensor) -> Tensor:
        """Return the features (B, P, D) of the patches (N, 32, 32), which fill the N true places of `mask` (B, P).

        Pages with fewer than P patches are padded only after the encoder, since padding would skew its batch
        normalisation.
        """
        features = self.encoder(patches.float()).float()
        if len(features) == mask.numel():
            return features.unflatten(0, mask.shape)
        return features.new_zeros(*mask.shape, features.shape[1]).masked_scatter(mask[..., None], features)

    @torch.no_grad()
    def initialise(self, patches: Tensor, seed: int = 0, calibrate: bool = True) -> None:
        """Prepare the model on training patches (N, 32, 32), and leave it in evaluation mode.

        An aggregator with a `fit` method, such as NetVLAD, is fitted on their features. With `calibrate`, the
        running statistics of the encoder's batch normalisation are first set to those of these patches.
        """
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


def _build(kind: type[nn.Module], offered: Mapping[str, Any], own: Mapping[str, Any] | None) -> nn.Module:
    """Call the class with its `own` settings, and with those `offered` arguments that its constructor names."""
    named = inspect.signature(kind.__init__).parameters
    return kind(**{name: value for name, value in offered.items() if name in named} | dict(own or {}))


@torch.no_grad()
def _feature_length(encoder: nn.Module) -> int:
    """Try a user's encoder on two blank patches, and return the length of its features."""
    features = encoder.eval()(torch.zeros(2, 32, 32))
    encoder.train()
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        given = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise ValueError(
            f"an encoder maps patches (N, 32, 32) to features (N, D), but for N = 2 it gave {given}"
        )
    return features.shape[1]
