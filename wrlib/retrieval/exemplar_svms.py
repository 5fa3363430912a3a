"""Exemplar SVMs, an optional last step of the SIFT-VLAD baseline.

A page's embedding is replaced by the weights of a linear SVM that separates this one page (the positive) from all
the training pages (the negatives). The problem is that of scikit-learn's `LinearSVC(C=cost,
class_weight="balanced")`: a squared hinge loss, and a regularised bias. All the SVMs share their negatives, so they
are solved in the dual from one inverted Gram matrix, which is far faster than fitting each on its own.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MAX_ROUNDS = 50  # of the active set method, for one SVM


class ExemplarSvms:
    """Invert the Gram matrix of the negatives (M, D) once, and then fit an SVM for any number of pages."""

    def __init__(self, negatives: np.ndarray, cost: float = 1000.0) -> None:
        self._negatives, count = torch.as_tensor(negatives).float(), len(negatives)
        # The squared hinge adds 1 / (2 × cost × class weight) to the diagonal; the bias adds 1 to every entry.
        self._own_ridge = 1 / (cost * (count + 1))
        gram = (self._negatives @ self._negatives.T).double() + 1
        gram += torch.eye(count) * (count * self._own_ridge)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    def __call__(self, pages: np.ndarray) -> np.ndarray:
        """Map the pages' embeddings (N, D) to the weights of their SVMs (N, D), scaled to unit length."""
        positives, inverse = torch.as_tensor(pages).float(), self._inverse
        cross = (positives @ self._negatives.T).double() + 1
        own = positives.square().sum(1).double() + 1 + self._own_ridge
        # If all negatives are support vectors, their dual variables are `constant` + α × `linear`,
        # where α is the dual variable of the positive.
        constant, linear = inverse.sum(1), cross @ inverse
        solved = [_solve(inverse, constant, *problem) for problem in zip(linear, cross, own, strict=True)]
        alphas, duals = (torch.stack(part).float() for part in zip(*solved, strict=True))
        return F.normalize(alphas[:, None] * positives - duals @ self._negatives).numpy()


def _solve(
    inverse: Tensor, constant: Tensor, linear: Tensor, cross: Tensor, own: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the dual variables of one SVM: that of its positive, and those of its negatives (M,).

    This is a primal-dual active set method. The few negatives outside the margin must have a dual variable of 0,
    and each round corrects the shared solution for them.
    """
    free = torch.stack([constant, linear], 1)
    outside = torch.zeros(len(constant), dtype=torch.bool)
    for _ in range(MAX_ROUNDS):
        rows = inverse[outside]
        slack = -torch.linalg.solve(rows[:, outside], free[outside])
        parts = free + rows.T @ slack
        alpha = (1 + cross @ parts[:, 0]) / (own - cross @ parts[:, 1])
        duals = parts[:, 0] + alpha * parts[:, 1]
        changed = duals < 0
        changed[outside] = slack[:, 0] + alpha * slack[:, 1] > 0
        if changed.equal(outside):
            break
        outside = changed
    return alpha, duals.clamp(min=0)
