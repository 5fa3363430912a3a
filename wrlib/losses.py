"""Losses on a batch of embeddings (N, D) and labels (N,), in which rows 2i and 2i + 1 are two views of one thing.

Each returns its named terms, with the total as "loss". Labels are only compared, so their values don't matter,
except to the classifier of `cross_entropy`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

Terms = dict[str, Tensor]


def infonce(embeddings: Tensor, labels: Tensor, temperature: PositiveFloat = 0.1) -> Terms:
    """InfoNCE: the negative log-likelihood that a row's soft nearest neighbour has its label."""
    positive, negative = _pairs(labels)
    logits = _cosines(embeddings) / temperature
    lowest = torch.finfo(logits.dtype).min
    among_all = logits.masked_fill(~(positive | negative), lowest).logsumexp(1)
    among_positives = logits.masked_fill(~positive, lowest).logsumexp(1)
    anchors = positive.any(1)
    return {"loss": torch.where(anchors, among_all - among_positives, 0).sum() / anchors.sum()}


def triplet(embeddings: Tensor, labels: Tensor, margin: NonNegativeFloat = 0.2) -> Terms:
    """Triplet loss: the hinge on squared distances between unit vectors, averaged over the triplets that violate it.

    Averaging over all triplets would let the easy ones, soon nearly all, shrink the gradient to nothing.
    """
    positive, negative = _pairs(labels)
    distances = 2 - 2 * _cosines(embeddings)
    # With each anchor's negatives sorted, those that violate a positive's margin are a prefix, and a
    # running sum gives their total: N × N memory, where listing the triplets takes N × N × N.
    sorted_negatives = distances.masked_fill(~negative, 8 + margin).sort(1).values
    totals = F.pad(sorted_negatives.cumsum(1), (1, 0))
    reach = distances + margin
    violations = torch.searchsorted(sorted_negatives.detach(), reach.detach()) * positive
    hinges = violations * reach - totals.gather(1, violations)
    triplets = (positive.sum(1) * negative.sum(1)).sum()
    return {
        "loss": hinges.sum() / violations.sum().clamp(min=1),
        "violated": violations.sum() / triplets.clamp(min=1),
    }


def vicreg(
    embeddings: Tensor, labels: Tensor | None = None, weights: tuple[float, float, float] = (25.0, 25.0, 1.0)
) -> Terms:
    """VICReg: invariance, variance and covariance (Bardes et al. 2022). The labels are never read.

    The two views' variance terms are averaged, as in the authors' code; their paper adds them.
    """
    views = embeddings.float().unflatten(0, (-1, 2)).transpose(0, 1)
    _, pairs, dimensions = views.shape
    if pairs < 2:
        raise ValueError("VICReg needs at least two pairs in a batch: raise batch_size")
    centred = views - views.mean(1, keepdim=True)
    with torch.autocast(views.device.type, enabled=False):
        covariances = centred.mT @ centred / (pairs - 1)
    variances = covariances.diagonal(dim1=1, dim2=2)
    terms = {
        "invariance": F.mse_loss(views[0], views[1]),
        "variance": F.relu(1 - (variances + 1e-4).sqrt()).mean(),
        "covariance": (covariances - variances.diag_embed()).square().sum() / dimensions,
    }
    total = torch.stack([weight * term for weight, term in zip(weights, terms.values(), strict=True)]).sum()
    return {"loss": total, **terms}


def cross_entropy(
    embeddings: Tensor,
    labels: Tensor,
    classifier: Tensor,
    centres: Tensor,
    centre_weight: NonNegativeFloat = 0.1,
) -> Terms:
    """Softmax over the writers, without bias, plus centre loss: the mean squared offset from the writer's centre."""
    terms = {
        "classification": F.cross_entropy(F.linear(embeddings, classifier).float(), labels),
        "centre": F.mse_loss(embeddings.float(), centres[labels]),
    }
    return {"loss": terms["classification"] + centre_weight * terms["centre"], **terms}


class CrossEntropy(nn.Module):
    """`cross_entropy` with the two matrices that it learns."""

    def __init__(self, dimensions: int, writers: int, centre_weight: NonNegativeFloat = 0.1) -> None:
        super().__init__()
        self.centre_weight = centre_weight
        self.classifier = nn.Parameter(torch.randn(writers, dimensions) / dimensions**0.5)
        self.centres = nn.Parameter(torch.zeros(writers, dimensions))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Terms:
        return cross_entropy(embeddings, labels, self.classifier, self.centres, self.centre_weight)


# A function is used as it is; a class is built with (dimensions, writers). Mixed InfoNCE differs from
# InfoNCE only in its batches.
LOSSES: dict[str, Callable[..., Any]] = {
    "cross_entropy": CrossEntropy,
    "vicreg": vicreg,
    "infonce": infonce,
    "mixed_infonce": infonce,
    "triplet": triplet,
}


def build_loss(loss: Any, dimensions: int, writers: int, settings: Mapping[str, Any] | None = None) -> Any:
    """A function `(embeddings, labels)` with its own `settings`, such as a margin, filled in."""
    if isinstance(loss, type):
        return loss(dimensions, writers, **settings or {})
    return partial(loss, **settings) if settings else loss


def _cosines(embeddings: Tensor) -> Tensor:
    with torch.autocast(embeddings.device.type, enabled=False):
        unit = F.normalize(embeddings.float(), dim=1)
        return unit @ unit.T


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Masks (N, N) of the positive and the negative pairs."""
    negative = labels[:, None] != labels
    positive = (~negative).fill_diagonal_(False)
    if not positive.any():
        raise ValueError("no two members of the batch share a label, so the loss has no positive pair")
    return positive, negative
