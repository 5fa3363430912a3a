"""Exemplar SVMs: a page becomes the weights of a linear SVM that tells it from all the training pages.

All the SVMs share their negatives, so they are solved together in the dual, on one Gram matrix. The problem is
that of scikit-learn's `LinearSVC(C=cost, class_weight="balanced")`: squared hinge, and a regularised bias.

The classical baseline: upright RootSIFT descriptors, encoded against a vocabulary by VLAD.

Pseudo-labels for unsupervised training: the k-means cluster of each patch's RootSIFT descriptor.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA
from torch import Tensor
from torch.nn import functional as F

from wrlib.io.files import cached_arrays, content_hash
from wrlib.io.model_files import load_model
from wrlib.io.parallel import parallel_map
from wrlib.io.plugins import not_among
from wrlib.pages.ink import BlankPage, read_ink
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever
from wrlib.sampling.patches import KEYPOINT_SETTINGS, PatchBank, create_sift

MAX_ROUNDS = 50


class ExemplarSvms:
    """Factors the Gram matrix of the negatives (M, D) once, for any number of pages."""

    def __init__(self, negatives: np.ndarray, cost: float = 1000.0) -> None:
        self._negatives, count = torch.as_tensor(negatives).float(), len(negatives)
        # The squared hinge adds 1 / (2 × cost × class weight) to the diagonal; the bias adds 1 to every entry.
        self._own_ridge = 1 / (cost * (count + 1))
        gram = (self._negatives @ self._negatives.T).double() + 1
        gram += torch.eye(count) * (count * self._own_ridge)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    def __call__(self, pages: np.ndarray) -> np.ndarray:
        """Pages (N, D) -> the unit weights of their SVMs (N, D)."""
        positives, inverse = torch.as_tensor(pages).float(), self._inverse
        cross = (positives @ self._negatives.T).double() + 1
        own = positives.square().sum(1).double() + 1 + self._own_ridge
        # Where every negative is a support vector, their duals are `constant` + α × `linear`, α being the page's.
        constant, linear = inverse.sum(1), cross @ inverse
        solved = [_solve(inverse, constant, *problem) for problem in zip(linear, cross, own, strict=True)]
        alphas, duals = (torch.stack(part).float() for part in zip(*solved, strict=True))
        return F.normalize(alphas[:, None] * positives - duals @ self._negatives).numpy()


def exemplar_svms(pages: np.ndarray, negatives: np.ndarray, cost: float = 1000.0) -> np.ndarray:
    """Pages (N, D) and negatives (M, D) -> the unit weights (N, D)."""
    return ExemplarSvms(negatives, cost)(pages)


def _solve(
    inverse: Tensor, constant: Tensor, linear: Tensor, cross: Tensor, own: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve one SVM by a primal-dual active set method: its positive's dual, and its negatives' duals (M,).

    The few negatives beyond the margin are taken out of the shared inverse.
    """
    free = torch.stack([constant, linear], 1)
    outside = torch.zeros(len(constant), dtype=torch.bool)
    for _ in range(MAX_ROUNDS):
        rows = inverse[outside]
        slack = -torch.linalg.solve(rows[:, outside], free[outside])
        parts = free + rows.T @ slack
        alpha = (1 + cross @ parts[:, 0]) / (own - cross @ parts[:, 1])
        duals = parts[:, 0] + alpha * parts[:, 1]
        changed = duals < 0
        changed[outside] = slack[:, 0] + alpha * slack[:, 1] > 0
        if changed.equal(outside):
            break
        outside = changed
    return alpha, duals.clamp(min=0)


POOLINGS = ("gmp", "sum")
VOCABULARY_SAMPLE = 100_000
RIDGE = 1.0  # of generalised max pooling


class SiftVlad(Retriever):
    """RootSIFT with VLAD. `fit` learns a vocabulary of `clusters` centres; `pooling` is "gmp" or "sum".

    Each page is resized by `scale` before it is binarised.
    """

    thread_safe, most_workers = True, None

    def __init__(self, clusters: int = 100, pooling: str = "gmp", seed: int = 0, scale: float = 1.0) -> None:
        if pooling not in POOLINGS:
            raise ValueError(f"the pooling {not_among(pooling, POOLINGS)}")
        if not isinstance(clusters, int | np.integer) or clusters < 1:
            raise ValueError(f"clusters must be a whole number from 1 up, not {clusters!r}")
        if not 0 < scale <= 4:
            raise ValueError(f"scale must be above 0 and at most 4, not {scale!r}")
        self.scale: float = scale
        self.clusters: int = clusters
        self.pooling: str = pooling
        self.seed: int = seed
        self.centres: np.ndarray | None = None
        self.svms: ExemplarSvms | None = None
        self.needs_fit = True
        self._from_run: bool = False

    @property
    def can_fit(self) -> bool:
        return not self._from_run  # a run's negatives belong to its own vocabulary

    def fit(self, pages: Sequence[Page]) -> None:
        if self.can_fit:
            sample = sample_descriptors(pages, VOCABULARY_SAMPLE, self.seed, self.scale)
            self.centres, self.needs_fit = fit_centres(sample, self.clusters, self.seed), False

    def check_training_page(self, page: Page) -> None:
        _root_sift_of(page, self.scale)

    def embed_page(self, page: Page) -> np.ndarray:
        if self.centres is None:
            raise ValueError("sift-vlad has no vocabulary yet: call fit with training pages")
        encoded = vlad(_root_sift_of(page, self.scale)[1], self.centres, self.pooling)
        return self.svms(encoded[None])[0] if self.svms else encoded

    @classmethod
    def load(cls, path: Path) -> "SiftVlad":
        """The model file of a `sift_vlad` run: its vocabulary, and the negatives of its exemplar SVMs if any."""
        tensors, description = load_model(path)
        retriever = cls(len(tensors["centres"]), description["pooling"])
        retriever.centres, retriever.needs_fit, retriever._from_run = tensors["centres"].numpy(), False, True
        if "negatives" in tensors:
            retriever.svms = ExemplarSvms(tensors["negatives"].numpy())
        return retriever


def root_sift(pages: Sequence[Page], scale: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each page: its keypoints (n, 2) as x and y, and their RootSIFT descriptors (n, 128)."""
    return parallel_map(lambda page: _root_sift_of(page, scale), pages, most_workers=None)


def sample_descriptors(pages: Sequence[Page], count: int, seed: int, scale: float = 1.0) -> np.ndarray:
    rng, share = np.random.default_rng(seed), -(-count // len(pages))
    return np.concatenate(
        [rng.permutation(descriptors)[:share] for _, descriptors in root_sift(pages, scale)]
    )


def fit_centres(points: np.ndarray, clusters: int, seed: int = 0) -> np.ndarray:
    if len(points) < clusters:
        raise ValueError(
            f"the training pages give {len(points)} descriptors, too few for {clusters} clusters"
        )
    return (
        MiniBatchKMeans(clusters, batch_size=4096, n_init=1, random_state=seed).fit(points).cluster_centers_
    )


def vlad(descriptors: np.ndarray, centres: np.ndarray, pooling: str = "gmp") -> np.ndarray:
    """VLAD encoding: descriptors (n, D) and centres (K, D) -> the pooled residuals as a unit vector (K × D,).

    Frequent strokes dominate their sum, so it is power-normalised. Generalised max pooling
    ("gmp") instead finds the vector whose dot product with every residual is nearest to 1.
    """
    points, means = torch.as_tensor(descriptors), torch.as_tensor(centres)
    nearest = torch.cdist(points, means).argmin(1)
    residuals = points - means[nearest]
    pooled = torch.zeros_like(means).index_add_(0, nearest, residuals)
    if pooling == "sum":
        pooled = pooled.sign() * pooled.abs().sqrt()
    else:
        groups = residuals[nearest.argsort(stable=True)].split(
            nearest.bincount(minlength=len(means)).tolist()
        )
        grams = torch.stack([group.T @ group for group in groups]) + RIDGE * torch.eye(means.shape[1])
        pooled = torch.cholesky_solve(pooled[..., None], torch.linalg.cholesky(grams))
    return F.normalize(pooled.flatten(), dim=0).numpy()


def encode_pages(pages: Sequence[Page], centres: np.ndarray, pooling: str = "gmp") -> np.ndarray:
    return np.stack([vlad(descriptors, centres, pooling) for _, descriptors in root_sift(pages)])


def _root_sift_of(page: Page, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    key = content_hash(page.path), page.frame, KEYPOINT_SETTINGS, float(scale)
    arrays = cached_arrays("sift", key, lambda: _describe(page, scale))
    counts = arrays["descriptors"].astype(np.float32)
    return arrays["keypoints"], np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))


def _describe(page: Page, scale: float) -> dict[str, np.ndarray]:
    ink = read_ink(page, scale)
    image, sift = np.where(ink, np.uint8(0), np.uint8(255)), create_sift()
    keypoints, descriptors = sift.compute(image, _upright(sift.detect(image, None)))
    if not len(keypoints):
        raise BlankPage(f"{page}: nearly blank: it has no keypoints")
    points = np.array([keypoint.pt for keypoint in keypoints]).round().clip(0, np.array(ink.shape[::-1]) - 1)
    return {"keypoints": points.astype(np.int32), "descriptors": descriptors.astype(np.uint8)}


def _upright(keypoints: Iterable[cv2.KeyPoint]) -> list[cv2.KeyPoint]:
    """Keep the strongest keypoint of each pixel, at angle 0: rotation invariance would lose the slant."""
    strongest = {}
    for keypoint in sorted(keypoints, key=lambda keypoint: keypoint.response):
        keypoint.angle = 0
        strongest[round(keypoint.pt[0]), round(keypoint.pt[1])] = keypoint
    return list(strongest.values())


DIMENSIONS = 32
AMBIGUOUS = 0.9  # a patch is dropped if its nearest centre is more than this share as far as its second


def cluster_patches(bank: PatchBank, clusters: int, seed: int = 0) -> np.ndarray:
    """Cluster the patches, and keep those that pass a ratio test: (N, 3), as page, keypoint and cluster."""
    sample = sample_descriptors(bank.pages, VOCABULARY_SAMPLE, seed)
    reduction = PCA(DIMENSIONS, random_state=seed).fit(sample)
    centres = torch.as_tensor(fit_centres(reduction.transform(sample), clusters, seed))
    rows = []
    for page, (points, descriptors) in enumerate(root_sift(bank.pages)):
        place = {(x, y): index for index, (x, y) in enumerate(bank.keypoints(page).tolist())}
        keypoints = np.array([place[x, y] for x, y in points.tolist()])
        reduced = torch.as_tensor(reduction.transform(descriptors))
        distances, nearest = (part.numpy() for part in torch.cdist(reduced, centres).topk(2, largest=False))
        labelled = np.column_stack([np.full(len(points), page), keypoints, nearest[:, 0]])
        rows.append(labelled[distances[:, 0] <= AMBIGUOUS * distances[:, 1]])
    return np.concatenate(rows)
