"""The pages of a dense run, prepared for training: in memory for a line-pitch model, else streamed from disk."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from wrlib.datasets.writer_sets import WriterData
from wrlib.pages.ink import read_ink
from wrlib.pages.ink_strength import STROKE, binarise
from wrlib.pages.scans import Page
from wrlib.pages.writing import read_writing
from wrlib.retrieval.finder import Finder
from wrlib.sampling.page_store import PageStore
from wrlib.sampling.streamed_windows import LARGEST_SIDE, StreamedWindows, store_from_layouts, training_arrays
from wrlib.sampling.windows import InkWindows


class InkPages:
    """`data` has the pages that could be prepared. Each of the others is named in a warning."""

    def __init__(self, data: WriterData, find_writing: bool, device: torch.device) -> None:
        ink_of = (lambda page: read_writing(page).ink) if find_writing else read_ink
        self.data, self._inks = without_blank_pages(data, ink_of)
        self.device = device

    def inks(self, pages: Sequence[Page]) -> Iterator[np.ndarray]:
        return (self._inks[page] for page in pages)

    def windows(self, pages: Sequence[Page]) -> InkWindows:
        return InkWindows(list(self.inks(pages)), self.device)


class StreamedPages:
    """The same, in a `PageStore`. The writing is found by `finder`, or with `layouts` in each page's ALTO lines."""

    def __init__(self, data: WriterData, find_writing: bool, finder: Finder, layouts: bool) -> None:
        def prepare(page: Page) -> tuple[np.ndarray, np.ndarray]:
            strength = finder.read(page).strength if find_writing else read_ink(page) * np.uint8(STROKE)
            return training_arrays(strength)

        recipe = find_writing and finder.recipe, LARGEST_SIDE
        pages = every_page(data)
        self.store = store_from_layouts(pages) if layouts else PageStore(pages, recipe, prepare, 2)
        self.data, self.device = _only(data, set(self.store.pages)), finder.compute.device

    def inks(self, pages: Sequence[Page]) -> Iterator[np.ndarray]:
        store = self.store.select(pages)
        return (binarise(store.read(page)) for page in range(len(store)))

    def windows(self, pages: Sequence[Page]) -> StreamedWindows:
        return StreamedWindows(self.store.select(pages), self.device)


def every_page(data: WriterData) -> list[Page]:
    return [page for pages in (data.train, *data.validation.values(), *data.tests.values()) for page in pages]


def without_blank_pages(
    data: WriterData, ink_of: Callable[[Page], np.ndarray]
) -> tuple[WriterData, dict[Page, np.ndarray]]:
    """Leave out the pages that are blank or cannot be read, with a warning each. Also returns the others' ink."""
    inks = {}
    for page in every_page(data):
        try:
            inks[page] = ink_of(page)
        except (ValueError, OSError) as error:
            warnings.warn(f"left out {error}", stacklevel=2)
    return _only(data, set(inks)), inks


def _only(data: WriterData, good: set[Page]) -> WriterData:
    def kept(pages: list[Page]) -> list[Page]:
        if pages and good.isdisjoint(pages):
            raise ValueError(f"{pages[0]} and all other pages of its split are blank or cannot be read")
        return [page for page in pages if page in good]

    validation, tests = (
        {k: kept(pages) for k, pages in part.items()} for part in (data.validation, data.tests)
    )
    left_out = len(set(every_page(data)) - good)
    description = data.description + (f", of all which {left_out} were left out" if left_out else "")
    return WriterData(description, kept(data.train), validation, tests)
