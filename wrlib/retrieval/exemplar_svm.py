"""Exemplar SVMs: a page becomes the weights of a linear SVM that tells it from all the training pages.

All the SVMs share their negatives, so they are solved together in the dual, on one Gram matrix. The problem is
that of scikit-learn's `LinearSVC(C=cost, class_weight="balanced")`: squared hinge, and a regularised bias.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MAX_ROUNDS = 50


class ExemplarSvms:
    """Factors the Gram matrix of the negatives (M, D) once, for any number of pages."""

    def __init__(self, negatives: np.ndarray, cost: float = 1000.0) -> None:
        self._negatives, count = torch.as_tensor(negatives).float(), len(negatives)
        # The squared hinge adds 1 / (2 × cost × class weight) to the diagonal; the bias adds 1 to every entry.
        self._own_ridge = 1 / (cost * (count + 1))
        gram = (self._negatives @ self._negatives.T).double() + 1
        gram += torch.eye(count) * (count * self._own_ridge)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    def __call__(self, pages: np.ndarray) -> np.ndarray:
        """Pages (N, D) -> the unit weights of their SVMs (N, D)."""
        positives, inverse = torch.as_tensor(pages).float(), self._inverse
        cross = (positives @ self._negatives.T).double() + 1
        own = positives.square().sum(1).double() + 1 + self._own_ridge
        # Where every negative is a support vector, their duals are `constant` + α × `linear`, α being the page's.
        constant, linear = inverse.sum(1), cross @ inverse
        solved = [_solve(inverse, constant, *problem) for problem in zip(linear, cross, own, strict=True)]
        alphas, duals = (torch.stack(part).float() for part in zip(*solved, strict=True))
        return F.normalize(alphas[:, None] * positives - duals @ self._negatives).numpy()


def exemplar_svms(pages: np.ndarray, negatives: np.ndarray, cost: float = 1000.0) -> np.ndarray:
    """Pages (N, D) and negatives (M, D) -> the unit weights (N, D)."""
    return ExemplarSvms(negatives, cost)(pages)


def _solve(
    inverse: Tensor, constant: Tensor, linear: Tensor, cross: Tensor, own: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve one SVM by a primal-dual active set method: its positive's dual, and its negatives' duals (M,).

    The few negatives beyond the margin are taken out of the shared inverse.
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
