"""The page that shows what was read: each scan with the writing found on it, the doubtful ones first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, zip_longest
from pathlib import Path

import numpy as np
from tqdm import tqdm

from wrlib.dense.writing import PlacedWriting, Rectangle
from wrlib.io.outputs import write_html
from wrlib.io.parallel import parallel_map
from wrlib.pages.ink import BLANK, BlankPage
from wrlib.pages.scans import Page, resize
from wrlib.search.copies import is_same_picture, thumbnail
from wrlib.search.destinations import READING, check_destination
from wrlib.search.hands.affinities import check_size, similarities
from wrlib.search.hands.book_order import natural_key
from wrlib.search.index import Index
from wrlib.search.queries import ENOUGH_CELLS, count_cells, query_pages
from wrlib.search.viewing.leaves import MOST_LEAVES, bytes_for_each, data_url, read_leaves

DOUBTS = "not read", "blank", "little writing", "turned", "odd size", "copy", "note"  # the gravest first
LITTLE = 0.15  # of the usual writing on a page of its folder
ODD_SIZE = 1.7  # times the usual size of script in its folder, or that share of it
LEAST_SIZE = 5  # pixels: smaller script has lost its detail
LIKELY_COPY = 0.75  # plain similarity: only such a nearest page is compared as a picture
TINT = 0, 70, 230, 190  # RGBA
OVERLAY_SHARE = 0.25  # of a preview's bytes


@dataclass
class Reading:
    page: Page
    doubts: dict[str, str] = field(default_factory=dict)  # one of `DOUBTS` -> what the reader is told
    cells: int = 0
    script_size: float = math.nan
    overlay: tuple[Rectangle, str] | None = None  # where the ink lies on the scan, and its picture

    @property
    def gravest(self) -> int:
        return min(map(DOUBTS.index, self.doubts), default=len(DOUBTS))


def survey_index(index: Index, left_out: Mapping[str, str] | None = None) -> list[Reading]:
    """Read every page again, and those that `update_index` has `left_out`. The doubtful ones come first."""
    check_size(len(index.pages), "the page of what was read")
    is_pictured = len(index.pages) + len(left_out or ()) <= MOST_LEAVES
    most_bytes = bytes_for_each(len(index.pages)) * is_pictured
    read = parallel_map(lambda page: _read(index, page, most_bytes), index.pages)
    readings = list(tqdm(read, "reading again", len(index.pages), delay=2))
    _compare_with_folder(readings)
    _mark_copies(index, readings)
    readings += [_left_out(index, name, cause) for name, cause in (left_out or {}).items()]
    return sorted(readings, key=lambda one: (one.gravest, natural_key(one.page.name)))


def write_reading(path: Path, index: Index, left_out: Mapping[str, str] | None = None) -> list[Reading]:
    """Write `survey_index` as one HTML file, and return it. It replaces only an earlier such page."""
    check_destination(path, READING, index.inputs)
    readings = survey_index(index, left_out)
    shown = _of_every_kind(readings)
    if len(readings) > MOST_LEAVES:
        again = parallel_map(lambda one: _read(index, one.page, bytes_for_each(MOST_LEAVES)), shown)
        for reading, pictured in zip(shown, again, strict=True):
            reading.overlay = pictured.overlay
    leaves = read_leaves([reading.page for reading in shown], {}, Path(path).parent)
    counts = {doubt: sum(doubt in reading.doubts for reading in readings) for doubt in DOUBTS}
    first = {doubt: place for place, reading in reversed(list(enumerate(shown))) for doubt in reading.doubts}
    values = {"index": index, "scans": len(readings), "readings": shown, "counts": counts, "first": first}
    write_html(Path(path), "viewer/reading.html", leaves=leaves, **values)
    return readings


def _of_every_kind(readings: Sequence[Reading]) -> list[Reading]:
    """As many as can be shown. Each kind of doubt gets its turn, so that blank versos do not crowd out the rest."""
    kinds = (list(own) for _, own in groupby(range(len(readings)), lambda place: readings[place].gravest))
    in_turn = (place for places in zip_longest(*kinds) for place in places if place is not None)
    doubtful_first = sorted(in_turn, key=lambda place: not readings[place].doubts)
    return [readings[place] for place in sorted(doubtful_first[:MOST_LEAVES])]


def _read(index: Index, page: Page, most_bytes: int) -> Reading:
    try:
        writing = index.retriever.read(page)
    except (ValueError, OSError) as error:
        return Reading(
            page,
            {"blank" if isinstance(error, BlankPage) else "not read": str(error).removeprefix(f"{page}: ")},
        )
    reading = Reading(page, {}, count_cells(writing.ink), writing.placement.script_size)
    if writing.note:
        reading.doubts["turned" if writing.placement.turns or writing.both_ways else "note"] = writing.note
    if most_bytes:
        reading.overlay = writing.placement.box, _overlay(writing, most_bytes)
    return reading


def _overlay(writing: PlacedWriting, most_bytes: int) -> str:
    ink = np.rot90(writing.ink, writing.placement.turns).astype(np.uint8) * np.uint8(255)
    scale = min(1, 4000 / max(ink.shape))
    while True:
        url = data_url(np.array(TINT, np.uint8) * (resize(ink, scale) > 90)[..., None], 20, lossless=True)
        excess = 0.75 * len(url) / (OVERLAY_SHARE * most_bytes)
        if excess <= 1.2:
            return url
        scale /= excess**0.6


def _left_out(index: Index, name: str, cause: str) -> Reading:
    try:
        found = query_pages(index.folder / name)[0]
    except (ValueError, OSError):
        found = Page(index.folder / name)
    return Reading(Page(found.path, found.frame, name), {"blank" if BLANK in cause else "not read": cause})


def _compare_with_folder(readings: Sequence[Reading]) -> None:
    folders: dict[Path, list[Reading]] = {}
    for reading in (reading for reading in readings if reading.cells):
        folders.setdefault(reading.page.path.parent, []).append(reading)
    for own in folders.values():
        cells, size = np.median([(reading.cells, reading.script_size) for reading in own], axis=0)
        for reading in own:
            if reading.cells < ENOUGH_CELLS:
                reading.doubts["little writing"] = "less than about ten words"
            elif reading.cells < LITTLE * cells:
                reading.doubts["little writing"] = (
                    f"{reading.cells / cells:.0%} of what is usual in its folder"
                )
            if reading.script_size < LEAST_SIZE:
                reading.doubts["odd size"] = f"its letters are only {reading.script_size:.0f} pixels high"
            elif not 1 / ODD_SIZE < reading.script_size / size < ODD_SIZE:
                reading.doubts["odd size"] = (
                    f"its script is {reading.script_size / size:.1f} times the size usual in its folder"
                )


def _mark_copies(index: Index, readings: Sequence[Reading]) -> None:
    closest, rows = similarities(index.embeddings, None).max(1)
    small = lru_cache(maxsize=64)(lambda row: thumbnail(index.pages[row]))

    def is_copy(pair: tuple[int, ...]) -> bool:
        return not any("not read" in readings[row].doubts for row in pair) and is_same_picture(
            *map(small, pair)
        )

    pairs = sorted(
        {tuple(sorted((row, int(rows[row])))) for row in range(len(rows)) if closest[row] > LIKELY_COPY}
    )
    for pair, found in zip(pairs, parallel_map(is_copy, pairs), strict=True):
        for row, other in (pair, pair[::-1]) if found else ():
            readings[row].doubts["copy"] = f"the same picture as {index.pages[other].name}"
