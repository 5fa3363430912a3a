"""Leakage between two collections: the same scan in both, or the same writer."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from wrlib.datasets.historical_wi import PARTS
from wrlib.io.files import content_hash
from wrlib.pages.labels import writer_key
from wrlib.pages.scans import Page


def copies_in(first: Sequence[Page], second: Sequence[Page]) -> dict[Page, tuple[str, int]]:
    """The pages of either whose file the other has too, byte for byte, each with a key that its copies share."""
    sizes = [{page: _size(page.path) for page in pages} for pages in (first, second)]
    # Only files of one size can be equal, so most are never read.
    shared_sizes, hashed = set(sizes[0].values()) & set(sizes[1].values()) - {0}, cache(content_hash)
    keys: list[dict[Page, tuple[str, int]]] = [{}, {}]
    for found, side in zip(keys, sizes, strict=True):
        for page in (page for page, size in side.items() if size in shared_sizes):
            with suppress(OSError):  # an unreadable page is named when it is embedded
                found[page] = hashed(page.path), page.frame
    shared = set(keys[0].values()) & set(keys[1].values())
    return {page: key for page, key in (keys[0] | keys[1]).items() if key in shared}


def shared_writers(training: Sequence[Page], test: Sequence[Page]) -> list[str]:
    """The writers of both. Historical-WI's training and test parts share none: each numbers its own from 1."""
    parts = _historical_wi_part(training), _historical_wi_part(test)
    if all(parts) and parts not in (("training", "training"), ("test", "test")):
        return []
    known = {writer_key(page.writer) for page in training}
    return sorted({page.writer for page in test if writer_key(page.writer) in known})


def _historical_wi_part(pages: Sequence[Page]) -> str:
    """The part that an official folder name shows, "renamed" if only the file names are official, or else ""."""
    folders = {name for page in pages[:1] for name in page.path.absolute().parts}
    for training, test in PARTS.values():
        if folders & {training.folder, test.folder}:
            return "training" if training.folder in folders else "test"
    return "renamed" if all("-IMG_MAX_" in page.path.name for page in pages) else ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
