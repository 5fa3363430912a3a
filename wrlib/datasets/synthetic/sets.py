"""The synthetic data sets that demonstrations and tests use in place of real manuscripts.

Each set is rendered once into the cache. Its fingerprint is a hash of its settings and not of its pixels, which
differ slightly between versions of OpenCV.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from filelock import FileLock
from PIL import Image

from wrlib.datasets.synthetic.handwriting import LINE_PITCH, VERSION, Style, random_text, render_page
from wrlib.io.files import atomic_write, cache_folder, content_hash, write_text
from wrlib.pages.ink import find_ink
from wrlib.pages.label_images import labels_from_masks
from wrlib.pages.scans import Page, resize


class Settings(NamedTuple):
    """The size and seed of a synthetic writer data set.

    Its `repr`, class name included, is part of the set's fingerprint.
    """

    train_writers: int
    test_writers: int
    pages: int  # for each writer
    size: tuple[int, int]  # height and width in pixels
    seed: int


SYNTHETIC_SETS = {
    "synthetic-tiny": Settings(10, 6, 3, (144, 256), seed=1),
    "synthetic": Settings(30, 20, 3, (256, 384), seed=2),
}

SCAN_WRITERS = {"train": 10, "test": 3}
SCAN_BLOCK = 192, 320  # the height and width of a scan's text in pixels, before the scan is resized
SCAN_MARGIN = 80  # pixels of paper around that text

BOOK_HANDS = "AAAABBBBBCCCCCAA"  # the hand of each page
BOOK_FOLIOS = [f"{page // 2 + 1}{'rv'[page % 2]}" for page in range(len(BOOK_HANDS))]
MIXED_PAGE, CHANGE_AT_LINE = 4, 5  # the first four lines of folio 3r are still by hand A
BOOK_BLOCK = 12 * LINE_PITCH, 420  # the height and width of a page's text in pixels
BOOK_MARGIN = 30  # pixels of paper around that text
PARCHMENT = 1.07, 0.99, 0.85  # the factors that turn grey into red, green and blue

LAYOUT_VERSION = 1  # increase this whenever the pages of the layout set change
LAYOUT_PAGES = {"training": 4, "validation": 1, "public-test": 2}


def synthetic_fingerprint(name: str) -> str:
    """Hash the settings from which a set is rendered."""
    settings = {
        **{name: (VERSION, writers) for name, writers in SYNTHETIC_SETS.items()},
        "synthetic-scans": ("scans", VERSION, SCAN_WRITERS, SCAN_BLOCK, SCAN_MARGIN),
        "synthetic-book": (
            VERSION,
            BOOK_HANDS,
            MIXED_PAGE,
            CHANGE_AT_LINE,
            BOOK_BLOCK,
            BOOK_MARGIN,
            PARCHMENT,
        ),
        "synthetic-layout": (name, LAYOUT_VERSION, VERSION),
    }
    return hashlib.sha256(repr(settings[name]).encode()).hexdigest()


def _rendered_folder(set_name: str, files: Mapping[str, Callable[[], np.ndarray]]) -> Path:
    """Return a set's folder in the cache, after rendering those of its `files` that are missing or damaged."""
    folder = cache_folder() / "synthetic" / synthetic_fingerprint(set_name)[:16]
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "hashes.json"
    with FileLock(folder / ".lock"):
        known, hashes = {}, {}
        with suppress(OSError, ValueError):
            known = json.loads(record.read_bytes())
        for name, render in files.items():
            path = folder / name
            if not path.exists() or content_hash(path) != known.get(name):
                with atomic_write(path) as temporary:
                    Image.fromarray(render()).save(temporary, compress_level=1)
            hashes[name] = content_hash(path)
        if hashes != known:
            write_text(record, json.dumps(hashes))
    return folder


def synthetic_folder(name: str) -> Path:
    """Return the folder of one of the `SYNTHETIC_SETS`, with the subfolders `train` and `test`."""
    settings, files = SYNTHETIC_SETS[name], {}
    for writer in range(settings.train_writers + settings.test_writers):
        split = "train" if writer < settings.train_writers else "test"
        for page in range(settings.pages):
            files[f"{split}/{writer + 1:03}-{page + 1}.png"] = partial(_writer_page, settings, writer, page)
    return _rendered_folder(name, files)


def _writer_page(settings: Settings, writer: int, page: int) -> np.ndarray:
    style = Style.random(np.random.default_rng([settings.seed, writer]))
    rng = np.random.default_rng([settings.seed, writer, page + 1])
    return render_page(style, random_text(rng, 40), settings.size, rng)


def crossed_pages(folder: Path, count: int, size: tuple[int, int]) -> list[Page]:
    """Save pages on which each of `count` writers copies each of `count` texts, and return them by writer.

    The pages show whether a model responds to the writer or to the text. Each page's `columns["text"]` holds the
    number of its text.
    """
    seed = 1000  # no named set uses this seed, so no model has seen these writers or texts
    folder.mkdir(parents=True, exist_ok=True)
    texts = [random_text(np.random.default_rng([seed, 0, text]), 40) for text in range(count)]
    pages = []
    for writer in range(count):
        style = Style.random(np.random.default_rng([seed, 1, writer]))
        for text, words in enumerate(texts):
            path = folder / f"{writer + 1:03}-{text + 1:03}.png"
            pixels = render_page(style, words, size, np.random.default_rng([seed, 2, writer, text]))
            Image.fromarray(pixels).save(path, compress_level=1)
            pages.append(Page(path, 0, path.name, f"{writer + 1:03}", {"text": f"{text + 1:03}"}))
    return pages


def synthetic_scans_folder() -> Path:
    """Return a folder of whole scans with ALTO files, in `train` and `test`. Each writer has two pages."""
    files = {
        f"{split}/{split}{writer + 1}-{page + 1}.png": partial(_scan, part, writer, page)
        for part, (split, count) in enumerate(SCAN_WRITERS.items())
        for writer, page in np.ndindex(count, 2)
    }
    folder = _rendered_folder("synthetic-scans", files)
    for name in files:
        write_text((folder / name).with_suffix(".xml"), _scan_alto())
    return folder


def _scan(part: int, writer: int, page: int) -> np.ndarray:
    """Render a block of text with margins and a scanner's dark border, at a random resolution."""
    style = Style.random(np.random.default_rng([5, part, writer]))
    rng = np.random.default_rng([5, part, writer, page + 1])
    block = render_page(style, random_text(rng, 30), SCAN_BLOCK, rng)
    leaf = np.pad(block, SCAN_MARGIN, constant_values=np.median(block))
    leaf[:12] = leaf[:, :12] = 30
    return resize(leaf, rng.uniform(0.7, 1.4))


def _scan_alto() -> str:
    """Return the ALTO file that outlines the text lines. It is the same for every scan."""
    height, width = (side + 2 * SCAN_MARGIN for side in SCAN_BLOCK)
    left, right, lines = SCAN_MARGIN, width - SCAN_MARGIN, []
    for top in range(SCAN_MARGIN + 2, height - SCAN_MARGIN, LINE_PITCH):
        bottom = top + LINE_PITCH
        points = f"{left} {top} {right} {top} {right} {bottom} {left} {bottom}"
        lines.append(f'<TextLine><Shape><Polygon POINTS="{points}"/></Shape></TextLine>')
    return f'<alto><Layout><Page WIDTH="{width}" HEIGHT="{height}">{"".join(lines)}</Page></Layout></alto>'


def synthetic_book() -> Path:
    """Return a folder with the pages 1r.png, 1v.png and so on of a book by three hands.

    The second hand takes over in the middle of a page, and the first hand returns at the end.
    """
    files = {
        f"synthetic-book/{folio}.png": partial(_book_page, page) for page, folio in enumerate(BOOK_FOLIOS)
    }
    return _rendered_folder("synthetic-book", files) / "synthetic-book"


def _book_page(page: int) -> np.ndarray:
    def written_by(hand: str) -> np.ndarray:
        style, rng = Style.random(np.random.default_rng(ord(hand))), np.random.default_rng(page)
        return render_page(style, random_text(rng), BOOK_BLOCK, rng)

    grey = written_by(BOOK_HANDS[page])
    if page == MIXED_PAGE:
        above = slice((CHANGE_AT_LINE - 1) * LINE_PITCH)
        grey[above] = written_by(BOOK_HANDS[page - 1])[above]
    grey = np.pad(grey, BOOK_MARGIN, constant_values=np.quantile(grey, 0.55))
    return (grey[..., None] * np.array(PARCHMENT)).clip(0, 255).astype(np.uint8)


def layout_folder() -> Path:
    """Return a folder for layout segmentation, arranged like a manuscript of DIVA-HisDB."""
    files = {
        f"{kind}/{split}/{page + 1}.png": partial(_layout_page, kind, [part, page])
        for kind in ("img", "pixel-level-gt")
        for part, (split, count) in enumerate(LAYOUT_PAGES.items())
        for page in range(count)
    }
    return _rendered_folder("synthetic-layout", files)


def _layout_page(kind: str, seed: list[int]) -> np.ndarray:
    """Render main text with a red initial and a marginal comment. `kind` chooses the image or its labels."""
    rng = np.random.default_rng([4, *seed])
    page = np.full((336, 320, 3), (225, 215, 190), np.float32)
    main_text, comment, decoration = masks = np.zeros((3, *page.shape[:2]), np.uint8)
    blocks = np.zeros(masks.shape, bool)
    main_left, comment_left = (100, 10) if rng.random() < 0.5 else (10, 230)
    for index, top, left, size, scale in (
        (0, 80, main_left, (240, 208), 1.0),
        (1, int(rng.integers(20, 160)), comment_left, (288, 160), 0.5),
    ):
        grey = resize(render_page(Style.random(rng), random_text(rng, 30), size, rng), scale)
        place = np.s_[top : top + grey.shape[0], left : left + grey.shape[1]]
        page[place] *= (grey / np.median(grey))[..., None]
        masks[index][place] = find_ink(grey)
        blocks[index] = cv2.dilate(masks[index], np.ones((7, 7), np.uint8))
    centre = main_left + int(rng.integers(30, 170)), 44
    cv2.ellipse(decoration, centre, (24, 28), 0, 30, int(rng.integers(300, 390)), [1], 9)
    page[decoration > 0] = 170, 50, 40
    if kind == "img":
        return (page + rng.normal(0, 3, page.shape)).clip(0, 255).astype(np.uint8)
    labels = labels_from_masks(blocks[0], blocks[1], decoration)
    labels[blocks.any(0) & ((main_text | comment | decoration) == 0), 0] = 128  # boundary pixels
    return labels
