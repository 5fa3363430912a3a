"""Near-duplicate detection: whether two scans are one picture, saved at another size, quality or turn.

What a reader must know about a match: that it is a copy of the query, or that its scan is not the indexed one.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.scans import Page, read_scan
from wrlib.search.store import Source, read_source

SIDE, BLOCKS = 192, 6  # a thumbnail is compared in BLOCKS × BLOCKS parts
LEAST_CORRELATION = 0.4  # on real scans, copies mostly exceed 0.9, and other pages reach 0.2
FAINT = 0.05  # a block with less than this share of a full block's detail is paper, and is not compared


def thumbnail(page: Page) -> np.ndarray:
    """float32 (SIDE, SIDE), band-pass filtered: words remain, while lighting and pixel noise go."""
    # Unlike OpenCV, Pillow still averages along one side when it has to enlarge the other.
    small = np.asarray(Image.fromarray(read_scan(page)).resize((SIDE, SIDE), reducing_gap=3), np.float32)
    return cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), 2)


def is_same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Two thumbnails must agree in every block, since different pages can share a border or a printed form."""
    return any(_least_correlation(first, np.rot90(second, turns)) > LEAST_CORRELATION for turns in range(4))


def _least_correlation(first: np.ndarray, second: np.ndarray) -> float:
    def block_sums(values: np.ndarray) -> np.ndarray:
        return values.reshape(BLOCKS, SIDE // BLOCKS, BLOCKS, -1).sum((1, 3))

    products, norms = block_sums(first * second), np.sqrt([block_sums(first**2), block_sums(second**2)])
    detailed = (norms > FAINT * norms.max((1, 2), keepdims=True)).any(0)
    correlations = (
        np.sign(products.sum()) * products / np.maximum(norms.prod(0), 1e-6)
    )  # a negative is a copy
    return float(correlations[detailed].min()) if detailed.any() else 0


COPY = "a copy of the query"
CHANGED = "its scan or layout file has changed since it was indexed, so the similarity is out of date"
MISSING = "its scan is missing or cannot be read; if it has moved, index the folder again"
ORIGINALS = 3  # copies rank high, so pictures are compared only until this many matches have differed


def mark_matches(query: Sequence[Page], matches: Sequence[tuple[Page, Source]]) -> list[tuple[str, ...]]:
    """The marks of each match, given in the order of the ranking with the state in which it was indexed."""
    hashes, thumbnails = set(), []
    for page in query:
        with suppress(ValueError, OSError):
            hashes.add((read_source(page.path).scan_hash, page.frame))
            thumbnails.append(thumbnail(page))
    marks, originals = [], 0
    for page, source in matches:
        stale, is_copy = _state(page.path, source), (source.scan_hash, page.frame) in hashes
        if not is_copy and not stale and originals < ORIGINALS:
            is_copy = _shows(page, thumbnails)
            originals += not is_copy
        marks.append(tuple(filter(None, [COPY * is_copy, stale])))
    return marks


def shows_query(query: Sequence[Page], page: Page) -> bool:
    """Whether `page` is the same picture as a page of the query."""
    return _shows(page, [thumbnail(own) for own in query])


def _state(scan: Path, indexed: Source) -> str:
    try:
        return "" if read_source(scan, indexed).hash == indexed.hash else CHANGED
    except OSError:
        return MISSING


def _shows(page: Page, thumbnails: Sequence[np.ndarray]) -> bool:
    try:
        own = thumbnail(page)
    except (ValueError, OSError):
        return False
    return any(is_same_picture(own, other) for other in thumbnails)
