"""Tasks for the training loop from Studer et al.: classification, writer retrieval by triplets, and segmentation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.losses import Terms
from wrlib.models.classifiers import Classifier
from wrlib.models.segmenters import Segmenter
from wrlib.sampling.pictures import Pictures, random_crop
from wrlib.sampling.views import Views
from wrlib.training.distributed import rank, world_size

TRIPLET_MARGIN = 2.0


class ImageTask(nn.Module):
    """What the three tasks share: a model, and the size of its batches."""

    def __init__(self, model: Classifier | Segmenter, batch_size: int) -> None:
        super().__init__()
        if batch_size < 2:
            raise ValueError("batch_size must be at least 2, for batch normalisation")
        self.model, self.batch_size = model, batch_size

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class ClassTask(ImageTask):
    """Classification by cross-entropy. With `balance`, each class is weighted by the inverse of its size.

    Each epoch is a new permutation of the pictures. A batch may span two epochs, so that none is short.
    """

    model: Classifier
    class_weights: Tensor

    def __init__(
        self,
        model: Classifier,
        pictures: Pictures,
        labels: np.ndarray,
        batch_size: int,
        balance: bool,
        seed: int,
    ) -> None:
        super().__init__(model, batch_size)
        self.pictures, self.labels, self.seed = pictures, labels, seed
        counts = torch.as_tensor(np.bincount(labels)).clamp(min=1)
        self.register_buffer("class_weights", 1 / counts if balance else torch.ones(len(counts)))

    def batch(self, step: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        epoch, start = divmod((step * world_size() + rank()) * self.batch_size, len(self.labels))
        epochs = range(epoch, epoch + (start + self.batch_size - 1) // len(self.labels) + 1)
        order = np.concatenate(
            [np.random.default_rng([self.seed, e]).permutation(len(self.labels)) for e in epochs]
        )
        chosen = order[start : start + self.batch_size]
        labels = torch.as_tensor(self.labels[chosen], device=self.device)
        return self.pictures.random_views(chosen, rng).to(self.device), labels

    def forward(self, batch: tuple[Tensor, Tensor]) -> Terms:
        pictures, labels = batch
        losses = [
            w * F.cross_entropy(scores, labels, self.class_weights)
            for w, scores in self.model.heads(pictures)
        ]
        return {"loss": torch.stack(losses).sum()}


class TripletTask(ImageTask):
    """Writer retrieval by the triplet loss max(0, ‖anchor − positive‖ − ‖anchor − negative‖ + margin).

    The embeddings are not normalised. Each step draws `batch_size` new triplets of crops, from writers drawn uniformly.
    """

    model: Classifier

    def __init__(
        self,
        model: Classifier,
        pictures: Pictures,
        writers: Sequence[str],
        batch_size: int,
        margin: float = TRIPLET_MARGIN,
    ) -> None:
        super().__init__(model, batch_size)
        self.pictures, self.views, self.margin = pictures, Views(writers), margin

    def batch(self, step: int, rng: np.random.Generator) -> Tensor:
        pages = self.views.triplets(self.batch_size, rng).ravel()
        return self.pictures.random_views(pages, rng).to(self.device)

    def forward(self, crops: Tensor) -> Terms:
        losses = [
            weight * F.triplet_margin_loss(rows[0::3], rows[1::3], rows[2::3], self.margin)
            for weight, rows in self.model.heads(crops)
        ]
        return {"loss": torch.stack(losses).sum()}


class PixelTask(ImageTask):
    """Segmentation by cross-entropy on random crops. Each of `sheets` is a page (H, W, 4) of RGB and class numbers."""

    def __init__(self, model: Segmenter, sheets: Sequence[np.ndarray], batch_size: int) -> None:
        super().__init__(model, batch_size)
        self.sheets = sheets

    def batch(self, step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.integers(len(self.sheets), size=self.batch_size)
        crops = [random_crop(self.sheets[sheet], self.model.side, rng) for sheet in chosen]
        return torch.from_numpy(np.stack(crops)).to(self.device)

    def forward(self, crops: Tensor) -> Terms:
        return {"loss": F.cross_entropy(self.model(crops[..., :3].contiguous()), crops[..., 3].long())}
