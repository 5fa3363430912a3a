"""Two ways to keep a learned aggregator near a trained mean-pooling model."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.losses import Terms
from wrlib.models.patch_model import PatchModel
from wrlib.training.patch_task import PatchBatch, PatchTask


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
