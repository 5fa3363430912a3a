"""Tasks for the training loop that train a patch model.

`PatchTask` is the training of Mattick et al.: the encoder and the aggregator learn together, on pairs of views.
A view is a random subset of a page's patches. `ClusterTask` trains the NetRVLAD baseline. `ImitationTask` and
`FrozenEncoderTask` test the paper's suggestion to keep a learned aggregator close to a mean-pooling model.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.io.plugins import resolve
from wrlib.losses import LOSSES, Terms, build_loss, triplet
from wrlib.models.patch_model import PatchModel
from wrlib.pages.collections import writers_of
from wrlib.sampling.patches import PatchBank, dilate, erode
from wrlib.sampling.views import Views
from wrlib.training.distributed import gather

HEAD_WIDTH = 256  # the default width of both layers of the projection head
COLLAPSED_SPREAD = 0.01  # unit-length embeddings that lie this close to their mean count as a single point
VIEWS_OF_LOSS = {"vicreg": "page", "mixed_infonce": "mixed"}  # every other loss uses `Views.writer`


def is_collapsed(history: pd.DataFrame) -> bool:
    """Return whether training ended with all embeddings at nearly one point, which a falling loss can hide."""
    return len(history) > 0 and history["spread"].tail(5).mean() < COLLAPSED_SPREAD


class PatchBatch(NamedTuple):
    patches: Tensor  # (N, 32, 32), for the N true places of the mask
    mask: Tensor  # (2 × pairs, patches); rows 2i and 2i + 1 are the two views of pair i
    labels: Tensor  # (2 × pairs,)


class PatchTask(nn.Module):
    """Train an initialised `model` on batches of `pairs` pairs of views, with `patches` patches in each view.

    `loss` is a name in `LOSSES`, or a function from embeddings and labels to named terms or a scalar, and
    `loss_settings` are its further arguments. Every loss sees the embeddings through the same two-layer projection
    head, so that runs differ in nothing but the loss. Retrieval leaves the head out.

    `views` names the method of `Views` that draws the pairs; "auto" takes the one that suits the loss.
    `erosion` and `dilation` are the probabilities that the strokes of a view are thinned or thickened.
    """

    def __init__(
        self,
        model: PatchModel,
        bank: PatchBank,
        loss: Any,
        pairs: int = 32,
        patches: int = 16,
        views: str = "auto",
        erosion: float = 0.0,
        dilation: float = 0.0,
        loss_settings: Mapping[str, Any] | None = None,
        head_width: int = HEAD_WIDTH,
    ) -> None:
        super().__init__()
        self.model, self.bank, self.pairs, self.patches = model, bank, pairs, patches
        self.augmentations = [(erode, erosion), (dilate, dilation)]
        sampler = Views(writers_of(bank.pages))
        views = VIEWS_OF_LOSS.get(loss, "writer") if views == "auto" else views
        if pairs < 2 or (sampler.pages if views == "page" else sampler.writers) < 2:
            raise ValueError(
                "training needs a batch_size of at least 2, and at least two writers or unlabelled pages"
            )
        self.sample = getattr(sampler, views)
        with torch.no_grad():
            mask = torch.ones(1, 2, dtype=torch.bool, device=bank.device)
            dimensions = model.eval()(bank.sample(2), mask).shape[1]
        self.head = nn.Sequential(
            nn.Linear(dimensions, head_width, bias=False),
            nn.BatchNorm1d(head_width),
            nn.ReLU(),
            nn.Linear(head_width, head_width),
        )
        classes = sampler.pages if views == "page" else sampler.writers
        self.loss = build_loss(resolve(loss, LOSSES), head_width, classes, loss_settings)

    def batch(self, step: int, rng: np.random.Generator) -> PatchBatch:
        halves, labels = self.sample(self.pairs, rng)
        pages, keypoints, present = self._draw_keypoints(halves, rng)
        patches = self.bank.cut(pages[present], keypoints[present])
        for change, chance in self.augmentations:
            if chance:
                chosen = np.flatnonzero((rng.random(len(present)) < chance).repeat(present.sum(1)))
                rows = torch.as_tensor(chosen, device=patches.device)
                patches[rows] = change(patches[rows])
        mask, labels = (
            torch.as_tensor(array, device=patches.device) for array in (present, labels.repeat(2))
        )
        return PatchBatch(patches, mask, labels)

    def forward(self, batch: PatchBatch) -> Terms:
        return self.terms(self.model(batch.patches, batch.mask), batch.labels)

    def terms(self, embeddings: Tensor, labels: Tensor) -> Terms:
        """Return the loss's terms, with `spread` and the aggregator's scalar parameters for the learning curves.

        `spread` is the root mean square distance of the unit-length embeddings from their mean.
        """
        terms = self.loss(gather(self.head(embeddings).float()), gather(labels))
        terms = terms if isinstance(terms, dict) else {"loss": terms}
        units = F.normalize(embeddings.detach().float(), dim=1)
        spread = (units - units.mean(0)).norm() / (len(units) - 1) ** 0.5
        scalars = {
            name: value.detach() for name, value in self.model.aggregator.named_parameters() if not value.ndim
        }
        return terms | {"spread": spread} | scalars

    def _draw_keypoints(self, halves: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return the page and keypoint of each patch, and whether it exists, each as (2 × pairs, patches).

        `halves` comes from a sampler of `Views`. A page's keypoints are shuffled and dealt alternately to the two
        views of a pair, so they never share a patch. A page with too few keypoints leaves places empty.
        """
        place = np.arange(self.patches)
        pages, turns = halves[:, :, place % 2], 2 * place + np.arange(2)[:, None]
        keypoints, present = np.zeros_like(pages), turns < self.bank.counts[pages]
        for pair in range(len(pages)):
            for page in sorted(set(halves[pair].flat)):
                count, own = self.bank.counts[page], (pages[pair] == page) & present[pair]
                keypoints[pair, own] = rng.choice(count, min(count, turns.size), replace=False)[turns[own]]
        return tuple(array.reshape(-1, self.patches) for array in (pages, keypoints, present))


class ClusterTask(nn.Module):
    """The first stage of NetRVLAD (Peer et al. 2023): the triplet loss on single patches, without writer labels.

    A patch's label is the cluster of its SIFT descriptor. Each row of `patches` (N, 3) holds a patch's page,
    keypoint and cluster. `settings` are passed to `triplet`.
    """

    def __init__(
        self, model: PatchModel, bank: PatchBank, patches: np.ndarray, pairs: int, **settings: Any
    ) -> None:
        super().__init__()
        self.model, self.bank, self.patches, self.pairs = model, bank, patches, pairs
        self.settings = settings
        self.views = Views(patches[:, 2].tolist())

    def batch(self, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows, _ = self.views.writer(self.pairs, rng)
        pages, keypoints, clusters = self.patches[rows[..., 0].ravel()].T
        return self.bank.cut(pages, keypoints), torch.as_tensor(clusters, device=self.bank.device)

    def forward(self, batch: tuple[Tensor, Tensor]) -> Terms:
        patches, clusters = batch
        encodings = self.model(patches, torch.ones(len(patches), 1, dtype=torch.bool, device=patches.device))
        return triplet(gather(encodings), gather(clusters), **self.settings)


def neighbour_divergence(embeddings: Tensor, reference: Tensor, temperature: float = 0.1) -> Tensor:
    """Return how far the neighbours among `embeddings` (N, D) differ from those among `reference` (N, E).

    Each row defines a distribution over the other rows, softmax(cosine / temperature). The result is the mean
    over the rows of KL(reference ‖ embeddings).
    """
    rows = len(embeddings)
    with torch.autocast(embeddings.device.type, enabled=False):
        units = [F.normalize(side.float(), dim=1) for side in (embeddings, reference)]
        # Indices drop the diagonal here, because indexing with a mask would make a GPU wait.
        index = torch.arange(rows, device=embeddings.device)
        others = (index[:, None] + index[1:]) % rows
        own, target = (((unit @ unit.T).gather(1, others) / temperature).log_softmax(1) for unit in units)
        return F.kl_div(own, target, reduction="batchmean", log_target=True)


class ImitationTask(PatchTask):
    """Distillation: add to the loss `kl_weight` times the `neighbour_divergence` from the model `reference`."""

    def __init__(self, *task: Any, reference: PatchModel, kl_weight: float, **settings: Any) -> None:
        super().__init__(*task, **settings)
        self.reference, self.kl_weight = reference.requires_grad_(False), kl_weight

    def forward(self, batch: PatchBatch) -> Terms:
        embeddings = self.model(batch.patches, batch.mask)
        terms = self.terms(embeddings, batch.labels)
        divergence = neighbour_divergence(embeddings, self.reference.eval()(batch.patches, batch.mask))
        return terms | {"loss": terms["loss"] + self.kl_weight * divergence, "divergence": divergence}


class FrozenEncoderTask(PatchTask):
    """Train the aggregator alone, on the encoder of `reference`, whose weights and statistics stay fixed."""

    def __init__(self, *task: Any, reference: PatchModel, **settings: Any) -> None:
        super().__init__(*task, **settings)
        self.model.encoder = reference.encoder.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.encoder.eval()
        return self
