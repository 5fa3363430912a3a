"""Search an index: embed scans as a query, rank the indexed pages, and say how far each match can be trusted.

`search_index` does it all in one call. Its three steps are `query_pages`, `read_query` and `find_matches`.

A match is marked if its scan has changed or gone since it was indexed, or if it is a copy of the query: the same
file, or the same picture at another size, quality or quarter turn. Copies are recognised by their thumbnails, so
a crop, a binarised version or a second photograph may be missed.
"""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from wrlib.dense import DenseRetriever
from wrlib.dense.adaptation import sample_key
from wrlib.dense.network import inked_cells
from wrlib.dense.pair_features import NEIGHBOURS, Background, Pairs, reliabilities_of
from wrlib.dense.same_hand import load_calibration, verdict
from wrlib.dense.writing import Rectangle
from wrlib.io.files import user_path
from wrlib.pages.collections import list_files, page_name
from wrlib.pages.labels import counted, examples
from wrlib.pages.scans import Page, count_frames, read_scan
from wrlib.search.index import Index
from wrlib.search.store import FileState, open_database, read_file_state

ENOUGH_CELLS = 400  # cells of 8 × 8 pixels with ink, or about ten words: a smaller query draws a warning
SHEET_SIDE = 700  # pixels: an image with a longer side than this is a whole sheet, and should show lines
NO_LINES = "no even lines of writing were found, so the matches may only share its edges, stains or pictures"

COPY = "a copy of the query"
CHANGED = "its scan or layout file has changed since it was indexed, so the similarity is out of date"
MISSING = "its scan is missing or cannot be read; if it has moved, index the folder again"

SIDE, BLOCKS = 192, 6  # a thumbnail has SIDE × SIDE pixels, and is compared in BLOCKS × BLOCKS squares
LEAST_CORRELATION = 0.7  # on real scans, copies mostly exceed 0.9, and faint leaves of one book reach 0.5
FAINT = 0.05  # a square with less than this share of the most detailed square's contrast is blank paper
ORIGINALS = 3  # copies rank high, so stop comparing thumbnails after this many matches that are not copies
CONTEXT = NEIGHBOURS * 3 // 2  # a match is judged among this many of the query's nearest pages


@dataclass(frozen=True)
class Query:
    """One or more pages by one hand, embedded together."""

    pages: Sequence[Page]
    rectangle: Rectangle | None  # the part of each page that was used, or None for all of it
    embedding: np.ndarray  # (D,), before adaptation
    parts: np.ndarray | None  # (sizes, 2, D): the embeddings of its halves, if the model has any
    cautions: list[str]  # warnings for the reader, such as that there is too little writing
    inputs: Sequence[Path] = ()  # the files of the query and of the index, which no output may replace
    caveat: str = ""  # why the index gives no `same_hand`, if it gives none

    @property
    def name(self) -> str:
        return " + ".join(page.name or str(page) for page in self.pages)


@dataclass(frozen=True)
class Match:
    page: Page
    similarity: float  # the cosine of the adapted embeddings
    same_hand: (
        float  # the probability that the query's hand wrote it; NaN for a copy, or if there is no verdict
    )
    strangers: float  # how many of the matches up to this one are expected to be by other hands, or NaN
    marks: tuple[str, ...] = ()  # any of COPY, CHANGED and MISSING

    @property
    def is_copy(self) -> bool:
        return COPY in self.marks

    @property
    def verdict(self) -> str:
        return verdict(self.same_hand)


@dataclass(frozen=True)
class Answer:
    """A query with its matches, the closest first."""

    query: Query
    matches: list[Match]


def query_pages(image: str | Path, folder: Path | None = None) -> list[Page]:
    """Return all pages of the file or folder `image`, or for a name such as FILE#3 only the third.

    If there is no such path, look for it in `folder` too, so that a name from a list of matches works as a query.
    The pages are named as `image` was written, because their names go into tables and pages that users share.
    """
    return [page for name in query_files(image, folder) for page in _pages_of_file(name, folder)]


def query_files(image: str | Path, folder: Path | None = None) -> list[str]:
    """Return the names of all scans under `image` if it is a folder, and otherwise `image` alone."""
    if image == "":  # `Path` would take this for the current folder
        raise ValueError("the name of a query is empty")
    path = _locate(str(image), folder)
    return [str(Path(image, name)) for name in list_files(path)] if path.is_dir() else [str(image)]


def _pages_of_file(image: str, folder: Path | None) -> list[Page]:
    path, (name, _, number) = _locate(image, folder), image.rpartition("#")
    if path.exists() or not number.isdecimal():
        name, number = image, ""
    else:
        path = Path(str(path).rpartition("#")[0])
    frames = count_frames(path)
    if number and not 1 <= int(number) <= frames:
        raise ValueError(f"{image}: the pages of this file are 1 to {frames}")
    chosen = [int(number) - 1] if number else range(frames)
    return [Page(path, frame, page_name(name, frame, frames)) for frame in chosen]


def _locate(image: str, folder: Path | None) -> Path:
    """Return `image` as a path: within `folder` if it is found only there. It may still end in a page number."""

    def is_there(path: Path) -> bool:
        return os.path.lexists(path) or os.path.lexists(re.sub(r"#\d+$", "", str(path)))

    path = user_path(image)
    return folder / image if folder and not is_there(path) and is_there(folder / image) else path


def read_query(index: Index, pages: Sequence[Page], rectangle: Rectangle | None = None) -> Query:
    """Embed pages as one query, with the index's own model. With `rectangle`, use only that part of each."""
    return encode_query(index.retriever, pages, rectangle, index)


def encode_query(
    retriever: DenseRetriever, pages: Sequence[Page], rectangle: Rectangle | None, index: Index | None
) -> Query:
    """Do what `read_query` does, with any retriever. `wrlib compare` may have no index."""
    writings = [retriever.read(page, rectangle) for page in pages]
    inks, cautions = [writing.ink for writing in writings], [w.note for w in writings if w.note]
    if sum(map(count_cells, inks)) < ENOUGH_CELLS:
        cautions.append("too little writing (less than about ten words), so the result is unreliable")
    unlined = [max(writing.ink.shape) for writing in writings if writing.size_is_guessed]
    if max(unlined, default=0) > SHEET_SIDE:
        cautions.append(NO_LINES)
    elif unlined:
        cautions.append("too few lines to measure their spacing, so the script may not be at the right size")
    compared = [writing.compared_ink for writing in writings]
    if retriever.adapts:
        embedding, parts = retriever.embedding_and_parts(*compared)
    else:
        embedding, parts = retriever.embed_together(compared), None
    inputs = [*(index.inputs if index else ()), *(page.path for page in pages)]
    return Query(pages, rectangle, embedding, parts, cautions, inputs, index.caveat if index else "")


def count_cells(ink: np.ndarray) -> int:
    """Measure the amount of writing in a binary image, as the number of the network's cells that hold ink."""
    return int(inked_cells(torch.from_numpy(ink)[None, None].float()).sum())


def find_matches(index: Index, query: Query, top: int = 10, other_folders: bool = False) -> Answer:
    """Find the `top` most similar pages. The query's own pages are left out, and copies of them are marked."""
    eligible = partial(eligible_rows, index, query.pages, other_folders=other_folders)
    nearest = index.nearest(query.embedding, max(top, CONTEXT), eligible)
    rows = list(nearest)[:top]
    marks, same_hand = list(marks_of(index, query, rows)), np.full(len(rows), np.nan)
    if not index.caveat:
        copies = {row for row, own in zip(rows, marks, strict=True) if COPY in own}
        context = [row for row in nearest if row not in copies][:CONTEXT]
        originals = [place for place, row in enumerate(rows) if row not in copies]
        for places in (originals[start : start + CONTEXT] for start in range(0, len(originals), CONTEXT)):
            judged = list(dict.fromkeys([*(rows[place] for place in places), *context]))
            same_hand[places] = judge(index.background, [query], index.embeddings_of(judged))[: len(places)]
    strangers = np.where(np.isnan(same_hand), np.nan, np.nancumsum(1 - same_hand))
    pages = [index.pages[row] for row in rows]
    return Answer(
        query, [*map(Match, pages, nearest.values(), same_hand.tolist(), strangers.tolist(), marks)]
    )


def judge(background: Background, queries: Sequence[Query], others: torch.Tensor) -> np.ndarray:
    """Return `same_hand` of the first query with each later one, and then with each of the embeddings `others`."""
    keys = [sample_key(embedding) for embedding in others.numpy()]
    firsts, places = np.unique(np.array(keys, "V8"), return_index=True, return_inverse=True)[1:]
    others = others[firsts]  # a file that is indexed twice counts once
    own = torch.from_numpy(np.stack([query.embedding for query in queries]))
    parts = torch.from_numpy(np.stack([query.parts for query in queries]))  # type: ignore[misc]
    reliabilities = torch.cat([reliabilities_of(parts), background.reliabilities(others)])
    pairs = Pairs(torch.cat([own, others.float()]), reliabilities, background.whitening)
    same_hand = load_calibration().judge(pairs, slice(1))[0].double().sigmoid().numpy()
    return np.concatenate([same_hand[1 : len(own)], same_hand[len(own) + places]])


def index_notices(index: Index) -> list[str]:
    """Say in what ways an index does not match its folder of scans, for an answer that rests on all its pages."""
    with open_database(index.path) as database:
        complete = database.execute("SELECT file FROM pages GROUP BY file HAVING count() = max(frames)")
        indexed = {os.fsdecode(file) for (file,) in complete}
    lacking = []
    with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
        lacking = [name for name in list_files(index.folder) if name not in indexed]
    changed = (
        page for page, state in zip(index.pages, index.file_states, strict=True) if _staleness(page, state)
    )
    stale = list(dict.fromkeys(page.path.relative_to(index.folder).as_posix() for page in changed))
    notices = []
    if any(_is_readable(index.folder / name) for name in lacking):  # a damaged scan is always left out
        count = counted(len(lacking), "scan")
        notices.append(f"the index is unfinished: it lacks {count} of its folder{examples(lacking)}")
    if stale:
        count = counted(len(stale), "scan")
        notices.append(f"the index is stale: {count} changed or went after indexing{examples(stale)}")
    return [f"{notice}; run `wrlib index` again" for notice in notices]


def _is_readable(path: Path) -> bool:
    with suppress(ValueError, OSError):
        return all(read_scan(Page(path, frame)).size for frame in range(count_frames(path)))
    return False


def eligible_rows(
    index: Index, query: Sequence[Page], rows: Iterable[int], other_folders: bool
) -> Iterator[int]:
    """Yield the `rows` that may be matches: not the query's own pages, nor with `other_folders` its neighbours.

    Neighbours are the pages in the same folder as a page of the query. Symbolic links are followed.
    """
    real = cache(os.path.realpath)
    own_pages = {(real(page.path), page.frame) for page in query}
    own_folders = {real(page.path.parent) for page in query if other_folders}
    for row in rows:
        file, frame = index.places[row]  # unlike `index.pages`, this never reads the database
        path = os.path.join(index.folder, os.fsdecode(file))
        folder, name = os.path.split(path)
        target = real(path) if os.path.islink(path) else os.path.join(real(folder), name)
        if real(folder) not in own_folders and (target, frame) not in own_pages:
            yield row


def search_index(index: Index, image: str | Path, top: int = 10, region: Rectangle | None = None) -> Answer:
    """Find the pages most like `image`. All pages of a file or folder make one query; FILE#3 is one page."""
    return find_matches(index, read_query(index, query_pages(image, index.folder), region), top)


def marks_of(index: Index, query: Query, rows: Iterable[int]) -> Iterator[tuple[str, ...]]:
    """Yield the marks of the pages in these `rows`, which are the matches with the best first."""
    hashes, thumbnails, originals = set(), [], 0
    for page in query.pages:
        with suppress(ValueError, OSError):
            hashes.add((read_file_state(page.path).scan_hash, page.frame))
            thumbnails.append(thumbnail(page))
    for row in rows:
        page, indexed = index.pages[row], index.file_states[row]
        stale = _staleness(page, indexed)
        is_copy = (indexed.scan_hash, page.frame) in hashes
        if not is_copy and not stale and originals < ORIGINALS:
            with suppress(ValueError, OSError):
                is_copy = any(map(partial(is_same_picture, thumbnail(page)), thumbnails))
            originals += not is_copy
        yield (COPY, *stale) if is_copy else stale


def _staleness(page: Page, indexed: FileState) -> tuple[str, ...]:
    """Return the mark of a page whose files are no longer those that were indexed, or no mark."""
    try:
        return () if read_file_state(page.path, indexed).hash == indexed.hash else (CHANGED,)
    except OSError:
        return (MISSING,)


def shows_query(query: Sequence[Page], page: Page) -> bool:
    """Whether `page` is the same picture as one of the query's pages."""
    return any(map(partial(is_same_picture, thumbnail(page)), map(thumbnail, query)))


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
