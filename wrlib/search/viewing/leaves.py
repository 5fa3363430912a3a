"""A scan as a page shows it: a colour preview, cuttings of its words, and the ways to the scan itself."""

import base64
import io
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image
from tqdm import tqdm

from wrlib.dense.writing import Rectangle
from wrlib.io.outputs import is_web_address
from wrlib.io.parallel import parallel_map
from wrlib.pages.scans import Page, read_scan, resize

MOST_LEAVES = 1000  # with a picture, on one page
PREVIEW_BYTES = 12_000_000  # shared by the previews of a page,
LEAST_BYTES, MOST_BYTES = 30_000, 1_500_000  # but for each
BYTES_PER_PIXEL = 0.08  # usual for a manuscript in WebP
MOST_SIDE = 4000  # pixels
CUTTING_HEIGHT = 90  # pixels
IN_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp")


@dataclass(frozen=True)
class Leaf:
    number: int
    page: Page
    href: str = ""  # of its file, from the page
    width: int = 0  # of the scan
    height: int = 0
    preview: str = ""  # a data URL, as the cuttings are
    detail: float = 0  # pixels of the preview to one of the scan
    cuttings: Mapping[Rectangle, str] = field(default_factory=dict)
    problem: str = ""  # why it has no preview

    @property
    def sources(self) -> list[str]:
        """Where a browser may find the scan in full."""
        linked = [value for value in self.page.columns.values() if is_web_address(value)]
        return [url for url in (self.href, *linked) if url.partition("?")[0].lower().endswith(IN_BROWSERS)]


def read_leaves(pages: Sequence[Page], words: Mapping[Page, Iterable[Rectangle]], folder: Path) -> list[Leaf]:
    """A leaf for each page, numbered in order, with cuttings of its `words`. The HTML file will lie in `folder`."""
    most_bytes = bytes_for_each(len(pages))

    def read(number: int) -> Leaf:
        page = pages[number]
        try:
            scan = read_scan(page, colour=True)
        except (ValueError, OSError) as error:
            return Leaf(number, page, problem=str(error).removeprefix(f"{page}: "))
        cuttings = {box: _cutting(scan, box) for box in words.get(page, ())}
        return Leaf(
            number, page, link(page, folder), scan.shape[1], len(scan), *_preview(scan, most_bytes), cuttings
        )

    return list(tqdm(parallel_map(read, range(len(pages))), "previews", len(pages), delay=2))


def bytes_for_each(leaves: int) -> int:
    return min(max(LEAST_BYTES, PREVIEW_BYTES // max(1, leaves)), MOST_BYTES)


def link(page: Page, folder: Path) -> str:
    """Relative, so that it holds when both are moved together."""
    try:
        address = quote(
            os.fsencode(Path(os.path.relpath(page.path.absolute(), os.path.realpath(folder))).as_posix())
        )
    except ValueError:  # on another drive
        address = page.path.absolute().as_uri()
    return address + (f"#page={page.frame + 1}" if page.frame else "")


def data_url(pixels: np.ndarray, quality: int = 60, lossless: bool = False) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", quality=quality, method=1, lossless=lossless)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def _preview(scan: np.ndarray, most_bytes: int) -> tuple[str, float]:
    pixels = len(scan) * scan.shape[1]
    detail = min(1, MOST_SIDE / max(scan.shape), math.sqrt(most_bytes / BYTES_PER_PIXEL / pixels))
    while True:
        url = data_url(resize(scan, detail) if detail < 1 else scan, 80 if most_bytes == MOST_BYTES else 55)
        excess = 0.75 * len(url) / most_bytes
        if excess <= 1.2:
            return url, round(detail, 4)
        detail /= math.sqrt(excess)


def _cutting(scan: np.ndarray, box: Rectangle) -> str:
    left, top, width, height = box
    margin = min(width, height) // 6
    part = scan[max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin]
    return data_url(
        resize(part, min(1, CUTTING_HEIGHT / min(part.shape[:2]), MOST_SIDE / max(part.shape))), 70
    )
