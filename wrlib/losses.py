"""The training losses that Mattick et al. compare.

Each takes embeddings (N, D) and labels (N,), in which rows 2i and 2i + 1 are two views of the same writer or page.
It returns named scalars for the learning curves, with the total as "loss". Two rows with the same label are a
*positive* pair, and two with different labels a *negative* pair. Only `cross_entropy` needs labels that count from 0.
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
    """InfoNCE: the negative log-likelihood that a row's soft nearest neighbour has the same label.

    With s_ij = exp(cos(x_i, x_j) / temperature), row i costs −log(Σ_positives s_ij / Σ_{j ≠ i} s_ij). The loss is the
    mean over the rows that have a positive. The formula in Mattick et al. is the likelihood itself, without the −log.
    """
    positive, negative = _pairs(labels)
    logits = _cosines(embeddings) / temperature
    lowest = torch.finfo(logits.dtype).min
    among_all = logits.masked_fill(~(positive | negative), lowest).logsumexp(1)
    among_positives = logits.masked_fill(~positive, lowest).logsumexp(1)
    anchors = positive.any(1)
    return {"loss": torch.where(anchors, among_all - among_positives, 0).sum() / anchors.sum()}


def triplet(embeddings: Tensor, labels: Tensor, margin: NonNegativeFloat = 0.2) -> Terms:
    """Triplet loss: max(0, d(anchor, positive) − d(anchor, negative) + margin), for all triplets in the batch.

    d is the squared distance between unit-length embeddings. The loss is the mean over the triplets that violate the
    margin, and "violated" is their fraction. Most triplets soon satisfy the margin, so a mean over all would fade to
    nothing.
    """
    positive, negative = _pairs(labels)
    distances = 2 - 2 * _cosines(embeddings)
    # Once an anchor's negatives are sorted by distance, those that violate the margin come first, and a
    # cumulative sum gives their total. This takes N² memory, where listing the triplets would take N³.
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
    """VICReg (Bardes et al. 2022), which needs no labels: the sum of three terms with these `weights`.

        invariance   the mean squared difference between the two views of each pair
        variance     the mean over the dimensions of max(0, 1 − standard deviation over the batch)
        covariance   the sum of the squared off-diagonal entries of the batch's covariance matrix, divided by D

    The last two are computed for the first views and for the second views. The two covariance terms are added. The two
    variance terms are averaged, as in the authors' code, although their paper adds them.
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
    """Classify the writer: the cross-entropy of softmax(W x), plus `centre_weight` times the centre loss.

    `classifier` is W, and `centres` holds a point for each writer; both are (writers, D). The centre loss is the mean
    squared difference between the entries of an embedding and those of its writer's centre.
    """
    terms = {
        "classification": F.cross_entropy(F.linear(embeddings, classifier).float(), labels),
        "centre": F.mse_loss(embeddings.float(), centres[labels]),
    }
    return {"loss": terms["classification"] + centre_weight * terms["centre"], **terms}


class CrossEntropy(nn.Module):
    """`cross_entropy` as a module, which holds the classifier and the centres as parameters."""

    def __init__(self, dimensions: int, writers: int, centre_weight: NonNegativeFloat = 0.1) -> None:
        super().__init__()
        self.centre_weight = centre_weight
        self.classifier = nn.Parameter(torch.randn(writers, dimensions) / dimensions**0.5)
        self.centres = nn.Parameter(torch.zeros(writers, dimensions))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Terms:
        return cross_entropy(embeddings, labels, self.classifier, self.centres, self.centre_weight)


# The names by which study files refer to the losses. A class is built with (dimensions, writers).
# Mixed InfoNCE differs from InfoNCE only in its batches, which `Views.mixed` draws.
LOSSES: dict[str, Callable[..., Any]] = {
    "cross_entropy": CrossEntropy,
    "vicreg": vicreg,
    "infonce": infonce,
    "mixed_infonce": infonce,
    "triplet": triplet,
}


def build_loss(loss: Any, dimensions: int, writers: int, settings: Mapping[str, Any] | None = None) -> Any:
    """Return the loss as a callable of embeddings and labels, with its `settings`, such as a margin, filled in."""
    if isinstance(loss, type):
        return loss(dimensions, writers, **settings or {})
    return partial(loss, **settings) if settings else loss


def _cosines(embeddings: Tensor) -> Tensor:
    with torch.autocast(embeddings.device.type, enabled=False):
        unit = F.normalize(embeddings.float(), dim=1)
        return unit @ unit.T


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return masks (N, N) of the positive and of the negative pairs."""
    negative = labels[:, None] != labels
    positive = (~negative).fill_diagonal_(False)
    if not positive.any():
        raise ValueError("no two members of the batch share a label, so the loss has no positive pair")
    return positive, negative
