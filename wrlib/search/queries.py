"""From scans to a query, and from a query to its ranked matches.

Search an index with one image, in one call.
"""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from wrlib.dense.network import inked_cells
from wrlib.dense.retriever import DenseRetriever
from wrlib.dense.writing import Rectangle
from wrlib.pages.collections import page_name
from wrlib.pages.scans import Page, count_frames
from wrlib.search.copies import COPY, mark_matches
from wrlib.search.index import Index

ENOUGH_CELLS = 400  # inked cells: about ten words
SHEET_SIDE = 700  # pixels: an image this large should show lines
NO_LINES = "no even lines of writing were found, so the matches may only share its edges, stains or pictures"


@dataclass(frozen=True)
class Query:
    pages: Sequence[Page]
    rectangle: Rectangle | None
    embedding: np.ndarray
    ink: int  # pixels
    cautions: list[str]
    inputs: Sequence[Path] = ()  # its own files and its index's, which no output may replace
    caveat: str = ""  # why its index gives no expected strangers

    @property
    def name(self) -> str:
        return " + ".join(page.name or str(page) for page in self.pages)


class _Match(NamedTuple):
    page: Page
    similarity: float
    strangers: float  # how many pages would come as close if the whole index were by other hands; or NaN


class Match(_Match):
    """Unpacks into a page, its similarity and its expected strangers. Its `marks` are not part of the tuple."""

    marks: tuple[str, ...] = ()  # any of COPY, CHANGED and MISSING in `wrlib.search.marks`

    @property
    def is_copy(self) -> bool:
        return COPY in self.marks

    @property
    def strangers_in_words(self) -> str:
        if math.isnan(self.strangers):
            return "unknown"
        return "under 0.01" if self.strangers < 0.01 else f"{self.strangers:,.{2 * (self.strangers < 1)}f}"


class Answer(NamedTuple):
    query: Query
    matches: list[Match]


def query_pages(image: str | Path, folder: Path | None = None) -> list[Page]:
    """The pages that a name on the command line means: all of a file, or with FILE#3 its third.

    A name that no file has is also tried within `folder`, so that a match can be the next query as it is listed.
    """
    image = os.path.expanduser(image)
    if folder and not _is_there(Path(image)) and _is_there(folder / image):
        return [
            replace(page, name=page.name.removeprefix(f"{folder}{os.sep}"))
            for page in query_pages(folder / image)
        ]
    file, _, number = str(image).rpartition("#")
    if Path(image).exists() or not number.isdecimal():
        file, number = str(image), ""
    if Path(file).is_dir():
        raise ValueError(f"{file} is a folder: name the scans in it that are to be queries")
    frames = count_frames(Path(file))
    if number and not 1 <= int(number) <= frames:
        raise ValueError(f"{image}: the pages of this file are 1 to {frames}")
    chosen = [int(number) - 1] if number else range(frames)
    return [Page(Path(file), frame, page_name(file, frame, frames)) for frame in chosen]


def _is_there(image: Path) -> bool:
    return os.path.lexists(image) or os.path.lexists(re.sub(r"#\d+$", "", str(image)))


def read_query(index: Index, pages: Sequence[Page], rectangle: Rectangle | None = None) -> Query:
    """Encode pages as one query, with the index's own model. `rectangle` takes that part of each."""
    return encode_query(index.retriever, pages, rectangle, index)


def encode_query(
    retriever: DenseRetriever, pages: Sequence[Page], rectangle: Rectangle | None, index: Index | None
) -> Query:
    writings = [retriever.read(page, rectangle) for page in pages]
    inks, cautions = [writing.ink for writing in writings], [w.note for w in writings if w.note]
    if sum(map(count_cells, inks)) < ENOUGH_CELLS:
        cautions.append("too little writing (less than about ten words), so the result is unreliable")
    unlined = [max(writing.ink.shape) for writing in writings if writing.pitch is None]
    if max(unlined, default=0) > SHEET_SIDE:
        cautions.append(NO_LINES)
    elif unlined:
        cautions.append("too few lines to measure their spacing, so the script may not be at the right size")
    embedding = retriever.embed_together([writing.compared_ink for writing in writings])
    inputs = [*(index.inputs if index else ()), *(page.path for page in pages)]
    ink = int(sum(map(np.count_nonzero, inks)))
    return Query(pages, rectangle, embedding, ink, cautions, inputs, index.caveat if index else "")


def count_cells(ink: np.ndarray) -> int:
    return int(inked_cells(torch.from_numpy(ink)[None, None].float()).sum())


def find_matches(index: Index, query: Query, top: int = 10, other_folders: bool = False) -> Answer:
    """The `top` most similar pages. The query's own pages are left out, and copies of them are marked."""
    eligible = partial(eligible_rows, index, query.pages, other_folders=other_folders)
    nearest = index.nearest(query.embedding, top, eligible)
    found = zip(nearest, _expected_strangers(index, query, nearest), strict=True)
    matches = [Match(index.pages[row], nearest[row], strangers) for row, strangers in found]
    if index.sources:
        indexed = [(match.page, index.sources[row]) for match, row in zip(matches, nearest, strict=True)]
        for match, marks in zip(matches, mark_matches(query.pages, indexed), strict=True):
            match.marks = marks
    return Answer(query, matches)


def _expected_strangers(index: Index, query: Query, nearest: dict[int, float]) -> list[float]:
    """From the index's own pages; or for a line-pitch model, from the writers held out from its training."""
    pages, table, rows = len(index.pages), index.retriever.strangers, list(nearest)
    if index.adaptation and rows:
        matches = index.embeddings_of(rows).float().numpy()
        return index.adaptation.expected_strangers(query.embedding[None], matches, pages)[0].tolist()
    if index.caveat or not table or NO_LINES in query.cautions:
        return [math.nan] * len(rows)
    return [pages * table.chance(nearest[row], math.sqrt(query.ink * index.ink[row])) for row in rows]


def eligible_rows(
    index: Index, query: Sequence[Page], rows: Iterable[int], other_folders: bool
) -> Iterator[int]:
    """Those of the index's `rows` that are not the query's own pages, or with `other_folders` in its folders."""
    real = cache(os.path.realpath)
    own_pages = {(real(page.path), page.frame) for page in query}
    own_folders = {real(page.path.parent) for page in query if other_folders}
    for row in rows:
        path, frame = index.place(row)
        folder, name = os.path.split(path)
        target = real(path) if os.path.islink(path) else os.path.join(real(folder), name)
        if real(folder) not in own_folders and (target, frame) not in own_pages:
            yield row


def search_index(index: Index, image: str | Path, top: int = 10, region: Rectangle | None = None) -> Answer:
    """The pages most like `image`. All the pages of a file make one query; FILE#3 is its third alone."""
    return find_matches(index, read_query(index, query_pages(image, index.folder), region), top)
