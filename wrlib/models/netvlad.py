"""NetVLAD (Arandjelović et al. 2016): the residuals to learned centres, summed under a soft assignment."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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
