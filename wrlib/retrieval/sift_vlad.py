"""The classical baseline: upright RootSIFT descriptors, encoded against a vocabulary by VLAD."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch.nn import functional as F

from wrlib.io.files import cached_arrays, content_hash
from wrlib.pages.ink import BlankPage, read_ink
from wrlib.pages.scans import Page
from wrlib.sampling.patches import KEYPOINT_SETTINGS, create_sift

VOCABULARY_SAMPLE = 100_000
RIDGE = 1.0  # of generalised max pooling


def root_sift(pages: Sequence[Page]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each page: its keypoints (n, 2) as x and y, and their unit descriptors (n, 128)."""

    def load(page: Page) -> tuple[np.ndarray, np.ndarray]:
        key = content_hash(page.path), page.frame, KEYPOINT_SETTINGS
        arrays = cached_arrays("sift", key, lambda: _describe(page))
        counts = arrays["descriptors"].astype(np.float32)
        return arrays["keypoints"], np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(pages), 4 * threads):  # a few at a time, to bound the memory
            yield from pool.map(load, pages[start : start + 4 * threads])


def sample_descriptors(pages: Sequence[Page], count: int, seed: int) -> np.ndarray:
    rng, share = np.random.default_rng(seed), -(-count // len(pages))
    return np.concatenate([rng.permutation(descriptors)[:share] for _, descriptors in root_sift(pages)])


def fit_centres(points: np.ndarray, clusters: int, seed: int = 0) -> np.ndarray:
    if len(points) < clusters:
        raise ValueError(
            f"the training pages give {len(points)} descriptors, too few for {clusters} clusters"
        )
    return (
        MiniBatchKMeans(clusters, batch_size=4096, n_init=1, random_state=seed).fit(points).cluster_centers_
    )


def vlad(descriptors: np.ndarray, centres: np.ndarray, pooling: str = "gmp") -> np.ndarray:
    """A unit vector of each centre's pooled residuals.

    Their sum is ruled by whatever stroke is frequent, so it is power-normalised. Generalised max pooling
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


def _describe(page: Page) -> dict[str, np.ndarray]:
    ink = read_ink(page)
    image, sift = np.where(ink, np.uint8(0), np.uint8(255)), create_sift()
    keypoints, descriptors = sift.compute(image, _upright(sift.detect(image, None)))
    if not len(keypoints):
        raise BlankPage(f"{page} is nearly blank: it has no keypoints")
    points = np.array([keypoint.pt for keypoint in keypoints]).round().clip(0, np.array(ink.shape[::-1]) - 1)
    return {"keypoints": points.astype(np.int32), "descriptors": descriptors.astype(np.uint8)}


def _upright(keypoints: Iterable[cv2.KeyPoint]) -> list[cv2.KeyPoint]:
    """The strongest keypoint of each pixel. Slant is part of a hand, so none is turned to its own angle."""
    strongest = {}
    for keypoint in sorted(keypoints, key=lambda keypoint: keypoint.response):
        keypoint.angle = 0
        strongest[round(keypoint.pt[0]), round(keypoint.pt[1])] = keypoint
    return list(strongest.values())
