"""What `PatchRetriever` gives at each of several numbers of patches, with every patch encoded only once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from wrlib.io.compute import Compute
from wrlib.models.patch_model import PatchModel
from wrlib.retrieval.patch_embedding import drawn_keypoints, patches_at_once, pooled
from wrlib.retrieval.whitening import fit_pca_whitening
from wrlib.sampling.patches import PatchBank


class Descriptors(NamedTuple):
    """Whitened page descriptors (pages, D), from one subset of patches and as the mean over several."""

    single: np.ndarray
    ensemble: np.ndarray


def descriptors_by_count(
    model: PatchModel,
    compute: Compute,
    training: PatchBank,
    test: PatchBank,
    counts: Sequence[int],
    ensemble: int,
    whitening: int,
) -> dict[int, Descriptors]:
    """The test pages' descriptors. Each count has its own whitening, fitted on the training pages."""
    halves = _embeddings(model, compute, training, counts, 1, halves=True)
    found = {}
    for count, pages in _embeddings(model, compute, test, counts, ensemble).items():
        whiten = fit_pca_whitening(np.concatenate(halves[count]), whitening)
        subsets = np.stack(pages)
        found[count] = Descriptors(whiten(subsets[:, 0]), whiten(subsets.mean(1)))
    return found


@torch.no_grad()
def _embeddings(
    model: PatchModel,
    compute: Compute,
    bank: PatchBank,
    counts: Sequence[int],
    draws: int,
    halves: bool = False,
) -> dict[int, list[np.ndarray]]:
    """For each count and page, a row for each draw, or for each of its halves."""
    model.eval()
    found: dict[int, list[np.ndarray]] = {count: [] for count in counts}
    for page, keypoints in enumerate(bank.counts):
        drawn = np.stack([drawn_keypoints(keypoints, draw, max(counts)) for draw in range(draws)])
        needed, places = torch.as_tensor(drawn, device=bank.device).unique(return_inverse=True)
        batches = bank.cut(torch.full_like(needed, page), needed).split(patches_at_once(bank.device))
        with compute.autocast():
            features = torch.cat([model.encoder(batch.float()).float() for batch in batches])[places]
            mask = torch.ones_like(places, dtype=torch.bool)
            for count, pages in found.items():
                pages.append(pooled(model, features[:, :count], mask[:, :count], halves))
    return found
