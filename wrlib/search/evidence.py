"""The pieces of writing in which two pages are most alike, for released programs. The pages show `viewing.words`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.models.dense import STRIDE
from wrlib.pages.writing import Writing
from wrlib.retrieval.dense import DenseRetriever

PIECE = 6, 9  # cells: a line high and a few letters wide
CANDIDATES = 96  # pieces of the query, each of which is slid over the whole match
CHANNELS = 32  # the strongest of a cell: enough to find the same letters
CONTEXT = 12  # pixels shown around a piece


class Cells(NamedTuple):
    features: Tensor  # (CHANNELS, rows, columns)
    grey: np.ndarray


def cells_of(retriever: DenseRetriever, writing: Writing) -> Cells:
    """The feature map of a page's writing, padded to hold at least one piece."""
    features = retriever.cell_map(writing.ink)[..., :CHANNELS].permute(2, 0, 1)
    short = [max(0, wanted - side) for wanted, side in zip(PIECE, features.shape[1:], strict=True)]
    return Cells(F.pad(features, (0, short[1], 0, short[0])), writing.grey)


def similar_pieces(query: Cells, match: Cells, count: int = 4) -> list[tuple[np.ndarray, np.ndarray]]:
    """The most similar pieces of two pages, by normalised cross-correlation of their feature maps.

    Returns pairs of grey pictures (query, match), the best first. No piece of either page is shown twice.
    """
    corners = _inkiest_corners(query.features)
    pieces = torch.stack([query.features[:, y : y + PIECE[0], x : x + PIECE[1]] for y, x in corners])
    norms = F.avg_pool2d(match.features.square().sum(0)[None], PIECE, 1, divisor_override=1).sqrt()
    cosines = F.conv2d(match.features, F.normalize(pieces, dim=(1, 2, 3))) / norms.clamp(min=1e-6)  # type: ignore[arg-type]
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    while len(pairs) < count and cosines.max() > 0:
        piece, y, x = map(int, torch.unravel_index(cosines.argmax(), cosines.shape))
        pairs.append((_cut(query.grey, *corners[piece]), _cut(match.grey, y, x)))
        cosines[piece] = 0
        cosines[:, _overlapping(y, x)[0], _overlapping(y, x)[1]] = 0
    return pairs


def _inkiest_corners(features: Tensor) -> list[tuple[int, int]]:
    """The top left cells of the query's candidate pieces, which do not overlap and are centred on lines."""
    rows = torch.hann_window(PIECE[0] + 2, periodic=False)[1:-1, None].expand(PIECE)
    filled = F.conv2d(features.any(0)[None].float(), rows[None, None])[0]
    corners: list[tuple[int, int]] = []
    while len(corners) < CANDIDATES and (not corners or filled.max() > 0):
        y, x = map(int, torch.unravel_index(filled.argmax(), filled.shape))
        corners.append((y, x))
        filled[_overlapping(y, x)] = 0
    return corners


def _overlapping(y: int, x: int) -> tuple[slice, slice]:
    return np.s_[max(0, y - PIECE[0] + 1) : y + PIECE[0], max(0, x - PIECE[1] + 1) : x + PIECE[1]]


def _cut(grey: np.ndarray, y: int, x: int) -> np.ndarray:
    top, left = (max(0, STRIDE * start - CONTEXT) for start in (y, x))
    return grey[top : STRIDE * (y + PIECE[0]) + CONTEXT, left : STRIDE * (x + PIECE[1]) + CONTEXT]
