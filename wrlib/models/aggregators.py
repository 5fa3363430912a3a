"""Aggregators that return a feature-sized summary of the patches themselves.

NetVLAD (Arandjelović et al. 2016): the residuals to learned centres, summed under a soft assignment.

The Transformer aggregator. It has no positions, so the order of the patches cannot matter.

The aggregators by name.

Each maps patch features (B, P, D) and a mask (B, P), true for real patches, to page embeddings (B, E).
One with a `fit(features, seed)` method is given training features before training starts.
"""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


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


class NetVLAD(nn.Module):
    """Features (B, P, D) to (B, `clusters` × D).

    The centres come from `fit` or a checkpoint; random ones must be asked for. `intra_normalisation` gives each
    centre's sum unit length first, as Arandjelović et al. do. The formula of Mattick et al. has no such step.
    """

    def __init__(
        self,
        features: int,
        clusters: int = 100,
        random_centres: bool = False,
        intra_normalisation: bool = False,
    ) -> None:
        super().__init__()
        self.intra_normalisation = intra_normalisation
        self.centres = nn.Parameter(F.normalize(torch.randn(clusters, features), dim=1))
        self.assign = nn.Linear(features, clusters)
        self.ready = random_centres
        self.register_load_state_dict_post_hook(_mark_ready)

    @torch.no_grad()
    def fit(self, features: Tensor, seed: int = 0) -> None:
        """Start from hard VLAD: k-means on training features (N, D), and nearly one-hot assignments."""
        from sklearn.cluster import KMeans

        points = F.normalize(features.float(), dim=1).cpu()
        means = KMeans(len(self.centres), n_init=1, max_iter=30, random_state=seed).fit(points.numpy())
        centres = torch.from_numpy(means.cluster_centers_)
        alpha = sharpness(points, centres)
        self.centres.copy_(centres)
        self.assign.weight.copy_(2 * alpha * centres)
        self.assign.bias.copy_(-alpha * centres.square().sum(1))
        self.ready = True

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        if not self.ready:
            raise ValueError(
                "NetVLAD has no centres: call fit on training features, or pass random_centres=True"
            )
        # In fp32: sharp assignments and small residuals are differences of nearly equal numbers.
        with torch.autocast(features.device.type, enabled=False):
            features = F.normalize(features.float(), dim=2)
            shares = self.assign(features).softmax(2) * mask[..., None]
            sums = _residual_sums(shares, features, self.centres)
            if self.intra_normalisation:
                sums = F.normalize(sums.unflatten(1, self.centres.shape), dim=2).flatten(1)
            return F.normalize(sums, dim=1)


class NetRVLAD(nn.Module):
    """NetVLAD without its normalisations and k-means (Peer et al. 2023), which trains on single patches.

    Each patch's encoding is scaled to unit length. A page is their sum, power-normalised outside training.
    """

    def __init__(self, features: int, clusters: int = 100) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(clusters, features) / features**0.5)
        self.assign = nn.Linear(features, clusters)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            shares = self.assign(features).softmax(2)
            distances = (
                features.square().sum(2, True) - 2 * features @ self.centres.T + self.centres.square().sum(1)
            )
            lengths = (shares.square() * distances).sum(2, keepdim=True).clamp(min=1e-12).sqrt()
            summed = _residual_sums(shares / lengths * mask[..., None], features, self.centres)
        return summed if self.training else F.normalize(summed.sign() * summed.abs() ** 0.4, dim=1)


def _residual_sums(shares: Tensor, features: Tensor, centres: Tensor) -> Tensor:
    """By matrix products, so that no residual is held for each pair of patch and centre."""
    return (shares.mT @ features - shares.sum(1)[..., None] * centres).flatten(1)


def sharpness(points: Tensor, centres: Tensor) -> float:
    """The α at which a typical point weighs its nearest centre 100 times as much as its second."""
    nearest = torch.cdist(points, centres).square().topk(2, largest=False).values
    return math.log(100) / max(float((nearest[:, 1] - nearest[:, 0]).mean()), 1e-6)


def _mark_ready(layer: NetVLAD, _keys: object) -> None:
    layer.ready = True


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


AGGREGATORS: dict[str, type[nn.Module]] = {
    "mean": Mean,
    "max": Max,
    "netvlad": NetVLAD,
    "netrvlad": NetRVLAD,
    "transformer": Transformer,
    "weighted_mean": WeightedMean,
}


def build_aggregator(kind: type[nn.Module], **settings: Any) -> nn.Module:
    """Give the class those settings (`features`, `layers`, ...) that its constructor names."""
    return kind(**named_by(kind, settings))


def named_by(kind: type, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the offered arguments that the class's constructor names."""
    named = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    return {name: value for name, value in offered.items() if name in named}
