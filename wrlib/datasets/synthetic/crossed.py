"""Synthetic pages on which every writer copies every text, so that the two can be told apart."""

from pathlib import Path

import numpy as np
from PIL import Image

from wrlib.datasets.synthetic.handwriting import Style, random_text, render_page
from wrlib.pages.scans import Page

_SEED = 1000  # that of no named set, so these writers and texts are new to every model


def crossed_pages(folder: Path, count: int, size: tuple[int, int]) -> list[Page]:
    """`count` writers × `count` texts, writer by writer. A page's text is in its column "text"."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [random_text(np.random.default_rng([_SEED, 0, text]), 40) for text in range(count)]
    pages = []
    for writer in range(count):
        style = Style.random(np.random.default_rng([_SEED, 1, writer]))
        for text, words in enumerate(texts):
            path = folder / f"{writer + 1:03}-{text + 1:03}.png"
            pixels = render_page(style, words, size, np.random.default_rng([_SEED, 2, writer, text]))
            Image.fromarray(pixels).save(path, compress_level=1)
            pages.append(Page(path, 0, path.name, f"{writer + 1:03}", {"text": f"{text + 1:03}"}))
    return pages
