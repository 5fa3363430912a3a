"""Choose words to show as evidence: those in which two pages are most alike, and those typical of a hand.

The words only illustrate a result. Rankings and groups are computed from whole pages.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.dense import DenseRetriever
from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.writing import Rectangle, Writing
from wrlib.search.segmentation import find_words

# Words are laid out side by side on a strip, which passes through the network. Sizes are in feature-map cells.
ROWS = 8  # the strip's height
GAP = 2  # the space between two words
SHAPE = 3, 8  # rows and columns to which each word's features are pooled, so that any two can be compared
CHANNELS = 64  # words are compared on this many leading channels, which suffice to find the same letters
ALL_WORDS = 5000  # words described for one HTML page, shared among its scans
LEAST_WORDS, MOST_WORDS = 20, 200  # limits on one scan's share
WIDTH_WEIGHT = 0.25  # two words' cosine is lowered by this times the log of the ratio of their widths


class Words(NamedTuple):
    """Words of one page, with the network's features."""

    boxes: list[Rectangle]  # in pixels of the scan
    maps: list[Tensor]  # each word's feature map (ROWS, columns, channels)


class WordShapes(NamedTuple):
    """Words of one page, as vectors that are similar where the letters are."""

    boxes: list[Rectangle]
    vectors: Tensor  # (words, D), of unit length
    widths: Tensor  # (words,), in cells


def words_for_each(scans: int) -> int:
    """Return how many words to describe on each scan, for an HTML page that shows this many scans."""
    return min(max(LEAST_WORDS, ALL_WORDS // max(1, scans)), MOST_WORDS)


def describe_words(retriever: DenseRetriever, writing: Writing, most: int) -> Words:
    """Compute the features of up to `most` words, taken from the two thirds with the clearest gaps around them."""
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


def shapes_of(words: Words) -> WordShapes:
    """Pool each word to one size, and subtract half of the page's mean, which all of its words share."""
    pooled = [
        F.adaptive_avg_pool2d(own[1:-1, :, :CHANNELS].permute(2, 0, 1), SHAPE).flatten() for own in words.maps
    ]
    vectors = F.normalize(torch.stack(pooled))
    return WordShapes(
        words.boxes,
        F.normalize(vectors - vectors.mean(0) / 2),
        torch.tensor([own.shape[1] for own in words.maps]),
    )


def similar_words(one: WordShapes, other: WordShapes, count: int) -> list[tuple[Rectangle, Rectangle]]:
    """Return up to `count` pairs of similar words from two pages, the best first. No word is used twice."""
    scores = one.vectors @ other.vectors.T - WIDTH_WEIGHT * (one.widths[:, None] / other.widths).log().abs()
    # Prefer long words: short ones are often alike by chance, and show less of the hand.
    scores += 0.1 * torch.minimum(one.widths[:, None], other.widths).log()
    pairs = []
    for _ in range(min(count, *scores.shape)):
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        pairs.append((one.boxes[row], other.boxes[column]))
        scores[row], scores[:, column] = -torch.inf, -torch.inf
    return pairs


def typical_words(retriever: DenseRetriever, words: Words, centre: np.ndarray, count: int) -> list[Rectangle]:
    """Return the `count` words whose embeddings are closest to a hand's mean embedding, `centre`."""
    cells = [own.flatten(0, 1)[None].to(retriever.compute.device) for own in words.maps]
    sums = torch.cat([pooled_sums(own, own.any(2), retriever.second_order) for own in cells])
    return [words.boxes[word] for word in np.argsort(-retriever.whiten(descriptors(sums)) @ centre)[:count]]
