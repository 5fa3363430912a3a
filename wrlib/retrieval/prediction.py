"""Apply, save and load the networks of the pre-training study (Studer et al.).

A `Classifier` predicts classes or, if it was trained on writers' crops, embeds pages. A `Segmenter` labels pixels.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from wrlib.io.compute import Compute, choose_compute
from wrlib.io.model_files import find_model, load_model, save_model
from wrlib.models.classifiers import Classifier
from wrlib.models.segmenters import Segmenter
from wrlib.pages.label_images import labels_from_classes
from wrlib.pages.scans import Page, resize
from wrlib.retrieval.retriever import Retriever
from wrlib.sampling.pictures import TEST_CROPS, Pictures, padded

# The network's class, by the kind that its model file states.
KINDS: dict[str, Any] = {"classification": Classifier, "crop": Classifier, "segmentation": Segmenter}


@torch.no_grad()
def mean_outputs(model: Classifier, pictures: Pictures, compute: Compute) -> np.ndarray:
    """Return the network's outputs (N, outputs), for each whole picture or as the mean over its ten test crops."""
    size = max(1, _views_at_once(model.side, compute) // (1 if pictures.whole else TEST_CROPS))
    outputs = []
    for start in range(0, len(pictures), size):
        views = pictures.test_views(range(start, min(start + size, len(pictures)))).to(compute.device)
        with compute.autocast():
            outputs.append(model.eval()(views.flatten(0, 1)).unflatten(0, views.shape[:2]).mean(1))
    return torch.cat(outputs).cpu().numpy()


@torch.no_grad()
def label_page(model: Segmenter, picture: np.ndarray, compute: Compute | None = None) -> np.ndarray:
    """Segment an RGB page (H, W, 3) with a sliding window, and return its label image (H, W, 3).

    Windows overlap by half, and a pixel takes the class with the highest score in any of them.
    """
    compute, side = compute or choose_compute(), model.side
    small = resize(picture, model.scale)
    sheet = torch.from_numpy(padded(small, side)).to(compute.device)
    best = torch.full(sheet.shape[:2], -torch.inf, device=compute.device)
    classes = torch.zeros_like(best, dtype=torch.uint8)
    starts = ([*range(0, length - side, side // 2), length - side] for length in best.shape)
    places = [np.s_[top : top + side, left : left + side] for top, left in itertools.product(*starts)]
    size = _views_at_once(side, compute)
    for first in range(0, len(places), size):
        batch = places[first : first + size]
        with compute.autocast():
            scores, winners = model.eval()(torch.stack([sheet[place] for place in batch])).max(1)
        for place, score, winner in zip(batch, scores, winners.byte(), strict=True):
            classes[place] = torch.where(score > best[place], winner, classes[place])
            best[place] = best[place].maximum(score)
    found = classes[: small.shape[0], : small.shape[1]].cpu().numpy()
    return labels_from_classes(cv2.resize(found, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT))


def save_network(path: Path, model: Classifier | Segmenter, kind: str, **described: Any) -> None:
    """Write a model file. `kind` is one of `KINDS`, and `described` is added to the file's description."""
    save_model(path, model.state_dict(), {"kind": kind, "model": model.settings, **described})


def load_network(place: Path | str, compute: Compute | None = None) -> Any:
    """Load a classifier or segmenter from a model file, or from the folder of its run."""
    tensors, description = load_model(find_model(place))
    if description.get("kind") not in KINDS:
        raise ValueError(
            f"{place} holds a model of kind {description.get('kind')!r}, not one of {', '.join(KINDS)}"
        )
    model = KINDS[description["kind"]](**description["model"])
    model.load_state_dict(tensors)
    return model.to((compute or choose_compute()).device).eval()


def _views_at_once(side: int, compute: Compute) -> int:
    """Return how many squares of `side` pixels go into one batch."""
    return max(1, (2**22 if compute.device.type == "cuda" else 2**18) // side**2)


@dataclass
class CropRetriever(Retriever):
    """Embed a page as the mean of the network's outputs over ten fixed colour crops."""

    model: Classifier
    compute: Compute
    thread_safe, most_workers = True, None

    def embed_page(self, page: Page) -> np.ndarray:
        return mean_outputs(self.model, Pictures([page], self.model.side), self.compute)[0]


def load_crop_retriever(path: Path, compute: Compute) -> CropRetriever:
    return CropRetriever(load_network(path, compute), compute)
