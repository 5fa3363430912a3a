"""Keep prepared training pages in the cache, so that memory does not grow with their number."""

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
    """Stores the two arrays that `prepare` makes of each page, unless the cache already has them.

    They are cached by the content of the page's files and by `recipe`, which must name all else that they
    depend on. A page that cannot be prepared is named in a warning, and is left out of `pages`.
    """

    def __init__(
        self, pages: Sequence[Page], recipe: object, prepare: Callable[[Page], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        hashes = cache(lambda path: [*map(content_hash, with_layout_file(path))])

        def store(page: Page) -> list[Path] | Exception:
            try:
                key = hashlib.sha256(repr((hashes(page.path), page.frame, recipe)).encode()).hexdigest()[:32]
                files = [cache_folder() / "pages" / f"{key}-{number}.npy" for number in range(2)]
                arrays = () if all(map(_is_whole, files)) else prepare(page)
            except (ValueError, OSError) as error:
                return ValueError(f"{page}: {str(error).removeprefix(f'{page}: ')}")
            for file, array in zip(files, arrays, strict=False):
                with atomic_write(file) as temporary:
                    np.save(temporary, array)
            return files

        self.pages: list[Page] = []
        self._files: list[list[Path]] = []
        stored = tqdm(parallel_map(store, pages), total=len(pages), desc="preparing", delay=10, mininterval=2)
        for page, files in zip(pages, stored, strict=True):
            if isinstance(files, Exception):
                warnings.warn(f"left out {files}", stacklevel=2)
            else:
                self.pages.append(page)
                self._files.append(files)

    def __len__(self) -> int:
        return len(self.pages)

    def select(self, pages: Sequence[Page]) -> "PageStore":
        """Return a store of only these pages, in this order."""
        files, selected = dict(zip(self.pages, self._files, strict=True)), copy.copy(self)
        selected.pages, selected._files = list(pages), [files[page] for page in pages]
        return selected

    def read(self, page: int, array: int = 0) -> np.ndarray:
        """Return one of a page's arrays, memory-mapped, so that only the rows which are used are read."""
        return np.load(self._files[page][array], mmap_mode="r")


def _is_whole(file: Path) -> bool:
    """Tell whether a cached array exists and is not truncated."""
    try:
        np.load(file, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True
