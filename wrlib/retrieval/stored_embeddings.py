"""A retriever that computes nothing, and looks pages up in an .npz file of `names` and `embeddings`.

It lets `wrlib evaluate` and studies score embeddings from any other program.
"""

import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from wrlib.pages.labels import match_rows
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import Retriever

HOW_TO_SAVE = "save it with np.savez(FILE, names=list_of_strings, embeddings=array)"
LINE_PITCH_READER = "wrlib.dense.line_pitch:read_by_line_pitch"  # how an index of format 1 reads a page


class StoredEmbeddings(Retriever):
    """Look each page up by its name, which may be spelt in any way that a label file accepts.

    `load_shipped` returns the shipped retriever. It is called only if the file lacks a page.
    """

    def __init__(self, path: Path, load_shipped: Callable[[], Any]) -> None:
        self.path, self._load_shipped = path, load_shipped
        names, self._embeddings = read_embeddings(path)
        self._row_of_name = {name: row for row, name in enumerate(names)}
        self._rows: dict[Page, int | None] = {}  # None for a bad page that the file leaves out

    def embed_page(self, page: Page) -> np.ndarray:
        self.check_collection([page])
        if (row := self._rows[page]) is None:
            raise ValueError(f"{page}: blank or unreadable, and not in {self.path}")
        return self._embeddings[row]

    def check_collection(self, pages: Sequence[Page]) -> None:
        """Find each page's row. Raise if one name fits two pages, or if a usable page has no row."""
        if all(page in self._rows for page in pages):
            return
        own_names = {page.name for page in pages}
        # A query may have the name of a gallery page. Only a stored name that includes the folder tells them apart.
        told_apart = len(own_names) < len(pages) and self._row_of_name.keys() - own_names
        if own_names <= self._row_of_name.keys() and not told_apart:
            names = {page: page.name for page in pages}
        else:
            names = match_rows(list(pages), list(self._row_of_name), self.path)
        owners: dict[str, Page] = {}
        for page, name in names.items():
            other = owners.setdefault(name, page)
            if (other.path.resolve(), other.frame) != (page.path.resolve(), page.frame):
                raise ValueError(
                    f"{self.path}: the name {name!r} is ambiguous: it fits both {other} and {page}. "
                    "Give each page its own row, named with its folder, and with #2 for a file's second page"
                )
        self._refuse_missing([page for page in pages if page not in names])
        self._rows |= {page: self._row_of_name[names[page]] if page in names else None for page in pages}

    def _refuse_missing(self, missing: Sequence[Page]) -> None:
        """Raise unless each missing page is one that `wrlib index --export` leaves out as blank or unreadable."""
        if not missing:
            return
        readers = self._load_shipped().read, resolve_name(LINE_PITCH_READER)
        for page in missing:
            try:
                for read in readers:
                    read(page)
            except (ValueError, OSError):
                continue
            raise ValueError(
                f"{self.path}: {len(missing)} of the pages are missing from its names, such as {page.name!r}. "
                f"Its first name is {next(iter(self._row_of_name))!r}"
            )


def read_embeddings(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the file's names and embeddings (N, D), checked for duplicates and NaN. Nothing is unpickled."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is damaged, or is not an .npz file: {HOW_TO_SAVE}")
    try:
        with np.load(path, allow_pickle=False) as stored:
            stored_names, rows = stored["names"], stored["embeddings"]
    except KeyError:
        raise ValueError(f"{path} needs the arrays `names` and `embeddings`: {HOW_TO_SAVE}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or holds pickled objects, which are never loaded ({error}): {HOW_TO_SAVE}"
        ) from None
    if stored_names.ndim != 1 or stored_names.dtype.kind not in "US":
        raise ValueError(f"{path}: `names` must be a list of strings, not {_described(stored_names)}")
    if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "biuf" or len(rows) != len(stored_names):
        raise ValueError(
            f"{path}: `embeddings` must be a row of numbers for each of the {len(stored_names)} names, "
            f"not {_described(rows)}"
        )
    names = [os.fsdecode(name) for name in stored_names.tolist()]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path}: duplicate names: {name!r} is there {count} times")
    if len(broken := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise ValueError(f"{path}: the embedding of {names[broken[0]]!r} holds NaN or infinity")
    return names, rows


def _described(array: np.ndarray) -> str:
    return f"{array.dtype} of shape {array.shape}"
