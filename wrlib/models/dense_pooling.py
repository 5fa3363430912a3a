"""Second-order pooling: a page is described by which features of its cells occur together."""

import torch
from torch import Tensor


def second_moments(cells: Tensor, counted: Tensor) -> Tensor:
    """Cells (N, cells, C) and a mask (N, cells) -> the sums of their outer products (N, C, C)."""
    return (cells * counted[..., None]).mT @ cells


def root_descriptors(moments: Tensor) -> Tensor:
    """(N, C, C) -> unit rows (N, C (C + 1) / 2) whose dot products are those of the matrices' square roots.

    The root keeps the commonest strokes, which all hands share, from drowning the rarer ones.
    """
    values, vectors = torch.linalg.eigh(moments)
    roots = (vectors * values.clamp(min=0).sqrt()[:, None]) @ vectors.mT
    rows, columns = torch.triu_indices(*roots.shape[1:], device=roots.device)
    # An entry off the diagonal stands for two.
    return torch.nn.functional.normalize(roots[:, rows, columns] * torch.where(rows == columns, 1, 2**0.5))
