"""The Transformer aggregator. It has no positions, so the order of the patches cannot matter."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from wrlib.models.pooling import masked_mean

HEADS = 4


class Transformer(nn.Module):
    """Pre-norm layers and then the mean, so layers that add nothing leave exactly mean pooling."""

    def __init__(
        self, features: int, layers: int = 3, rezero: bool = False, checkpointing: bool = False
    ) -> None:
        super().__init__()
        if features % HEADS:
            raise ValueError(
                f"features is {features}, but the Transformer's {HEADS} heads need a multiple of {HEADS}"
            )
        self.layers = nn.ModuleList(_Layer(features, rezero) for _ in range(layers))
        self.checkpointing = checkpointing

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        # Flash attention takes no mask, so one is passed only where it hides something.
        visible = None if mask.all() else mask[:, None, None]
        for layer in self.layers:
            if self.checkpointing and self.training:
                features = checkpoint(layer, features, visible, use_reentrant=False)
            else:
                features = layer(features, visible)
        return masked_mean(features, mask)


class _Layer(nn.Module):
    def __init__(self, features: int, rezero: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(features)
        self.query_key_value = nn.Linear(features, 3 * features)
        self.out = nn.Linear(features, features)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(features),
            nn.Linear(features, 4 * features),
            nn.GELU(),
            nn.Linear(4 * features, features),
        )
        self.alpha = nn.Parameter(torch.zeros(())) if rezero else None

    def forward(self, tokens: Tensor, visible: Tensor | None) -> Tensor:
        heads = self.query_key_value(self.norm1(tokens)).unflatten(2, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        tokens = self._add(tokens, self.out(attended.transpose(1, 2).flatten(2)))
        return self._add(tokens, self.feed_forward(tokens))

    def _add(self, tokens: Tensor, update: Tensor) -> Tensor:
        return tokens + (update if self.alpha is None else self.alpha * update)
