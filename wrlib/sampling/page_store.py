"""Prepared pages in the cache, from which training reads only the rows that it needs."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from wrlib.io.files import atomic_write, cache_folder, content_hash
from wrlib.io.parallel import parallel_map
from wrlib.pages.layout_files import with_layout_file
from wrlib.pages.scans import Page


class PageStore:
    """`prepare` turns a page into `count` arrays. Memory does not grow with the number of pages.

    `recipe` names all that they depend on besides the page's files. A page that cannot be prepared is named in
    a warning, and moves from `pages` to `left_out`.
    """

    def __init__(
        self,
        pages: Sequence[Page],
        recipe: object,
        prepare: Callable[[Page], Sequence[np.ndarray]],
        count: int,
    ) -> None:
        hashes = cache(lambda path: [*map(content_hash, with_layout_file(path))])

        def store(page: Page) -> list[Path] | Exception:
            try:
                key = hashlib.sha256(repr((hashes(page.path), page.frame, recipe)).encode()).hexdigest()[:32]
                files = [cache_folder() / "pages" / f"{key}-{number}.npy" for number in range(count)]
                arrays = [] if all(map(_is_whole, files)) else prepare(page)
            except (ValueError, OSError) as error:
                return ValueError(f"{page}: {str(error).removeprefix(f'{page}: ')}")
            for file, array in zip(files, arrays, strict=False):
                with atomic_write(file) as temporary:
                    np.save(temporary, array)
            return files

        self.pages: list[Page] = []
        self.left_out: list[Page] = []
        self._files: list[list[Path]] = []
        stored = tqdm(parallel_map(store, pages), total=len(pages), desc="preparing", delay=10, mininterval=2)
        for page, files in zip(pages, stored, strict=True):
            if isinstance(files, Exception):
                warnings.warn(f"left out {files}", stacklevel=2)
                self.left_out.append(page)
            else:
                self.pages.append(page)
                self._files.append(files)

    def __len__(self) -> int:
        return len(self.pages)

    def select(self, pages: Sequence[Page]) -> "PageStore":
        """Some of its pages, in this order."""
        files, selected = dict(zip(self.pages, self._files, strict=True)), copy.copy(self)
        selected.pages, selected._files = list(pages), [files[page] for page in pages]
        return selected

    def read(self, page: int, array: int = 0) -> np.ndarray:
        """Mapped into memory until it is let go."""
        return np.load(self._files[page][array], mmap_mode="r")


def _is_whole(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True
