"""Training the dense network on pairs of windows by one writer."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.losses import Terms, infonce
from wrlib.models.dense import DenseNetwork, inked_cells
from wrlib.models.dense_pooling import descriptors, pooled_sums
from wrlib.sampling.streamed_windows import StreamedWindows
from wrlib.sampling.views import Views
from wrlib.sampling.windows import InkWindows
from wrlib.training.distributed import gather

WINDOW = 64, 128
TRAINING_CHANNELS = 64  # of a cell, where training pools in second order


def invented_hands(reshaped: bool, mirrored: bool) -> np.ndarray:
    """Warps (K, 2, 2), the identity first, that each turn a writer into another: new writers for free."""
    slants, stretches = ((0, -0.3, 0.3), (1, 0.75, 1.33)) if reshaped else ((0,), (1,))
    flips = (1, -1) if mirrored else (1,)
    choices = itertools.product(slants, stretches, flips, flips)
    return np.array(
        [[[down, 0], [slant, across * stretch]] for slant, stretch, down, across in choices], float
    )


class DenseTask(nn.Module):
    """Supervised InfoNCE on pooled windows, through a projection head that retrieval drops.

    `writers` has one label for each page of `windows`; without labels, give each page its own. Each writer is
    drawn equally often or, with `by_page`, in proportion to their pages. `flipped` is the share of batches that
    are mirrored or turned over as a whole, which shows the network new letters and keeps impostors hard.
    """

    def __init__(
        self,
        network: DenseNetwork,
        windows: InkWindows | StreamedWindows,
        writers: Sequence[str],
        pairs: int,
        warps: np.ndarray,
        jitter: float = 1.0,
        second_order: bool = True,
        temperature: float = 0.1,
        by_page: bool = False,
        flipped: float = 0.0,
    ) -> None:
        super().__init__()
        self.network, self.windows, self.views = network, windows, Views(writers)
        self.pairs, self.warps, self.jitter = pairs, warps, jitter
        self.second_order, self.temperature, self.flipped = second_order, temperature, flipped
        self.labels = np.unique(writers, return_inverse=True)[1] if by_page else None
        if pairs < 2 or self.views.writers < 2:
            raise ValueError("training needs a batch_size of at least 2, and at least two writers or pages")
        channels = TRAINING_CHANNELS if second_order else network.channels
        self.reduce = nn.Linear(network.channels, channels) if second_order else nn.Identity()
        size = channels * (channels + 1) // 2 if second_order else channels
        self.head = nn.Sequential(
            nn.Linear(size, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 256)
        )

    def batch(self, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        pages, writers = self._pairs(rng)
        # A quarter of the pairs stay as they were written.
        hands = rng.integers(len(self.warps), size=self.pairs) * (rng.random(self.pairs) > 0.25)
        ink = self.windows.cut(pages.ravel(), WINDOW, rng, self.jitter, self.warps[hands.repeat(2)])
        if self.flipped and rng.random() < self.flipped:
            ink = ink.flip([(2,), (3,), (2, 3)][rng.integers(3)])
        return ink, torch.as_tensor((writers * len(self.warps) + hands).repeat(2), device=ink.device)

    def example(self, count: int) -> Tensor:
        """The first windows (count, H, W) of a batch, to look at."""
        return self.batch(0, np.random.default_rng(0))[0][:count, 0]

    def forward(self, batch: tuple[Tensor, Tensor]) -> Terms:
        ink, labels = batch
        cells = self.reduce(self.network(ink).flatten(1, 2)).float()
        with torch.autocast(ink.device.type, enabled=False):
            cells = F.normalize(cells, dim=2) if self.second_order else cells
            pooled = descriptors(pooled_sums(cells, inked_cells(ink), self.second_order))
        return infonce(gather(self.head(pooled).float()), gather(labels), self.temperature)

    def _pairs(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Pages (pairs, 2) by one writer each, and those writers."""
        if self.labels is None:
            pages, writers = self.views.writer(self.pairs, rng)
            return pages[..., 0], writers
        writers = rng.choice(self.labels, self.pairs)
        own = (np.flatnonzero(self.labels == writer) for writer in writers)
        return np.array([np.resize(rng.permutation(pages), 2) for pages in own]), writers
