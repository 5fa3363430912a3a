"""An encoder and an aggregator, joined: from a page's patches to its embedding."""

from typing import Any

import torch
from torch import Tensor, nn

from wrlib.models.aggregators import build_aggregator
from wrlib.models.encoder import PatchEncoder


class PatchModel(nn.Module):
    """`aggregator` is a class, built with `features` and `settings`, or a ready module."""

    def __init__(
        self, aggregator: type[nn.Module] | nn.Module, features: int = 64, width: int = 64, **settings: Any
    ) -> None:
        super().__init__()
        self.encoder = PatchEncoder(features, width)
        if not isinstance(aggregator, nn.Module):
            aggregator = build_aggregator(aggregator, features=features, **settings)
        self.aggregator = aggregator
        self.settings = {"features": features, "width": width, **settings}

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
    def initialise(self, patches: Tensor, seed: int = 0) -> None:
        """Fit what training patches (N, 32, 32) give without gradients: normalisation and any centres."""
        norms = [module for module in self.encoder.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        features = self.encoder.train()(patches.float())
        for norm in norms:
            norm.momentum = 0.1
        fit: Any = getattr(self.aggregator, "fit", None)
        if fit:
            fit(features, seed)
        self.eval()
