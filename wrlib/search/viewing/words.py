"""The words that a reader is shown: those in which two pages are most alike, and those typical of a hand."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.writing import PlacedWriting, Rectangle
from wrlib.search.segmentation import find_words

ROWS, GAP = 8, 2  # cells: the height of the strip on which words are laid out, and the space between them
SHAPE = 3, 8  # to which a word's feature map is pooled, so that any two can be compared
CHANNELS = 64  # the strongest of a cell: enough to find the same letters
ALL_WORDS, LEAST_WORDS, MOST_WORDS = 5000, 20, 200  # described for one HTML file; and for each of its scans
WIDTH_WEIGHT = 0.25  # of the logarithm of two words' ratio of widths, against their cosine


class Words(NamedTuple):
    boxes: list[Rectangle]  # on the scan
    maps: list[Tensor]  # the features of each, (ROWS, columns, C)


class Shapes(NamedTuple):
    boxes: list[Rectangle]
    vectors: Tensor  # (words, D), unit rows
    widths: Tensor


def words_for_each(scans: int) -> int:
    return min(max(LEAST_WORDS, ALL_WORDS // max(1, scans)), MOST_WORDS)


def describe_words(retriever: DenseRetriever, writing: PlacedWriting, most: int) -> Words:
    """At most so many words, of the two thirds that stand most clearly apart. Only they pass through the network."""
    found = find_words(writing.ink)
    boxes = found[: min(most, max(LEAST_WORDS, 2 * len(found) // 3))]
    widths = [-(-box[2] // STRIDE) for box in boxes]
    starts = np.cumsum([0, *(width + GAP for width in widths)])
    strip = np.zeros((ROWS * STRIDE, starts[-1] * STRIDE), bool)
    for (left, top, width, height), start in zip(boxes, starts * STRIDE, strict=False):
        word = writing.ink[top : top + height, left : left + width]
        word = word[max(0, (len(word) - len(strip)) // 2) :][: len(strip)]
        strip[(len(strip) - len(word)) // 2 :][: len(word), start : start + width] = word
    cells = (
        retriever.cell_map(strip)
        if strip.any()
        else torch.zeros(ROWS, starts[-1], retriever.network.channels)
    )
    maps = [cells[:, start : start + width] for start, width in zip(starts, widths, strict=False)]
    return Words([writing.placement.box_in_scan(box) for box in boxes], maps)


def shapes_of(words: Words) -> Shapes:
    pooled = [
        F.adaptive_avg_pool2d(own[1:-1, :, :CHANNELS].permute(2, 0, 1), SHAPE).flatten() for own in words.maps
    ]
    vectors = F.normalize(torch.stack(pooled))
    return Shapes(
        words.boxes,
        F.normalize(vectors - vectors.mean(0) / 2),
        torch.tensor([own.shape[1] for own in words.maps]),
    )


def similar_words(one: Shapes, other: Shapes, count: int) -> list[tuple[Rectangle, Rectangle]]:
    """Word spotting by example: the best pairs first, and no word twice."""
    scores = one.vectors @ other.vectors.T - WIDTH_WEIGHT * (one.widths[:, None] / other.widths).log().abs()
    # Short words are alike by chance, and show less.
    scores += 0.1 * torch.minimum(one.widths[:, None], other.widths).log()
    pairs = []
    for _ in range(min(count, *scores.shape)):
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        pairs.append((one.boxes[row], other.boxes[column]))
        scores[row], scores[:, column] = -torch.inf, -torch.inf
    return pairs


def typical_words(retriever: DenseRetriever, words: Words, centre: np.ndarray, count: int) -> list[Rectangle]:
    """Those whose own embeddings lie closest to a hand's `centre`."""
    cells = [own.flatten(0, 1)[None].to(retriever.compute.device) for own in words.maps]
    sums = torch.cat([pooled_sums(own, own.any(2), retriever.second_order) for own in cells])
    return [words.boxes[word] for word in np.argsort(-retriever.whiten(descriptors(sums)) @ centre)[:count]]
