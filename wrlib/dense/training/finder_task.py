"""Training the finder on windows of scans whose text lines are marked."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.dense.finder import FinderNetwork
from wrlib.dense.training.marked_windows import random_window
from wrlib.dense.training.windows import PageStore
from wrlib.dense.writing import local_contrast
from wrlib.losses import Terms

SIZE_WEIGHT = 3.0


class FinderBatch(NamedTuple):
    contrast: Tensor  # (N, 1, side, side)
    sizes: Tensor  # (N, side / 8, side / 8): of the script in pixels, and 0 where there is none
    turns: Tensor  # (N,)
    negative: Tensor  # (N,)


class FinderTask(nn.Module):
    """`store` holds marked pages. Size, orientation and polarity are learned on the written cells alone."""

    def __init__(self, network: FinderNetwork, store: PageStore, batch_size: int) -> None:
        super().__init__()
        self.network, self.store, self.batch_size = network, store, batch_size

    def batch(self, step: int, rng: np.random.Generator) -> FinderBatch:
        windows = [random_window(self.store, rng) for _ in range(self.batch_size)]
        parts = (
            [local_contrast(window.grey)[None] for window in windows],
            [window.sizes[1::2, 1::2] for window in windows],
            [window.turns for window in windows],
            [window.negative for window in windows],
        )
        device = self.network.heads.weight.device
        return FinderBatch(*(torch.from_numpy(np.array(part)).to(device) for part in parts))

    def forward(self, batch: FinderBatch) -> Terms:
        maps, written = self.network(batch.contrast), batch.sizes > 0

        def where_written(losses: Tensor) -> Tensor:
            return (losses * written).sum() / written.sum().clamp(min=1)

        turns, negative = (label[:, None, None].expand_as(written) for label in (batch.turns, batch.negative))
        log_sizes = batch.sizes.clamp(min=1).log()
        terms = {
            "writing": F.binary_cross_entropy_with_logits(maps.writing, written.float()),
            "size": where_written(F.smooth_l1_loss(maps.log_size, log_sizes, reduction="none", beta=0.1)),
            "turns": where_written(F.cross_entropy(maps.turns, turns, reduction="none")),
            "negative": where_written(
                F.binary_cross_entropy_with_logits(maps.negative, negative.float(), reduction="none")
            ),
        }
        loss = 4 * terms["writing"] + SIZE_WEIGHT * terms["size"] + terms["turns"] + 0.3 * terms["negative"]
        return {"loss": loss, **terms}
