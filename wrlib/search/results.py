"""Matches for people: as text, as a table, and as a page that shows the evidence."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from wrlib.io.outputs import write_csv, write_html
from wrlib.pages.writing import Writing, read_writing
from wrlib.search.evidence import cells_of, similar_pieces
from wrlib.search.index import Index
from wrlib.search.queries import Answer

COLUMNS = ["query", "rank", "match", "similarity", "expected_strangers", "warning"]
PREVIEW_SIDE = 700
MOST_PICTURED = 1000  # matches on one page, which then has some 100 MB


def as_text(answer: Answer) -> str:
    lines = [answer.query.name, "  rank  similarity  other hands as close  match"]
    for rank, (page, similarity, strangers) in enumerate(answer.matches, 1):
        name = "  ".join([page.name, *filter(None, page.columns.values())])
        lines.append(f"  {rank:4}  {similarity:10.3f}  {_rounded(strangers):>20}  {name}")
    return "\n".join(lines)


def table(answers: Sequence[Answer]) -> pd.DataFrame:
    """A row a match, with the label file's columns after our own."""
    rows = []
    for query, matches in answers:
        for rank, (page, similarity, strangers) in enumerate(matches, 1):
            own = [query.name, rank, page.name, round(similarity, 4), float(f"{strangers:.2g}")]
            labels = {f"label {name}" if name in COLUMNS else name: v for name, v in page.columns.items()}
            rows.append(dict(zip(COLUMNS, [*own, "; ".join(query.cautions)], strict=True)) | labels)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=COLUMNS)


def write_table(path: Path, answers: Sequence[Answer]) -> None:
    write_csv(Path(path), table(answers))


def write_page(path: Path, index: Index, answers: Sequence[Answer]) -> None:
    if (count := sum(len(answer.matches) for answer in answers)) > MOST_PICTURED:
        raise ValueError(
            f"{path}: a page shows at most {MOST_PICTURED:,} matches, not {count:,}: lower --top"
        )
    sections = [_section(index, answer) for answer in answers]
    write_html(Path(path), "search.html", sections=sections, pages=len(index.pages), folder=index.folder.name)


def _section(index: Index, answer: Answer) -> dict[str, Any]:
    writings = (read_writing(page, answer.query.rectangle) for page in answer.query.pages)
    fullest = max(writings, key=lambda writing: np.count_nonzero(writing.ink))
    cells, matches = cells_of(index.retriever, fullest), []
    for page, similarity, strangers in answer.matches:
        shown: dict[str, Any] = {"page": page, "similarity": similarity, "strangers": _rounded(strangers)}
        try:
            writing = read_writing(page)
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
