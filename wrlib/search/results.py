"""Matches for people: as text, as a table, and as a page that shows the evidence."""

import base64
import io
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from wrlib.io.outputs import write_csv, write_html
from wrlib.pages.scans import Page
from wrlib.pages.writing import Writing
from wrlib.search.destinations import PAGE, TABLE, check_destination
from wrlib.search.evidence import cells_of, similar_pieces
from wrlib.search.index import Index
from wrlib.search.marks import CHANGED, MISSING
from wrlib.search.queries import Answer, eligible_rows

COLUMNS = ["query", "rank", "match", "similarity", "expected_strangers", "warning"]
PREVIEW_SIDE = 700
MOST_PICTURED = 1000  # matches on one page, which then has some 100 MB


def as_text(answer: Answer) -> str:
    lines = [answer.query.name, "  rank  similarity  other hands as close  match"]
    for rank, match in enumerate(answer.matches, 1):
        marks = [f"[{mark}]" for mark in match.marks]
        name = "  ".join([match.page.name, *marks, *filter(None, match.page.columns.values())])
        lines.append(f"  {rank:4}  {match.similarity:10.3f}  {_rounded(match.strangers):>20}  {name}")
    return "\n".join(lines)


def table(answers: Sequence[Answer]) -> pd.DataFrame:
    """A row for each match, with the label file's columns after our own."""
    rows = []
    for query, matches in answers:
        for rank, match in enumerate(matches, 1):
            page, similarity, strangers = match
            own = [query.name, rank, page.name, round(similarity, 4), float(f"{strangers:.2g}")]
            warning = "; ".join([*match.marks, *query.cautions, *filter(None, [query.caveat])])
            labels = {f"label {name}" if name in COLUMNS else name: v for name, v in page.columns.items()}
            rows.append(dict(zip(COLUMNS, [*own, warning], strict=True)) | labels)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=COLUMNS)


def check_outputs(
    index: Index,
    queries: Sequence[Sequence[Page]],
    csv: Path | None = None,
    html: Path | None = None,
    top: int = 10,
    other_folders: bool = False,
) -> None:
    """Raise now whatever `write_table` and `write_page` would raise after these queries have been answered."""
    inputs = [*index.inputs, *{page.path for query in queries for page in query}]
    if csv:
        check_destination(csv, TABLE, inputs)
    if html:
        check_destination(html, PAGE, [*inputs, csv])
        if len(queries) * top > MOST_PICTURED:  # a small index may still have few enough
            every_row = range(len(index.pages))
            found = (islice(eligible_rows(index, query, every_row, other_folders), top) for query in queries)
            check_count(html, len(list(islice(chain.from_iterable(found), MOST_PICTURED + 1))))


def write_table(path: Path, answers: Sequence[Answer]) -> None:
    """Write the matches as CSV. The only file that it replaces is an earlier such table."""
    check_destination(path, TABLE, {file for answer in answers for file in answer.query.inputs})
    write_csv(Path(path), table(answers))


def write_page(path: Path, index: Index, answers: Sequence[Answer]) -> None:
    """Write the matches with their pictures as one HTML file. It replaces only an earlier such page."""
    check_destination(path, PAGE, {*index.inputs, *(file for a in answers for file in a.query.inputs)})
    check_count(path, sum(len(answer.matches) for answer in answers))
    sections = [_section(index, answer) for answer in answers]
    write_html(
        Path(path),
        "search.html",
        sections=sections,
        pages=len(index.pages),
        folder=index.folder.name,
        caveat=index.caveat,
        from_index=bool(index.adapted),
    )


def check_count(path: Path, matches: int) -> None:
    """Raise if the page at `path` would have to show too many matches."""
    if matches > MOST_PICTURED:
        raise ValueError(
            f"{path}: a page shows at most {MOST_PICTURED:,} matches: lower --top, or give fewer queries"
        )


def _section(index: Index, answer: Answer) -> dict[str, Any]:
    writings = (index.retriever.read(page, answer.query.rectangle) for page in answer.query.pages)
    fullest = max(writings, key=lambda writing: np.count_nonzero(writing.ink))
    cells, matches = cells_of(index.retriever, fullest), []
    for match in answer.matches:
        shown: dict[str, Any] = {"match": match, "strangers": _rounded(match.strangers)}
        if {CHANGED, MISSING} & set(match.marks):  # the similarity is not that of today's picture
            matches.append(shown)
            continue
        try:
            writing = index.retriever.read(match.page)
        except (ValueError, OSError) as error:
            matches.append(shown | {"missing": error})
            continue
        pairs = similar_pieces(cells, cells_of(index.retriever, writing))
        shown["pieces"] = [[_embedded(piece) for piece in pair] for pair in pairs]
        matches.append(shown | {"picture": _embedded(writing.grey)})
    pictures = {"picture": _embedded(fullest.grey), "ink": _embedded(ink_picture(fullest))}
    return {"query": answer.query, "matches": matches} | pictures


def ink_picture(writing: Writing) -> np.ndarray:
    """The scan in pale grey, with what counts as writing in blue."""
    picture = np.dstack([128 + writing.grey // 2] * 3)
    picture[writing.ink] = 0, 60, 170
    return picture


def _embedded(pixels: np.ndarray) -> str:
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    picture.save(file, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _rounded(strangers: float) -> str:
    if np.isnan(strangers):
        return "unknown"
    return "under 0.01" if strangers < 0.01 else f"{strangers:.2f}" if strangers < 1 else f"{strangers:,.0f}"
