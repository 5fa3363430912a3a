"""The classical baseline: upright RootSIFT descriptors, aggregated into a page embedding by VLAD.

Exemplar SVMs are an optional last step. The same descriptors give the pseudo-labels on which NetRVLAD is trained
without writers (`cluster_patches`).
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

from wrlib.io.files import cached_arrays
from wrlib.io.model_files import load_model, save_model
from wrlib.io.parallel import parallel_map
from wrlib.io.plugins import not_among
from wrlib.pages.ink import BlankPage, read_ink
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever
from wrlib.sampling.patches import PatchBank, create_sift, page_key

POOLINGS = ("gmp", "sum")
VOCABULARY_SAMPLE = 100_000  # descriptors on which k-means is fitted
RIDGE = 1.0  # the regularisation of generalised max pooling
PCA_DIMENSIONS = 32  # descriptors are reduced to this size before they are clustered into pseudo-labels
# A patch gets no pseudo-label if its distance to the nearest centre exceeds this fraction of its distance to the
# second nearest.
MAX_DISTANCE_RATIO = 0.9
MAX_ROUNDS = 50  # the most iterations of the active set method for one exemplar SVM


class SiftVlad(Retriever):
    """RootSIFT with VLAD. `fit` learns a vocabulary of `clusters` centres by k-means.

    `pooling` is "gmp" (generalised max pooling) or "sum". Each page is resized by `scale` before it is binarised.
    """

    thread_safe, most_workers = True, None

    def __init__(self, clusters: int = 100, pooling: str = "gmp", seed: int = 0, scale: float = 1.0) -> None:
        if pooling not in POOLINGS:
            raise ValueError(f"the pooling {not_among(pooling, POOLINGS)}")
        if not isinstance(clusters, int | np.integer) or clusters < 1:
            raise ValueError(f"clusters must be a whole number from 1 up, not {clusters!r}")
        if not 0 < scale <= 4:
            raise ValueError(f"scale must be above 0 and at most 4, not {scale!r}")
        self.clusters, self.pooling, self.seed, self.scale = clusters, pooling, seed, scale
        self.centres: np.ndarray | None = None
        self.svms: ExemplarSvms | None = None
        self.needs_fit, self._loaded = True, False

    @property
    def can_fit(self) -> bool:
        return not self._loaded  # a new vocabulary would not match the model file's SVM negatives

    def fit(self, pages: Sequence[Page]) -> None:
        if self.can_fit:
            sample = sample_descriptors(pages, VOCABULARY_SAMPLE, self.seed, self.scale)
            self.centres, self.needs_fit = fit_centres(sample, self.clusters, self.seed), False

    def fit_exemplar_svms(self, pages: Sequence[Page]) -> None:
        """Add exemplar SVMs as a last step, with these pages as their negatives. Call `fit` first."""
        self.svms = ExemplarSvms(np.stack(list(parallel_map(self._vlad_of, pages, most_workers=None))))

    def check_training_page(self, page: Page) -> None:
        _root_sift_of(page, self.scale)

    def embed_page(self, page: Page) -> np.ndarray:
        encoded = self._vlad_of(page)
        return self.svms(encoded[None])[0] if self.svms else encoded

    def save(self, path: Path) -> None:
        tensors = {"centres": torch.as_tensor(self.centres)}
        if self.svms:
            tensors["negatives"] = self.svms.negatives
        save_model(path, tensors, {"kind": "sift-vlad", "pooling": self.pooling, "scale": self.scale})

    @classmethod
    def load(cls, path: Path, compute: object = None) -> "SiftVlad":
        """Load a file that `save` wrote. `compute` is ignored, since this method always runs on the CPU."""
        tensors, description = load_model(path)
        retriever = cls(len(tensors["centres"]), description["pooling"], scale=description.get("scale", 1.0))
        retriever.centres, retriever.needs_fit, retriever._loaded = tensors["centres"].numpy(), False, True
        if "negatives" in tensors:
            retriever.svms = ExemplarSvms(tensors["negatives"].numpy())
        return retriever

    def _vlad_of(self, page: Page) -> np.ndarray:
        if self.centres is None:
            raise ValueError("sift-vlad has no vocabulary yet: call fit with training pages")
        return vlad(_root_sift_of(page, self.scale)[1], self.centres, self.pooling)


def root_sift(pages: Sequence[Page], scale: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each page's keypoints (n, 2) as x and y, and their RootSIFT descriptors (n, 128)."""
    return parallel_map(lambda page: _root_sift_of(page, scale), pages, most_workers=None)


def sample_descriptors(pages: Sequence[Page], count: int, seed: int, scale: float = 1.0) -> np.ndarray:
    """Draw about `count` descriptors at random, equally many from each page."""
    rng, share = np.random.default_rng(seed), -(-count // len(pages))
    return np.concatenate([rng.permutation(rows)[:share] for _, rows in root_sift(pages, scale)])


def fit_centres(points: np.ndarray, clusters: int, seed: int = 0) -> np.ndarray:
    if len(points) < clusters:
        raise ValueError(
            f"the training pages give {len(points)} descriptors, too few for {clusters} clusters"
        )
    k_means = MiniBatchKMeans(clusters, batch_size=4096, n_init=1, random_state=seed)
    return k_means.fit(points).cluster_centers_


def vlad(descriptors: np.ndarray, centres: np.ndarray, pooling: str = "gmp") -> np.ndarray:
    """Encode descriptors (n, D) against centres (K, D) as one unit vector (K × D,).

    A descriptor's residual is its offset from the nearest centre, and each centre pools its residuals. With "sum"
    they are added up and power-normalised, since frequent strokes would otherwise dominate. Generalised max
    pooling ("gmp") instead finds the vector whose dot product with every residual is as near to 1 as possible.
    """
    points, means = torch.as_tensor(descriptors), torch.as_tensor(centres)
    nearest = torch.cdist(points, means).argmin(1)
    residuals = points - means[nearest]
    pooled = torch.zeros_like(means).index_add_(0, nearest, residuals)
    if pooling == "sum":
        pooled = pooled.sign() * pooled.abs().sqrt()
    else:
        counts = nearest.bincount(minlength=len(means)).tolist()
        groups = residuals[nearest.argsort(stable=True)].split(counts)
        grams = torch.stack([group.T @ group for group in groups]) + RIDGE * torch.eye(means.shape[1])
        pooled = torch.cholesky_solve(pooled[..., None], torch.linalg.cholesky(grams))
    return F.normalize(pooled.flatten(), dim=0).numpy()


def _root_sift_of(page: Page, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return the page's keypoints and RootSIFT descriptors. The plain SIFT descriptors are cached on disk."""
    arrays = cached_arrays("sift", (*page_key(page), float(scale)), lambda: _sift_of(page, scale))
    counts = arrays["descriptors"].astype(np.float32)
    return arrays["keypoints"], np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))


def _sift_of(page: Page, scale: float) -> dict[str, np.ndarray]:
    ink = read_ink(page, scale)
    image, sift = np.where(ink, np.uint8(0), np.uint8(255)), create_sift()
    keypoints, descriptors = sift.compute(image, _upright(sift.detect(image, None)))
    if not len(keypoints):
        raise BlankPage(f"{page}: nearly blank: it has no keypoints")
    points = np.array([keypoint.pt for keypoint in keypoints]).round().clip(0, np.array(ink.shape[::-1]) - 1)
    return {"keypoints": points.astype(np.int32), "descriptors": descriptors.astype(np.uint8)}


def _upright(keypoints: Iterable[cv2.KeyPoint]) -> list[cv2.KeyPoint]:
    """Keep the strongest keypoint at each pixel, and set its angle to 0 so that descriptors see the slant."""
    strongest = {}
    for keypoint in sorted(keypoints, key=lambda keypoint: keypoint.response):
        keypoint.angle = 0
        strongest[round(keypoint.pt[0]), round(keypoint.pt[1])] = keypoint
    return list(strongest.values())


def cluster_patches(bank: PatchBank, clusters: int, seed: int = 0) -> np.ndarray:
    """Label patches by the k-means cluster of their RootSIFT descriptor, and drop those between two clusters.

    Returns (N, 3): for each patch that is kept, the indices of its page, its keypoint and its cluster.
    """
    sample = sample_descriptors(bank.pages, VOCABULARY_SAMPLE, seed)
    reduction = PCA(PCA_DIMENSIONS, random_state=seed).fit(sample)
    centres = torch.as_tensor(fit_centres(reduction.transform(sample), clusters, seed))
    rows = []
    for page, (points, descriptors) in enumerate(root_sift(bank.pages)):
        place = {(x, y): index for index, (x, y) in enumerate(bank.keypoints(page).tolist())}
        keypoints = np.array([place[x, y] for x, y in points.tolist()])
        reduced = torch.as_tensor(reduction.transform(descriptors))
        distances, nearest = (part.numpy() for part in torch.cdist(reduced, centres).topk(2, largest=False))
        labelled = np.column_stack([np.full(len(points), page), keypoints, nearest[:, 0]])
        rows.append(labelled[distances[:, 0] <= MAX_DISTANCE_RATIO * distances[:, 1]])
    return np.concatenate(rows)


class ExemplarSvms:
    """Replace a page's embedding by the weights of a linear SVM that separates it from all `negatives` (M, D).

    The problem is that of scikit-learn's `LinearSVC(C=cost, class_weight="balanced")`: a squared hinge loss, and a
    regularised bias. All the SVMs share their negatives, so they are solved in the dual from one inverted Gram
    matrix, which is far faster than fitting each on its own.
    """

    def __init__(self, negatives: np.ndarray, cost: float = 1000.0) -> None:
        self.negatives, count = torch.as_tensor(negatives).float(), len(negatives)
        # The squared hinge adds 1 / (2 × cost × class weight) to the diagonal; the bias adds 1 to every entry.
        self._own_ridge = 1 / (cost * (count + 1))
        gram = (self.negatives @ self.negatives.T).double() + 1
        gram += torch.eye(count) * (count * self._own_ridge)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))

    def __call__(self, pages: np.ndarray) -> np.ndarray:
        """Map the pages' embeddings (N, D) to the weights of their SVMs (N, D), scaled to unit length."""
        positives, inverse = torch.as_tensor(pages).float(), self._inverse
        cross = (positives @ self.negatives.T).double() + 1
        own = positives.square().sum(1).double() + 1 + self._own_ridge
        # If all negatives are support vectors, their dual variables are `constant` + α × `linear`,
        # where α is the dual variable of the positive.
        constant, linear = inverse.sum(1), cross @ inverse
        solved = [_solve(inverse, constant, *problem) for problem in zip(linear, cross, own, strict=True)]
        alphas, duals = (torch.stack(part).float() for part in zip(*solved, strict=True))
        return F.normalize(alphas[:, None] * positives - duals @ self.negatives).numpy()


def _solve(
    inverse: Tensor, constant: Tensor, linear: Tensor, cross: Tensor, own: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the dual variables of one SVM: that of its positive, and those of its negatives (M,).

    This is a primal-dual active set method. The few negatives outside the margin must have a dual variable of 0,
    and each round corrects the shared solution for them.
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
