"""What the dense retriever learns without gradients: its two whitenings, and its impostor distribution."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wrlib.models.dense import inked_cells
from wrlib.models.dense_pooling import descriptors
from wrlib.retrieval.dense import DenseRetriever
from wrlib.retrieval.strangers import Strangers, tabulate_strangers
from wrlib.retrieval.whitening import fit_pca_whitening, fit_within_writer_whitening
from wrlib.sampling.streamed_windows import StreamedWindows
from wrlib.sampling.windows import InkWindows

Windows = InkWindows | StreamedWindows
WINDOW = 96, 256  # two lines of a few words
LEAST_STRANGERS = 20  # writers: fewer make too few pairs to say how rare a close one is


def fit_cell_whitening(retriever: DenseRetriever, windows: Windows, dimensions: int, seed: int) -> None:
    """Fit the PCA whitening of cell features on 256 random windows."""
    rng = np.random.default_rng([seed, 1])
    retriever.cell_whitening = None
    batches = (windows.cut(pages, WINDOW, rng) for pages in rng.integers(len(windows), size=(16, 16)))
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
    described = _describe(retriever, windows, pages, WINDOW, rng, jitter=1.0)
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
        for size in ((48, 128), WINDOW)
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
