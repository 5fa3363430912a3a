"""NetVLAD (Arandjelović et al. 2016): the residuals to learned centres, summed under a soft assignment."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NetVLAD(nn.Module):
    """Features (B, P, D) to (B, `clusters` × D).

    With `normalise`, the features and the result are unit vectors. Without, this is the layer of NetRVLAD.
    The centres come from `fit` or a checkpoint; random ones must be asked for.
    """

    def __init__(
        self, features: int, clusters: int = 100, normalise: bool = True, random_centres: bool = False
    ):
        super().__init__()
        self.centres = nn.Parameter(F.normalize(torch.randn(clusters, features), dim=1))
        self.assign = nn.Linear(features, clusters)
        self.normalise = normalise
        self.ready = random_centres
        self.register_load_state_dict_post_hook(_mark_ready)

    @torch.no_grad()
    def fit(self, features: Tensor, seed: int = 0) -> None:
        """Start from hard VLAD: k-means on training features (N, D), and nearly one-hot assignments."""
        from sklearn.cluster import KMeans

        points = self._prepare(features).cpu()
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
            features = self._prepare(features)
            shares = self.assign(features).softmax(2) * mask[..., None]
            residuals = (shares.mT @ features - shares.sum(1)[..., None] * self.centres).flatten(1)
        return F.normalize(residuals, dim=1) if self.normalise else residuals

    def _prepare(self, features: Tensor) -> Tensor:
        return F.normalize(features.float(), dim=-1) if self.normalise else features.float()


def sharpness(points: Tensor, centres: Tensor) -> float:
    """The α at which a typical point weighs its nearest centre 100 times as much as its second."""
    nearest = torch.cdist(points, centres).square().topk(2, largest=False).values
    return math.log(100) / max(float((nearest[:, 1] - nearest[:, 0]).mean()), 1e-6)


def _mark_ready(layer: NetVLAD, _keys: object) -> None:
    layer.ready = True
