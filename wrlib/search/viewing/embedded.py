"""Prepare the data that an HTML page embeds: previews of the scans, and the initial state of the user's corrections.

The previews share a fixed number of bytes, so that a page stays small enough to mail. When the user zooms in
further than a preview allows, the page's script tries to load the scan itself.

The HTML pages are meant to be shared, and a path gives away the user's name and how their disk is organised. So they
name a scan only by its path within the indexed folder, or by its file name if it is not in an index.
"""

import base64
import hashlib
import io
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
from PIL import Image
from tqdm import tqdm

from wrlib.dense.writing import Rectangle
from wrlib.io.outputs import is_web_address
from wrlib.io.parallel import parallel_map
from wrlib.pages.scans import Page, read_scan, resize
from wrlib.search.index import Index

MOST_PREVIEWS = 1000  # the limit for one HTML page
PREVIEW_BYTES = 12_000_000  # shared by all previews on a page
LEAST_BYTES, MOST_BYTES = 30_000, 1_500_000  # limits on one preview's share
BYTES_PER_PIXEL = 0.08  # typical of a manuscript in WebP
MOST_SIDE = 4000  # pixels on the longer side of any embedded image
WORD_HEIGHT = 90  # pixels; larger images of words are scaled down to this
IN_BROWSERS = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp")  # formats that browsers display
ABSOLUTE_PATH = re.compile(r"(/|~\w*/|\\\\|[a-z]:[\\/]|file:/).*[\\/].+", re.IGNORECASE)
# The colours of hands: Okabe and Ito's, which stay distinct with colour blindness, and three darker ones.
OKABE_ITO = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"
COLOURS = *OKABE_ITO, "#332288", "#882255", "#666633"

Item = TypeVar("Item")
Done = TypeVar("Done")


@dataclass(frozen=True)
class Preview:
    """A scan as an HTML page shows it. Images are data URLs."""

    number: int  # identifies the scan within the HTML page
    page: Page
    href: str = ""  # a link to the scan's file, or "" if that would reveal the user's folders
    width: int = 0  # the full scan's width in pixels
    height: int = 0
    image: str = ""
    detail: float = 0  # the image's size as a fraction of the scan's
    word_images: Mapping[Rectangle, str] = field(default_factory=dict)  # by their boxes on the scan
    problem: str = ""  # why there is no image
    file_bytes: int = 0  # the size of the scan's file

    @property
    def columns(self) -> dict[str, str]:
        return shared_columns(self.page)

    @property
    def file(self) -> dict[str, str | int] | None:
        """The path and size by which the HTML page's script finds the scan in a folder that the user picks.

        It is None if browsers cannot show the scan's format.
        """
        path = "/".join(self.page.path.parts[-1 - self.page.name.count("/") :])
        return {"path": path, "size": self.file_bytes} if path.lower().endswith(IN_BROWSERS) else None

    @property
    def sources(self) -> list[str]:
        """Addresses from which a browser may load the full scan: its file, and links in the label file."""
        linked = [value for value in self.page.columns.values() if is_web_address(value)]
        return [url for url in (self.href, *linked) if url.partition("?")[0].lower().endswith(IN_BROWSERS)]


def read_previews(
    pages: Sequence[Page], words: Mapping[Page, Iterable[Rectangle]], folder: Path
) -> list[Preview]:
    """Return a numbered preview of each page, with images of its `words`, for an HTML file in `folder`."""
    most_bytes = bytes_for_each(len(pages))

    def read(number: int) -> Preview:
        page = pages[number]
        try:
            scan, file_bytes = read_scan(page, colour=True), page.path.stat().st_size
        except (ValueError, OSError) as error:
            cause = str(error).removeprefix(f"{page}: ")
            return Preview(number, page, problem=without_folders(cause, [page]))
        word_images = {box: _word_image(scan, box) for box in words.get(page, ())}
        (height, width), (image, detail) = scan.shape[:2], _shrunk(scan, most_bytes)
        href = link(page, folder)
        return Preview(number, page, href, width, height, image, detail, word_images, file_bytes=file_bytes)

    return with_progress("previews", read, range(len(pages)))


def with_progress(title: str, work: Callable[[Item], Done], items: Collection[Item]) -> list[Done]:
    """Do the `work` for each item in parallel, and show a progress bar if it takes long."""
    return list(tqdm(parallel_map(work, items), title, len(items), delay=2))


def bytes_for_each(previews: int) -> int:
    """Return how many bytes each preview may take on an HTML page with this number of previews."""
    return min(max(LEAST_BYTES, PREVIEW_BYTES // max(1, previews)), MOST_BYTES)


def data_url(pixels: np.ndarray, quality: int = 60, lossless: bool = False) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", quality=quality, method=1, lossless=lossless)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def _shrunk(scan: np.ndarray, most_bytes: int) -> tuple[str, float]:
    """Shrink a scan until it takes about `most_bytes`, and return its data URL and its scale."""
    pixels = len(scan) * scan.shape[1]
    detail = min(1, MOST_SIDE / max(scan.shape), math.sqrt(most_bytes / BYTES_PER_PIXEL / pixels))
    while True:
        url = data_url(resize(scan, detail) if detail < 1 else scan, 80 if most_bytes == MOST_BYTES else 55)
        excess = 0.75 * len(url) / most_bytes  # base64 has four characters for three bytes
        if excess <= 1.2:
            return url, round(detail, 4)
        detail /= math.sqrt(excess)


def _word_image(scan: np.ndarray, box: Rectangle) -> str:
    left, top, width, height = box
    margin = min(width, height) // 6
    part = scan[max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin]
    return data_url(resize(part, min(1, WORD_HEIGHT / min(part.shape[:2]), MOST_SIDE / max(part.shape))), 70)


def decision_data(
    origins: Sequence[Path],
    files: Sequence[str],
    hands: Sequence[tuple[str, Sequence[int]]],
    grouped: bool,
    links: Mapping[int, int] | None = None,
    apart: Mapping[int, Sequence[int | dict[str, int]]] | None = None,
) -> dict[str, Any]:
    """Return what the script `decisions.js` needs to record the user's decisions and write them as a label file.

    Pages are given by their positions in `files`. Each of `hands` is a name and a list of pages: if `grouped`,
    the pages of a group with the most typical first, and otherwise those of a search query. `links` (page to
    hand) and `apart` are decisions that the user made earlier. `apart` lists what a page must not join: pages,
    and hands as {"hand": number}. `origins` are the folders or files of the scans. Only their hash is kept.
    """
    content = {
        "files": list(files),
        "hands": [{"name": name, "pages": list(pages)} for name, pages in hands],
        "grouped": grouped,
        "links": {page: {hand: True} for page, hand in (links or {}).items()},
        "apart": apart or {},
    }
    # The browser stores decisions under this key. So they survive if the same page is written again, and are
    # never applied to a page with other content.
    digest = hashlib.sha256(ascii((*map(str, origins), content)).encode()).hexdigest()
    return content | {"key": f"wrlib-{digest[:24]}", "colours": COLOURS}


def shared_queries(queries: Iterable[Page], index: Index | None) -> dict[Page, Page]:
    """Map each page of a query, whose name is the path that the user typed, to the page that is shown for it.

    A page of the index gets the name and the label columns that it has in the index. Any other page gets its file
    name, with a number if an earlier query has the same name.
    """
    shown: dict[Page, Page] = {}
    outside: dict[tuple[Path, int], Page] = {}
    uses: Counter[str] = Counter()
    for page in queries:
        if index and (row := index.row_of(page)) is not None:
            shown[page] = index.pages[row]
            continue
        place, name = (Path(os.path.abspath(page.path)), page.frame), Path(page.name or str(page)).name
        if place not in outside:
            uses[name] += 1
            outside[place] = Page(*place, name if uses[name] == 1 else f"{name} ({uses[name]})")
        shown[page] = outside[place]
    return shown


def shared_columns(page: Page) -> dict[str, str]:
    """Return a page's label columns for display. A cell that is an absolute path keeps only its file name."""
    return {
        heading: PureWindowsPath(cell).name if ABSOLUTE_PATH.fullmatch(cell) else cell
        for heading, cell in page.columns.items()
    }


def without_folders(message: str, pages: Iterable[Page]) -> str:
    """Remove the folders of these scans from the paths in a message, such as an error about a layout file."""
    paths = (spell(page.path) for page in pages for spell in (str, os.path.abspath, os.path.realpath))
    folders = {str(folder) + os.sep for path in paths for folder in Path(path).parents if folder.name}
    for folder in sorted(folders, key=len, reverse=True):
        # An OSError shows a path as Python code, in which backslashes are doubled.
        message = message.replace(folder, "").replace(repr(folder)[1:-1], "")
    return message


def link(page: Page, folder: Path) -> str:
    """Return a relative link from `folder` to a scan, or "" if it would name folders outside the collection."""
    try:
        relative = Path(os.path.relpath(page.path.absolute(), os.path.realpath(folder)))
    except ValueError:  # the scan is on another drive
        return ""
    if len(relative.parts) - relative.parts.count("..") > 1 + page.name.count("/"):
        return ""
    return quote(os.fsencode(relative.as_posix())) + (f"#page={page.frame + 1}" if page.frame else "")
