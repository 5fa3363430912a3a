"""Measure a finder on a whole scan, against the text lines of its ALTO file."""

import cv2
import numpy as np

from wrlib.dense.finder import Finder, prepare
from wrlib.dense.training.text_lines import line_size, read_text_lines
from wrlib.dense.writing import SCRIPT_SIZE, binarise, ink_strength
from wrlib.pages.ink import BlankPage
from wrlib.pages.scans import Page, read_scan, resize

# Quarter turns and polarity: the pages get these in turn.
MISTAKES = (1, False), (2, False), (3, False), (0, True)


def measure_page(finder: Finder, number: int, page: Page) -> dict[str, float]:
    """The notebook `finder` explains the measures. A page that is called blank has kept nothing."""
    grey = read_scan(page)
    outlines, look = read_text_lines(page, grey.shape), finder.survey(grey)
    try:
        prepare(grey, look)
    except BlankPage:
        return {"blank": 1, "kept": 0, "upright": 0, "put_right": 0}
    size = np.nanmedian([line_size(grey, outline) for outline in outlines])
    sized = resize(grey, SCRIPT_SIZE / size)
    lines = np.zeros(sized.shape, np.uint8)
    for outline in outlines:  # one by one, or their overlaps would cancel
        cv2.fillPoly(lines, [(outline * SCRIPT_SIZE / size).round().astype(np.int32)], (1,))
    # Ink is what binarisation finds within each mask, so a stroke that the finder's mask makes too pale is lost.
    true, found = (binarise(ink_strength(sized, area)) for area in (lines, look.area))
    near_found = cv2.dilate(found.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    turns, negative = MISTAKES[number % len(MISTAKES)]
    mistaken = finder.survey(np.rot90(255 - grey if negative else grey, turns))
    return {
        "blank": 0,
        "kept": (true & near_found).sum() / max(true.sum(), 1),
        "outside": (found & (lines == 0)).sum() / max(found.sum(), 1),
        "size_error": abs(look.script_size / size - 1),
        "upright": not (look.turns or look.negative or look.both_ways),
        "put_right": (mistaken.turns - turns) % (2 if mistaken.both_ways else 4) == 0
        and mistaken.negative == negative,
        "both_ways": mistaken.both_ways,
    }
