"""Low-rank whitening of descriptors: PCA whitening, and within-class covariance normalisation (WCCN).

Whitening is the last step of an embedding. It keeps a few directions of high variance from dominating the cosine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from wrlib.io.compute import as_float64

NEGLIGIBLE_VARIANCE = 1e-10  # a direction with less than this share of the largest variance is rounding error


@dataclass(frozen=True)
class Whitening:
    """A fitted transform: subtract a mean, rescale along K orthonormal directions, and normalise to length 1."""

    mean: Tensor  # (D,)
    directions: Tensor  # (K, D)
    scales: Tensor  # (K,)
    keeps_rest: bool  # whether the other D - K directions pass unchanged, or are dropped

    def __call__(self, descriptors: np.ndarray | Tensor) -> np.ndarray:
        """Whiten descriptors (N, D) into a float32 array: (N, D) with `keeps_rest`, else (N, K)."""
        return self.apply(torch.as_tensor(descriptors).to(self.mean.dtype).to(self.mean.device)).cpu().numpy()

    def apply(self, descriptors: Tensor) -> Tensor:
        """Whiten a tensor (..., D) that is on the whitening's device, and leave the result there."""
        return normalize(self.rescale(descriptors - self.mean), dim=-1)

    def rescale(self, centred: Tensor) -> Tensor:
        """Apply only the linear step. With `keeps_rest`, this multiplies by a symmetric matrix."""
        along = centred @ self.directions.T
        if self.keeps_rest:
            return centred + (along * (self.scales - 1)) @ self.directions
        return along * self.scales

    def to(self, device: torch.device) -> "Whitening":
        mean, directions, scales = self.mean.to(device), self.directions.to(device), self.scales.to(device)
        return Whitening(mean, directions, scales, self.keeps_rest)

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors to store in a model file, from which `from_tensors` rebuilds the whitening."""
        return {name: torch.as_tensor(value).cpu() for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Whitening":
        mean, directions, scales = (tensors[name].float() for name in ("mean", "directions", "scales"))
        return cls(mean, directions, scales, bool(tensors["keeps_rest"]))


def fit_pca_whitening(descriptors: np.ndarray | Tensor, dimensions: int) -> Whitening:
    """Fit a PCA whitening that keeps the `dimensions` strongest directions, or as many as the descriptors span."""
    rows = _checked(descriptors)
    mean = rows.mean(0)
    directions, variances = principal_directions(rows - mean, dimensions)
    whitening = Whitening(mean.float(), directions, variances.rsqrt(), keeps_rest=False)
    return whitening.to(torch.as_tensor(descriptors).device)


def fit_within_writer_whitening(
    descriptors: np.ndarray | Tensor, writers: Sequence[object] | np.ndarray, rank: int, ridge: float
) -> Whitening:
    """Fit a low-rank WCCN (Hatch et al. 2006), which shrinks the `rank` directions that vary most within a writer.

    `ridge` times the mean variance is added to each variance, so a larger `ridge` shrinks them less.
    """
    rows = _checked(descriptors)
    labels = torch.as_tensor(np.unique(np.asarray(writers), return_inverse=True)[1], device=rows.device)
    counts = labels.bincount()
    means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, labels, rows) / counts[:, None]
    residuals = rows - means[labels]
    directions, variances = principal_directions(residuals, rank)
    floor = ridge * residuals.square().mean().float()
    scales = (floor / (floor + variances)).sqrt()
    whitening = Whitening(rows.mean(0).float(), directions, scales, keeps_rest=True)
    return whitening.to(torch.as_tensor(descriptors).device)


def principal_directions(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return at most `count` principal directions (K, D) of centred rows (N, D), and their variances (K,).

    The strongest comes first. For rows on Apple's GPU, the result is on the CPU (see `as_float64`).
    """
    centred = as_float64(centred)
    wide = centred.shape[0] < centred.shape[1]  # then the N x N Gram matrix is the smaller problem
    squares, vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    count = min(count, int((squares > NEGLIGIBLE_VARIANCE * squares[-1]).sum()))
    if count < 1:
        raise ValueError("cannot fit a whitening: the descriptors do not vary")
    squares, vectors = squares.flip(0)[:count], vectors.T.flip(0)[:count]
    directions = vectors @ centred / squares.sqrt()[:, None] if wide else vectors
    return directions.float().contiguous(), (squares / len(centred)).float()


def _checked(descriptors: np.ndarray | Tensor) -> Tensor:
    rows = as_float64(torch.as_tensor(descriptors))
    if rows.ndim != 2 or len(rows) < 2:
        raise ValueError(f"cannot fit a whitening: it needs two or more descriptors, not {tuple(rows.shape)}")
    if not rows.isfinite().all():
        raise ValueError("cannot fit a whitening: some descriptors are not finite")
    return rows
