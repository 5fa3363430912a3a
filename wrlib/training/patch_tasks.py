"""Training an encoder and an aggregator end to end, on pairs of patch subsets.

The first stage of NetRVLAD (Peer et al. 2023): single patches, labelled by their cluster of SIFT descriptors.

Two ways to keep a learned aggregator near a trained mean-pooling model.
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
from wrlib.sampling.patches import PatchBank, dilate, erode
from wrlib.sampling.views import Views
from wrlib.training.distributed import gather

HEAD_WIDTH = 256
COLLAPSED_SPREAD = 0.01
VIEWS_OF_LOSS = {"vicreg": "page", "mixed_infonce": "mixed"}


def is_collapsed(history: pd.DataFrame) -> bool:
    """Whether training ended with all pages at nearly one point, which a falling loss can hide."""
    return len(history) > 0 and history["spread"].tail(5).mean() < COLLAPSED_SPREAD


class PatchBatch(NamedTuple):
    patches: Tensor  # (N, 32, 32), for the N true places of the mask
    mask: Tensor  # (2 × pairs, patches)
    labels: Tensor  # (2 × pairs,)


class PatchTask(nn.Module):
    """Every loss acts through the same small projection head, which retrieval leaves out.

    `model` must be initialised. `loss` is a name or `(embeddings, labels) -> terms or a scalar`. `views` names a
    sampler of `Views`. `erosion` and `dilation` are the chances that a view's ink is thinned or thickened.
    `loss_settings` are further arguments of the loss.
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
        sampler = Views([page.writer for page in bank.pages])
        views = VIEWS_OF_LOSS.get(loss, "writer") if views == "auto" else views
        if pairs < 2 or (sampler.pages if views == "page" else sampler.writers) < 2:
            raise ValueError(
                "training needs a batch_size of at least 2, and at least two writers or unlabelled pages"
            )
        self.sample = getattr(sampler, views)
        with torch.no_grad():
            dimensions = model.eval()(
                bank.sample(2), torch.ones(1, 2, dtype=torch.bool, device=bank.device)
            ).shape[1]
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
        pages, keypoints, mask = self._draw_keypoints(halves)
        if not mask.all():
            pages, keypoints = pages[mask], keypoints[mask]
        patches = self.bank.cut(pages.flatten(), keypoints.flatten())
        for change, chance in self.augmentations:
            if chance:
                chosen = torch.as_tensor(rng.random(len(mask)) < chance, device=mask.device)
                patches = torch.where(
                    chosen.repeat_interleave(mask.sum(1))[:, None, None], change(patches), patches
                )
        return PatchBatch(patches, mask, torch.as_tensor(labels.repeat(2), device=mask.device))

    def forward(self, batch: PatchBatch) -> Terms:
        return self.terms(self.model(batch.patches, batch.mask), batch.labels)

    def terms(self, embeddings: Tensor, labels: Tensor) -> Terms:
        terms = self.loss(gather(self.head(embeddings).float()), gather(labels))
        terms = terms if isinstance(terms, dict) else {"loss": terms}
        # The distance of unit embeddings from their mean: near 0 once they have collapsed to a point.
        spread = F.normalize(embeddings.detach().float(), dim=1).var(0).sum().sqrt()
        scalars = {
            name: value.detach() for name, value in self.model.aggregator.named_parameters() if not value.ndim
        }
        return terms | {"spread": spread} | scalars

    def _draw_keypoints(self, halves: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Pages, keypoints and the mask of those that exist, each (2 × pairs, patches)."""
        device, slots = self.bank.device, 2 * self.patches
        counts = self.bank.counts[halves]
        width = max(int(counts.max()), slots)
        counts_here = torch.as_tensor(counts, device=device)
        # The four halves of a pair take turns down one random order, so no page gives a patch twice.
        absent = torch.arange(width, device=device) >= counts_here[..., None]
        order = (
            (torch.rand(len(halves), 1, 1, width, device=device) + 2 * absent)
            .topk(slots, largest=False)
            .indices
        )
        slot = torch.arange(self.patches, device=device)
        view = torch.arange(2, device=device)[:, None]
        half, turn = slot % 2, 2 * slot + view
        pages = torch.as_tensor(halves, device=device)[:, view, half]
        mask = turn < counts_here[:, view, half]
        return pages.flatten(0, 1), order[:, view, half, turn].flatten(0, 1), mask.flatten(0, 1)


class ClusterTask(nn.Module):
    """`patches` (N, 3) gives the page, the keypoint and the cluster of each patch. `settings` go to `triplet`."""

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
    """KL(reference ‖ embeddings) between each row's softmax over its cosines with the other rows.

    Only similarities are compared, so the two may have different dimensions.
    """
    rows = len(embeddings)
    with torch.autocast(embeddings.device.type, enabled=False):
        units = [F.normalize(side.float(), dim=1) for side in (embeddings, reference)]
        # Rolling each row past its own index drops the diagonal, without a mask that would stall a GPU.
        index = torch.arange(rows, device=embeddings.device)
        others = (index[:, None] + index[1:]) % rows
        own, target = (((unit @ unit.T).gather(1, others) / temperature).log_softmax(1) for unit in units)
        return F.kl_div(own, target, reduction="batchmean", log_target=True)


class ImitationTask(PatchTask):
    """Distillation: adds `kl_weight` times the `neighbour_divergence` from `reference` on the same batch."""

    def __init__(self, *task: Any, reference: PatchModel, kl_weight: float, **settings: Any) -> None:
        super().__init__(*task, **settings)
        self.reference, self.kl_weight = reference.requires_grad_(False), kl_weight

    def forward(self, batch: PatchBatch) -> Terms:
        embeddings = self.model(batch.patches, batch.mask)
        terms = self.terms(embeddings, batch.labels)
        divergence = neighbour_divergence(embeddings, self.reference.eval()(batch.patches, batch.mask))
        return terms | {"loss": terms["loss"] + self.kl_weight * divergence, "divergence": divergence}


class FrozenEncoderTask(PatchTask):
    """Takes the encoder of `reference`, and changes neither its weights nor its normalisation."""

    def __init__(self, *task: Any, reference: PatchModel, **settings: Any) -> None:
        super().__init__(*task, **settings)
        self.model.encoder = reference.encoder.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.encoder.eval()
        return self
