"""Aggregators that return a feature-sized summary of the patches themselves."""

import torch
from torch import Tensor, nn


def masked_mean(features: Tensor, mask: Tensor) -> Tensor:
    return features.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


class Mean(nn.Module):
    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return masked_mean(features, mask)


class Max(nn.Module):
    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return features.masked_fill(~mask[..., None], -torch.inf).amax(1)


class WeightedMean(nn.Module):
    """Attention that may reweight the patches but not change them. It starts as the plain mean."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, features)
        self.direction = nn.Parameter(torch.zeros(features))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        scores = self.hidden(features).tanh() @ self.direction
        weights = scores.float().masked_fill(~mask, -torch.inf).softmax(1)
        return (weights[..., None] * features).sum(1)
