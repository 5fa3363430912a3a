"""Recognise the files from which a page was encoded: quickly by their size and times, surely by their hashes."""

import ast
import os
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from wrlib.io.files import content_hash
from wrlib.pages.layout_files import with_layout_file


class Source(NamedTuple):
    """The state of a scan and of its layout file, if it has one."""

    stamp: str  # [(size, mtime, ctime), ...]; format 1 may lack the ctime
    hash: str  # the SHA-256 of each, separated by a space

    @property
    def scan_hash(self) -> str:
        return self.hash.partition(" ")[0]

    @property
    def last_changed(self) -> int:
        """The scan's latest known time, in nanoseconds."""
        return ast.literal_eval(self.stamp)[0][-1] if self.stamp else 0


def read_source(scan: Path, known: Source | None = None) -> Source:
    """The present state of a scan. Its bytes are not read if it still has the stamp of `known`."""
    parts = with_layout_file(scan.absolute())
    # The ctime tells apart two files of one size and date that have swapped their names.
    stamps = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, parts)]
    if known and known.stamp in (str(stamps), str([stamp[:2] for stamp in stamps])):
        return known
    return Source(str(stamps), " ".join(map(_hash, parts, stamps)))


@lru_cache(maxsize=256)
def _hash(path: Path, stamp: tuple[int, ...]) -> str:
    """Cached by the stamp, since every page of a large PDF may be a query or a match."""
    return content_hash(path)
