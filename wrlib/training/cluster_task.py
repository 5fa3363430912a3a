"""The first stage of NetRVLAD (Peer et al. 2023): single patches, labelled by their cluster of SIFT descriptors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wrlib.losses import Terms, triplet
from wrlib.models.patch_model import PatchModel
from wrlib.sampling.patches import PatchBank
from wrlib.sampling.views import Views
from wrlib.training.distributed import gather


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
