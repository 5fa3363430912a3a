"""What a reader must know about a match: that it is a copy of the query, or that its scan is not the indexed one."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from wrlib.pages.scans import Page
from wrlib.search.copies import is_same_picture, thumbnail
from wrlib.search.sources import Source, read_source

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
