"""An embedding for each line of a page."""

from typing import NamedTuple

import numpy as np
import torch

from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.writing import SCRIPT_SIZE, Rectangle
from wrlib.pages.scans import Page
from wrlib.search.segmentation import find_lines

REACH = 1.5 * SCRIPT_SIZE  # pixels from its middle: ink beyond belongs to no line


class Lines(NamedTuple):
    boxes: list[Rectangle]  # on the scan, in reading order
    embeddings: np.ndarray  # (lines, D), not adapted
    cells: np.ndarray  # (lines,): how many have ink


def embed_lines(retriever: DenseRetriever, page: Page) -> Lines:
    """The network runs once over the page, and each cell goes to the nearest line."""
    writing = retriever.read(page)
    lines, cells = find_lines(writing.ink), retriever.cell_map(writing.ink)
    ys, xs = ((np.arange(side) + 0.5) * STRIDE for side in cells.shape[:2])
    distances = np.full((len(lines) + 1, len(ys), len(xs)), REACH)
    for distance, (left, middles) in zip(distances[1:], lines, strict=True):
        distance[:] = np.abs(ys[:, None] - np.interp(xs - left, range(len(middles)), middles, 1e9, 1e9))
    owners = torch.from_numpy(distances.argmin(0)) * cells.any(2)
    own = [cells[owners == number + 1][None] for number in range(len(lines))]
    sums = torch.cat([pooled_sums(line, line.any(2), retriever.second_order) for line in own])
    return Lines(
        [writing.placement.box_in_scan(line.box) for line in lines],
        retriever.whiten(descriptors(sums.to(retriever.compute.device))),
        np.array([line.shape[1] for line in own]),
    )
