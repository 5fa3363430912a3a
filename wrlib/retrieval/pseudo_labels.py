"""Pseudo-labels for unsupervised training: the k-means cluster of each patch's RootSIFT descriptor."""

import numpy as np
import torch
from sklearn.decomposition import PCA

from wrlib.retrieval.sift_vlad import VOCABULARY_SAMPLE, fit_centres, root_sift, sample_descriptors
from wrlib.sampling.patches import PatchBank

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
