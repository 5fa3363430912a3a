"""Mean pooling, and second-order (covariance) pooling with a matrix square root: iSQRT-COV (Li et al. 2018)."""

import torch
from torch import Tensor
from torch.nn import functional as F

ROOT_ITERATIONS = 12


def pooled_sums(cells: Tensor, counted: Tensor, second_order: bool) -> Tensor:
    """Cells (N, cells, C) and a mask (N, cells) -> their sums (N, C), or those of their outer products (N, C, C).

    Sums of the parts of a page add up to the page's.
    """
    kept = cells * counted[..., None]
    return kept.mT @ cells if second_order else kept.sum(1)


def descriptors(sums: Tensor) -> Tensor:
    """Pooled sums -> unit rows. A matrix (C, C) becomes the upper triangle of its square root: C (C + 1) / 2.

    The root keeps the commonest strokes, which all hands share, from drowning the rarer ones.
    """
    if sums.ndim == 3:
        rows, columns = torch.triu_indices(*sums.shape[1:], device=sums.device)
        sums = matrix_root(sums)[:, rows, columns] * torch.where(rows == columns, 1, 2**0.5)
    return F.normalize(sums)


def matrix_root(matrices: Tensor) -> Tensor:
    """The square root of each matrix scaled to unit norm, by the Newton–Schulz iteration.

    Unlike an eigendecomposition it is all matrix products, and its gradient is stable.
    """
    identity = torch.eye(matrices.shape[1], device=matrices.device)
    root, inverse = F.normalize(matrices, dim=(1, 2)), identity.expand_as(matrices)  # type: ignore[arg-type]
    for _ in range(ROOT_ITERATIONS):
        step = torch.baddbmm(identity, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    return root
