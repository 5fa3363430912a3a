"""Aggregators, which pool the features of a page's patches into one embedding of the page.

Each maps features (B, P, D), for B pages of up to P patches, and a mask (B, P), true where a patch exists, to
embeddings (B, E). Neither the order of the patches nor the masked places affect the result. An aggregator with a
method `fit(features, seed)` is given features (N, D) of training patches before it is trained or used.

In the formulas, x_i is the feature of patch i, and sums run over the patches of one page.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

HEADS = 4  # attention heads in each layer of the Transformer
ROOT_ITERATIONS = 12  # the number of Newton–Schulz steps in `matrix_root`


class Mean(nn.Module):
    """Mean pooling, Σ x_i / P, which gives (B, D). Mattick et al. found no learned aggregator to beat it."""

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return _masked_mean(features, mask)


class Max(nn.Module):
    """Max pooling: the largest value of each feature over the patches, which gives (B, D)."""

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return features.masked_fill(~mask[..., None], -torch.inf).amax(1)


class WeightedMean(nn.Module):
    """Attention pooling, Σ a_i x_i with a = softmax_i(v · tanh(W x_i + b)), which gives (B, D).

    It can reweight the patches but cannot change their features. v starts at zero, so training starts from the plain
    mean.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, features)
        self.direction = nn.Parameter(torch.zeros(features))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        scores = self.hidden(features).tanh() @ self.direction
        weights = scores.float().masked_fill(~mask, -torch.inf).softmax(1)
        return (weights[..., None] * features).sum(1)


class SecondOrder(nn.Module):
    """Second-order pooling, which learns nothing: the matrix square root of Σ x_i x_iᵀ, for unit-length x_i.

    The result is the root's upper triangle as a unit vector, (B, D (D + 1) / 2). The square root keeps the commonest
    strokes, which all hands share, from drowning out the rarer ones.
    """

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = F.normalize(features.float(), dim=2) * mask[..., None]
            return F.normalize(upper_triangle(matrix_root(features.mT @ features)))


class VLAD(nn.Module):
    """VLAD (Jégou et al. 2010), which learns nothing but the k-means centres c_k that `fit` finds.

    V_k = Σ (x_i − c_k) over the patches whose nearest centre is c_k. The V_k are concatenated, replaced by their
    signed square roots and scaled to unit length, which gives (B, `clusters` × D).
    """

    centres: Tensor

    def __init__(self, features: int, clusters: int = 100) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(clusters, features))

    def fit(self, features: Tensor, seed: int = 0) -> None:
        self.centres.copy_(_k_means(features.detach().float().cpu(), len(self.centres), seed))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        if not self.centres.any():
            raise ValueError("VLAD has no centres: call fit on training features")
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            nearest = (self.centres.square().sum(1) - 2 * features @ self.centres.T).argmin(2)
            assignments = F.one_hot(nearest, len(self.centres)).float() * mask[..., None]
            sums = _residual_sums(assignments, features, self.centres)
        # This form of the signed square root keeps a finite gradient at the zeros of an empty cluster.
        return F.normalize(sums * sums.abs().clamp(min=1e-12).rsqrt())


class NetVLAD(nn.Module):
    """NetVLAD (Arandjelović et al. 2016): VLAD with a soft assignment, so that it can be trained end to end.

    V_k = Σ a_k(x_i) (x_i − c_k), where a(x) = softmax(W x + b) and the x_i have unit length. W, b and the centres c
    are learned. The V_k are concatenated and scaled to unit length, which gives (B, `clusters` × D).

    The centres start from `fit` or a checkpoint, unless `random_centres` is set. `intra_normalisation` first scales
    each V_k to unit length, as Arandjelović et al. do. The formula of Mattick et al. has no such step.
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
        """Start close to hard VLAD: take the centres from k-means, and set a(x) = softmax_k(−α ‖x − c_k‖²)."""
        points = F.normalize(features.float(), dim=1).cpu()
        centres = _k_means(points, len(self.centres), seed)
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
        # Sharp assignments and small residuals are differences of nearly equal numbers, so they need fp32.
        with torch.autocast(features.device.type, enabled=False):
            features = F.normalize(features.float(), dim=2)
            assignments = self.assign(features).softmax(2) * mask[..., None]
            sums = _residual_sums(assignments, features, self.centres)
            if self.intra_normalisation:
                sums = F.normalize(sums.unflatten(1, self.centres.shape), dim=2).flatten(1)
            return F.normalize(sums, dim=1)


class NetRVLAD(nn.Module):
    """NetRVLAD (Peer et al. 2023): NetVLAD with random centres and unnormalised features, trained on single patches.

    A patch is encoded as the concatenation of a_k(x_i) (x_i − c_k), scaled to unit length, and a page is the sum of
    these encodings, (B, `clusters` × D). Outside training, each entry v then becomes sign(v) |v|^0.4, and the whole
    is scaled to unit length.
    """

    def __init__(self, features: int, clusters: int = 100) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(clusters, features) / features**0.5)
        self.assign = nn.Linear(features, clusters)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            features = features.float()
            assignments = self.assign(features).softmax(2)
            distances = (
                features.square().sum(2, True) - 2 * features @ self.centres.T + self.centres.square().sum(1)
            )
            lengths = (assignments.square() * distances).sum(2, keepdim=True).clamp(min=1e-12).sqrt()
            sums = _residual_sums(assignments / lengths * mask[..., None], features, self.centres)
        return sums if self.training else F.normalize(sums.sign() * sums.abs() ** 0.4, dim=1)


class Transformer(nn.Module):
    """Self-attention over a page's patches, followed by their mean, which gives (B, D).

    Each layer computes x ← x + α Attention(LayerNorm(x)), and then x ← x + α MLP(LayerNorm(x)). The patches have no
    positional encoding. α is 1, or with `rezero` a learned number that starts at 0, where the whole aggregator is
    exactly mean pooling. `checkpointing` saves memory by computing each layer again in the backward pass.
    """

    def __init__(
        self, features: int, layers: int = 3, rezero: bool = False, checkpointing: bool = False
    ) -> None:
        super().__init__()
        if features % HEADS:
            raise ValueError(
                f"features is {features}, but the Transformer's {HEADS} heads need a multiple of {HEADS}"
            )
        self.layers = nn.ModuleList(_TransformerLayer(features, rezero) for _ in range(layers))
        self.checkpointing = checkpointing

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        # Flash attention takes no mask, so the mask is passed on only if it hides something.
        visible = None if mask.all() else mask[:, None, None]
        for layer in self.layers:
            if self.checkpointing and self.training:
                features = checkpoint(layer, features, visible, use_reentrant=False)
            else:
                features = layer(features, visible)
        return _masked_mean(features, mask)


class _TransformerLayer(nn.Module):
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
        # On a CPU, the gradient of attention over such small heads is several times as fast in fp32 as in bf16.
        with torch.autocast("cpu", enabled=False):
            query, key, value = (heads.to(tokens.dtype) if heads.is_cpu else heads).permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        tokens = self._add(tokens, self.out(attended.transpose(1, 2).flatten(2)))
        return self._add(tokens, self.feed_forward(tokens))

    def _add(self, tokens: Tensor, update: Tensor) -> Tensor:
        return tokens + (update if self.alpha is None else self.alpha * update)


# The names by which study files and stored models refer to the aggregators.
AGGREGATORS: dict[str, type[nn.Module]] = {
    "mean": Mean,
    "max": Max,
    "netvlad": NetVLAD,
    "netrvlad": NetRVLAD,
    "second_order": SecondOrder,
    "transformer": Transformer,
    "vlad": VLAD,
    "weighted_mean": WeightedMean,
}


def matrix_root(matrices: Tensor) -> Tensor:
    """Scale each matrix (B, D, D) to unit norm, and return its square root by the Newton–Schulz iteration.

    Unlike an eigendecomposition this needs only matrix products, and its gradient is stable (Li et al. 2018).
    """
    identity = torch.eye(matrices.shape[1], device=matrices.device)
    root, inverse = F.normalize(matrices, dim=(1, 2)), identity.expand_as(matrices)  # type: ignore[arg-type]
    for _ in range(ROOT_ITERATIONS):
        step = torch.baddbmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    return root


def upper_triangle(matrices: Tensor) -> Tensor:
    """Flatten symmetric matrices (B, D, D) to (B, D (D + 1) / 2), weighted so that inner products stay the same."""
    rows, columns = torch.triu_indices(*matrices.shape[1:], device=matrices.device)
    return matrices[:, rows, columns] * torch.where(rows == columns, 1, 2**0.5)


def sharpness(points: Tensor, centres: Tensor) -> float:
    """Return NetVLAD's α at which a typical point weighs its nearest centre 100 times as much as the second."""
    nearest = torch.cdist(points, centres).square().topk(2, largest=False).values
    return math.log(100) / max(float((nearest[:, 1] - nearest[:, 0]).mean()), 1e-6)


def _masked_mean(features: Tensor, mask: Tensor) -> Tensor:
    return features.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def _residual_sums(assignments: Tensor, features: Tensor, centres: Tensor) -> Tensor:
    """Return Σ a_ik (x_i − c_k) as (B, K × D), without storing a residual for each pair of patch and centre."""
    return (assignments.mT @ features - assignments.sum(1)[..., None] * centres).flatten(1)


def _k_means(points: Tensor, clusters: int, seed: int) -> Tensor:
    from sklearn.cluster import KMeans

    means = KMeans(clusters, n_init=1, max_iter=30, random_state=seed).fit(points.numpy())
    return torch.from_numpy(means.cluster_centers_)


def _mark_ready(layer: NetVLAD, _keys: object) -> None:
    layer.ready = True
