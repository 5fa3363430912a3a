"""Find words and choose some as evidence: those in which two pages are most alike, and those typical of a hand.

The words only illustrate a result. Rankings and groups are computed from whole pages.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wrlib.dense import DenseRetriever
from wrlib.dense.network import STRIDE, descriptors, pooled_sums
from wrlib.dense.writing import SCRIPT_SIZE, Rectangle, Writing

# For finding words:
GAPS = 15, 11, 9, 7, 5, 3  # pixels; the widths of gap to try bridging within a word
LONG_SHARE = 0.25  # the fraction of the writing that may end up in runs too long to be words
WIDTHS = 2.5, 14  # the narrowest and the widest word worth showing, in units of `SCRIPT_SIZE`
REACH = 1.4  # how far ascenders and descenders reach from the line's middle, in units of `SCRIPT_SIZE`
MARGIN = 4  # pixels added before and after a word

# Words are laid out side by side on a strip, which passes through the network. Sizes are in feature-map cells.
ROWS = 8  # the strip's height
GAP = 2  # the space between two words
SHAPE = 3, 8  # rows and columns to which each word's features are pooled, so that any two can be compared
CHANNELS = 64  # words are compared on this many leading channels, which suffice to find the same letters
LEAST_WORDS = 20  # at least this many words are taken if a page has them, even without clear gaps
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


def find_words(ink: np.ndarray) -> list[Rectangle]:
    """Return a box for each word in a page's upright ink, those with the clearest gaps around them first.

    Strokes along each line are joined into runs by bridging small gaps. Hands space their words differently,
    so each page gets the widest gap that makes few overlong runs. A run may still hold several words.
    Single letters and very long runs are left out, unless the page has nothing else.
    """
    middles = _ridges(ink)
    bodies = cv2.dilate(middles, np.ones((SCRIPT_SIZE + 3, 1), np.uint8))
    # A stroke anywhere in the body of the line fills the gap at that place.
    under = cv2.dilate(ink * bodies, np.ones((SCRIPT_SIZE + 3, 1), np.uint8))
    threads = cv2.dilate(middles, np.ones((5, 1), np.uint8))
    for gap in GAPS:
        runs = cv2.morphologyEx(under, cv2.MORPH_CLOSE, np.ones((1, gap), np.uint8)) * threads
        found = cv2.connectedComponentsWithStats(runs)[2][1:, :4].tolist()
        widths = np.array([run[2] for run in found]) / SCRIPT_SIZE
        if widths[widths > WIDTHS[1]].sum() <= LONG_SHARE * widths.sum():
            break
    shown = [run for run, width in zip(found, widths, strict=True) if WIDTHS[0] <= width <= WIDTHS[1]]
    chosen = shown or sorted(found, key=lambda run: -run[2])[:8]
    chosen.sort(key=lambda run: -_clearance(run, under))
    reach, boxes = round(REACH * SCRIPT_SIZE), []
    for left, top, width, height in chosen:  # each box is enlarged to include ascenders and descenders
        x, y = max(0, left - MARGIN), max(0, top - reach)
        right, bottom = min(left + width + MARGIN, ink.shape[1]), min(top + height + reach, len(ink))
        boxes.append((x, y, right - x, bottom - y))
    return boxes or [(0, 0, ink.shape[1], len(ink))]


def _ridges(ink: np.ndarray) -> np.ndarray:
    """Return a uint8 image that is 1 along the middle of each line: the ridges of the ink, blurred sideways."""
    narrow = max(1, ink.shape[1] // 4), len(ink)
    small = cv2.resize(ink.astype(np.float32), narrow, interpolation=cv2.INTER_AREA)
    smeared = cv2.GaussianBlur(small, (0, 0), sigmaX=0.7 * SCRIPT_SIZE, sigmaY=0.4 * SCRIPT_SIZE)
    highest = cv2.dilate(smeared, np.ones((2 * SCRIPT_SIZE + 1, 1), np.uint8))
    ridges = (smeared == highest) & (smeared > 0.35 * np.sum(smeared**2) / max(smeared.sum(), 1e-6))
    return cv2.resize(ridges.view(np.uint8), ink.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _clearance(run: list[int], under: np.ndarray) -> int:
    """Return the narrower of the gaps before and after a run, in pixels, up to `SCRIPT_SIZE`."""
    left, top, width, height = run
    row = np.pad(under[top + height // 2], SCRIPT_SIZE)
    sides = row[left : left + SCRIPT_SIZE][::-1] | row[left + width + SCRIPT_SIZE :][:SCRIPT_SIZE]
    return int(sides.argmax()) if sides.any() else SCRIPT_SIZE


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
    blank = torch.zeros(ROWS, starts[-1], retriever.network.channels)
    cells = retriever.cell_map(strip) if strip.any() else blank
    maps = [cells[:, start : start + width] for start, width in zip(starts, widths, strict=False)]
    return Words([writing.placement.box_in_scan(box) for box in boxes], maps)


def shapes_of(words: Words) -> WordShapes:
    """Pool each word to one size, and subtract half of the page's mean, which all of its words share."""
    parts = (own[1:-1, :, :CHANNELS].permute(2, 0, 1) for own in words.maps)
    vectors = F.normalize(torch.stack([F.adaptive_avg_pool2d(part, SHAPE).flatten() for part in parts]))
    widths = torch.tensor([own.shape[1] for own in words.maps])
    return WordShapes(words.boxes, F.normalize(vectors - vectors.mean(0) / 2), widths)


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
