"""Mark the matches that a reader should not take at face value.

A match may be a copy of the query: the same file, or the same picture at another size, quality or quarter turn.
Copies are recognised by comparing thumbnails, so a crop, a binarised version or a second photograph may be missed.
A match may also be out of date, because its scan has changed or gone since it was indexed.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.scans import Page, read_scan
from wrlib.search.store import FileState, read_file_state

COPY = "a copy of the query"
CHANGED = "its scan or layout file has changed since it was indexed, so the similarity is out of date"
MISSING = "its scan is missing or cannot be read; if it has moved, index the folder again"

SIDE, BLOCKS = 192, 6  # a thumbnail has SIDE × SIDE pixels, and is compared in BLOCKS × BLOCKS squares
LEAST_CORRELATION = 0.4  # on real scans, copies mostly exceed 0.9, and different pages reach 0.2
FAINT = 0.05  # a square with less than this share of the most detailed square's contrast is blank paper
ORIGINALS = 3  # copies rank high, so stop comparing thumbnails once this many matches have been no copies


def mark_matches(query: Sequence[Page], matches: Sequence[tuple[Page, FileState]]) -> list[tuple[str, ...]]:
    """Return the marks of each match: any of COPY, CHANGED and MISSING.

    `matches` holds the pages, best first, each with the state that its files had when it was indexed.
    """
    hashes, thumbnails = set(), []
    for page in query:
        with suppress(ValueError, OSError):
            hashes.add((read_file_state(page.path).scan_hash, page.frame))
            thumbnails.append(thumbnail(page))
    marks, originals = [], 0
    for page, state in matches:
        stale, is_copy = _staleness(page.path, state), (state.scan_hash, page.frame) in hashes
        if not is_copy and not stale and originals < ORIGINALS:
            is_copy = _matches_thumbnail(page, thumbnails)
            originals += not is_copy
        marks.append(tuple(filter(None, [COPY * is_copy, stale])))
    return marks


def shows_query(query: Sequence[Page], page: Page) -> bool:
    """Whether `page` is the same picture as one of the query's pages."""
    return _matches_thumbnail(page, [thumbnail(own) for own in query])


def thumbnail(page: Page) -> np.ndarray:
    """Return float32 (SIDE, SIDE). A band-pass filter keeps the words, and removes lighting and pixel noise."""
    # Unlike OpenCV, Pillow still averages along one side when it has to enlarge the other.
    small = np.asarray(Image.fromarray(read_scan(page)).resize((SIDE, SIDE), reducing_gap=3), np.float32)
    return cv2.GaussianBlur(small, (0, 0), 0.8) - cv2.GaussianBlur(small, (0, 0), 2)


def is_same_picture(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two thumbnails show one picture, at any quarter turn.

    They must correlate in every square, because different pages can share a border or a printed form.
    """
    return any(_least_correlation(first, np.rot90(second, turns)) > LEAST_CORRELATION for turns in range(4))


def _least_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the lowest correlation of two thumbnails in any square that is not blank in both."""

    def block_sums(values: np.ndarray) -> np.ndarray:
        return values.reshape(BLOCKS, SIDE // BLOCKS, BLOCKS, -1).sum((1, 3))

    products, norms = block_sums(first * second), np.sqrt([block_sums(first**2), block_sums(second**2)])
    detailed = (norms > FAINT * norms.max((1, 2), keepdims=True)).any(0)
    polarity = np.sign(products.sum())  # a photographic negative counts as a copy too
    correlations = polarity * products / np.maximum(norms.prod(0), 1e-6)
    return float(correlations[detailed].min()) if detailed.any() else 0


def _matches_thumbnail(page: Page, thumbnails: Sequence[np.ndarray]) -> bool:
    try:
        own = thumbnail(page)
    except (ValueError, OSError):
        return False
    return any(is_same_picture(own, other) for other in thumbnails)


def _staleness(scan: Path, indexed: FileState) -> str:
    """Return CHANGED or MISSING, or "" if the scan and its layout file are as they were indexed."""
    try:
        return "" if read_file_state(scan, indexed).hash == indexed.hash else CHANGED
    except OSError:
        return MISSING
