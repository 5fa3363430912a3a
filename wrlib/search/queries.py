"""From scans to a query, and from a query to its ranked matches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from wrlib.models.dense import inked_cells
from wrlib.pages.collections import page_name
from wrlib.pages.scans import Page, count_frames
from wrlib.pages.writing import Rectangle, read_writing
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

    @property
    def name(self) -> str:
        return " + ".join(page.name or str(page) for page in self.pages)


class Match(NamedTuple):
    page: Page
    similarity: float
    strangers: float  # how many pages would come as close if the whole index were by other hands; or NaN


class Answer(NamedTuple):
    query: Query
    matches: list[Match]


def query_pages(image: str | Path) -> list[Page]:
    """Every page of a file, or with FILE#3 its third."""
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


def read_query(index: Index, pages: Sequence[Page], rectangle: Rectangle | None = None) -> Query:
    """Several pages make one query, as if they were one page."""
    writings = [read_writing(page, rectangle) for page in pages]
    inks, cautions = [writing.ink for writing in writings], [w.note for w in writings if w.note]
    if sum(inked_cells(torch.from_numpy(ink)[None, None].float()).sum() for ink in inks) < ENOUGH_CELLS:
        cautions.append("too little writing (less than about ten words), so the ranking is unreliable")
    unlined = [max(writing.ink.shape) for writing in writings if writing.pitch is None]
    if max(unlined, default=0) > SHEET_SIDE:
        cautions.append(NO_LINES)
    elif unlined:
        cautions.append("too few lines to measure their spacing, so the script may not be at the right size")
    embedding = index.retriever.embed_together(inks)
    return Query(pages, rectangle, embedding, int(sum(map(np.count_nonzero, inks))), cautions)


def find_matches(index: Index, query: Query, top: int = 10, other_folders: bool = False) -> Answer:
    """The query's own pages are never matches."""
    similarities = index.similarities(query.embedding)
    own_pages = {(page.path.resolve(), page.frame) for page in query.pages}
    own_folders = {page.path.parent.resolve() for page in query.pages if other_folders}

    def is_other(row: int) -> bool:
        path, frame = index.pages[row].path, index.pages[row].frame
        return (path.resolve(), frame) not in own_pages and path.parent.resolve() not in own_folders

    matches, strangers = [], None if NO_LINES in query.cautions else index.retriever.strangers
    for row in islice(filter(is_other, np.argsort(-similarities, kind="stable").tolist()), top):
        similarity, ink = float(similarities[row]), math.sqrt(query.ink * index.ink[row])
        chance = strangers.chance(similarity, ink) if strangers else math.nan
        matches.append(Match(index.pages[row], similarity, chance * len(index.pages)))
    return Answer(query, matches)
