"""A synthetic book by three hands, of which the first returns, and the second begins in the middle of a page."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from wrlib.datasets.synthetic import handwriting
from wrlib.datasets.synthetic.sets import rendered_folder

HANDS = "AAAABBBBBCCCCCAA"  # of the pages 1r, 1v, 2r and so on
MIXED_PAGE, CHANGE_AT_LINE = 4, 5  # 3r, whose first four lines are still by A
FOLIOS = [f"{page // 2 + 1}{'rv'[page % 2]}" for page in range(len(HANDS))]
SIZE, MARGIN = (
    (12 * handwriting.LINE_PITCH, 420),
    30,
)  # pixels: height and width of the text, and the paper around it
PARCHMENT = 1.07, 0.99, 0.85  # times the grey, for red, green and blue


def synthetic_book() -> Path:
    """A folder in the cache, with 1r.png, 1v.png and so on."""
    recipe = repr((handwriting.VERSION, HANDS, MIXED_PAGE, CHANGE_AT_LINE, SIZE, MARGIN, PARCHMENT))
    files = {f"synthetic-book/{folio}.png": partial(_render, page) for page, folio in enumerate(FOLIOS)}
    return rendered_folder(hashlib.sha256(recipe.encode()).hexdigest(), files) / "synthetic-book"


def _render(page: int) -> np.ndarray:
    def written_by(hand: str) -> np.ndarray:
        style, rng = handwriting.Style.random(np.random.default_rng(ord(hand))), np.random.default_rng(page)
        return handwriting.render_page(style, handwriting.random_text(rng), SIZE, rng)

    grey = written_by(HANDS[page])
    if page == MIXED_PAGE:
        above = slice((CHANGE_AT_LINE - 1) * handwriting.LINE_PITCH)
        grey[above] = written_by(HANDS[page - 1])[above]
    grey = np.pad(grey, MARGIN, constant_values=np.quantile(grey, 0.55))
    return (grey[..., None] * np.array(PARCHMENT)).clip(0, 255).astype(np.uint8)
