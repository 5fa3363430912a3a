"""Training the dense network on pairs of windows by one writer.

What the dense retriever learns without gradients: its two whitenings, and its impostor distribution.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.dense.network import DenseNetwork, descriptors, inked_cells, pooled_sums
from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.strangers import Strangers, tabulate_strangers
from wrlib.dense.training.windows import InkWindows, StreamedWindows
from wrlib.losses import Terms, infonce
from wrlib.retrieval.whitening import fit_pca_whitening, fit_within_writer_whitening
from wrlib.sampling.views import Views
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


Windows = InkWindows | StreamedWindows
FITTING_WINDOW = 96, 256  # two lines of a few words
LEAST_STRANGERS = 20  # writers: fewer make too few pairs to say how rare a close one is


def fit_cell_whitening(retriever: DenseRetriever, windows: Windows, dimensions: int, seed: int) -> None:
    """Fit the PCA whitening of cell features on 256 random windows."""
    rng = np.random.default_rng([seed, 1])
    retriever.cell_whitening = None
    batches = (windows.cut(pages, FITTING_WINDOW, rng) for pages in rng.integers(len(windows), size=(16, 16)))
    cells = [retriever.cells(ink).flatten(1, 2)[inked_cells(ink)] for ink in batches]
    retriever.cell_whitening = fit_pca_whitening(torch.cat(cells), dimensions)


def fit_page_whitening(
    retriever: DenseRetriever,
    windows: Windows,
    writers: Sequence[str],
    kind: str,
    count: int,
    rank: int,
    ridge: float,
    seed: int,
) -> None:
    """Fit WCCN (`kind` "within") or PCA whitening on the descriptors of `count` augmented windows."""
    rng = np.random.default_rng([seed, 2])
    # Without labels a page is a writer, so each page that is used needs several windows to vary at all.
    pages = np.resize(rng.permutation(len(windows))[: max(1, count // 4)], count)
    described = _describe(retriever, windows, pages, FITTING_WINDOW, rng, jitter=1.0)
    if kind == "within":
        retriever.whitening = fit_within_writer_whitening(described, np.asarray(writers)[pages], rank, ridge)
    else:
        retriever.whitening = fit_pca_whitening(described, rank)


def embed_windows(
    retriever: DenseRetriever, windows: Windows, size: tuple[int, int], draw: int
) -> np.ndarray:
    """Embed one random window of each page. The same `draw` gives every retriever the same windows."""
    rng = np.random.default_rng([draw, 3])
    pages = np.arange(len(windows))
    return retriever.whiten(_describe(retriever, windows, pages, size, rng, jitter=0.0))


def fit_strangers(
    retriever: DenseRetriever,
    inks: Sequence[np.ndarray],
    writers: Sequence[str],
    windows: Windows | None = None,
) -> Strangers | None:
    """Tabulate impostor similarities between held-out writers, for words, lines, pages and several pages.

    `windows` are those of the same pages, as the retriever's network sees them.
    """
    if len(set(writers)) < LEAST_STRANGERS:
        return None
    windows, labels = windows or InkWindows(inks, retriever.compute.device), np.asarray(writers)
    density, names = np.median([ink.mean() for ink in inks]), sorted(set(writers))
    by_writer = [[ink for ink, writer in zip(inks, writers, strict=True) if writer == name] for name in names]

    def apart(embeddings: np.ndarray, owners: np.ndarray) -> np.ndarray:
        return (embeddings @ embeddings.T)[owners[:, None] != owners]

    samples = [
        (density * size[0] * size[1], apart(embed_windows(retriever, windows, size, 0), labels))
        for size in ((48, 128), FITTING_WINDOW)
    ]
    samples.append((np.median([ink.sum() for ink in inks]), apart(retriever.embed(inks), labels)))
    together = np.stack([retriever.embed_together(pages) for pages in by_writer])
    samples.append(
        (np.median([sum(map(np.sum, pages)) for pages in by_writer]), apart(together, np.array(names)))
    )
    return tabulate_strangers(samples)


def _describe(
    retriever: DenseRetriever,
    windows: Windows,
    pages: np.ndarray,
    size: tuple[int, int],
    rng: np.random.Generator,
    jitter: float,
) -> Tensor:
    batches = (pages[start : start + 32] for start in range(0, len(pages), 32))
    cut = (windows.cut(batch, size, rng, jitter) for batch in batches)
    return torch.cat([descriptors(retriever.window_sums(ink)) for ink in cut])
