"""Synthetic whole scans with ALTO files: a block of writing of some size, on a leaf with margins and a border."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from wrlib.datasets.synthetic.handwriting import LINE_PITCH, VERSION, Style, random_text, render_page
from wrlib.datasets.synthetic.sets import rendered_folder
from wrlib.io.files import write_text
from wrlib.pages.scans import resize

WRITERS = {"train": 10, "test": 3}
BLOCK, MARGIN = (192, 320), 80  # pixels, before resizing
SCANS_RECIPE = hashlib.sha256(repr(("scans", VERSION, WRITERS, BLOCK, MARGIN)).encode()).hexdigest()


def synthetic_scans_folder() -> Path:
    """A folder in the cache with the collections `train` and `test`. Each writer has two pages."""
    files = {
        f"{split}/{split}{writer + 1}-{page + 1}.png": partial(_render, part, writer, page)
        for part, (split, count) in enumerate(WRITERS.items())
        for writer, page in np.ndindex(count, 2)
    }
    folder = rendered_folder(SCANS_RECIPE, files)
    for name in files:
        write_text((folder / name).with_suffix(".xml"), _alto(BLOCK[0] + 2 * MARGIN, BLOCK[1] + 2 * MARGIN))
    return folder


def _render(part: int, writer: int, page: int) -> np.ndarray:
    style = Style.random(np.random.default_rng([5, part, writer]))
    rng = np.random.default_rng([5, part, writer, page + 1])
    block = render_page(style, random_text(rng, 30), BLOCK, rng)
    leaf = np.pad(block, MARGIN, constant_values=np.median(block))
    leaf[:12] = leaf[:, :12] = 30
    return resize(leaf, rng.uniform(0.7, 1.4))


def _alto(height: int, width: int) -> str:
    left, right, lines = MARGIN, MARGIN + BLOCK[1], []
    for top in range(MARGIN + 2, MARGIN + BLOCK[0], LINE_PITCH):
        bottom = top + LINE_PITCH
        points = f"{left} {top} {right} {top} {right} {bottom} {left} {bottom}"
        lines.append(f'<TextLine><Shape><Polygon POINTS="{points}"/></Shape></TextLine>')
    return f'<alto><Layout><Page WIDTH="{width}" HEIGHT="{height}">{"".join(lines)}</Page></Layout></alto>'
