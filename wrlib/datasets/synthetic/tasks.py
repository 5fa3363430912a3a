"""Synthetic pages for the tasks of the pre-training study: kinds of script, and page layout."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from wrlib.datasets.synthetic import handwriting
from wrlib.datasets.synthetic.handwriting import Style, random_text, render_page
from wrlib.datasets.synthetic.sets import rendered_folder
from wrlib.pages.ink import find_ink
from wrlib.pages.label_images import labels_from_masks
from wrlib.pages.scans import resize

VERSION = 1  # raise it when the same seed gives another page
SCRIPTS = {  # the ranges of the habits that make a script; the rest are the writer's own
    "angular": {
        "slant": (-0.05, 0.2),
        "roundness": (0.1, 0.6),
        "nib_width": (1.2, 2.4),
        "pen_lifts": (0.5, 1),
    },
    "round": {"slant": (-0.05, 0.2), "roundness": (0.9, 1.3), "nib_width": (0.9, 2.0), "pen_lifts": (0.5, 1)},
    "italic": {"slant": (0.2, 0.5), "roundness": (0.5, 1.0), "nib_width": (0.9, 2.0), "pen_lifts": (0.4, 1)},
    "cursive": {
        "slant": (0.15, 0.6),
        "roundness": (0.9, 1.3),
        "nib_width": (0.2, 1.2),
        "pen_lifts": (0, 0.2),
    },
}
SCRIPT_PAGES = {"train": 25, "test": 15}  # of each script, every one by another writer
LAYOUT_PAGES = {"training": 4, "validation": 1, "public-test": 2}


def tasks_fingerprint(name: str) -> str:
    return hashlib.sha256(repr((name, VERSION, handwriting.VERSION)).encode()).hexdigest()


def script_folder() -> Path:
    files = {
        f"{split}/{script}/{page + 1}.png": partial(_script_page, script, [part, kind, page])
        for part, (split, count) in enumerate(SCRIPT_PAGES.items())
        for kind, script in enumerate(SCRIPTS)
        for page in range(count)
    }
    return rendered_folder(tasks_fingerprint("synthetic-scripts"), files)


def layout_folder() -> Path:
    files = {
        f"{kind}/{split}/{page + 1}.png": partial(_layout_page, kind, [part, page])
        for kind in ("img", "pixel-level-gt")
        for part, (split, count) in enumerate(LAYOUT_PAGES.items())
        for page in range(count)
    }
    return rendered_folder(tasks_fingerprint("synthetic-layout"), files)


def _script_page(script: str, seed: list[int]) -> np.ndarray:
    rng = np.random.default_rng([3, *seed])
    habits: dict[str, Any] = {habit: rng.uniform(*limits) for habit, limits in SCRIPTS[script].items()}
    return render_page(replace(Style.random(rng), **habits), random_text(rng, 20), (144, 192), rng)


def _layout_page(kind: str, seed: list[int]) -> np.ndarray:
    """A block of main text with a red initial, and a comment in a smaller hand in one margin."""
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
    labels[blocks.any(0) & ((main_text | comment | decoration) == 0), 0] = 128
    return labels
