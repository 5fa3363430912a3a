"""Find a scan's ALTO or PAGE file, and turn it into a mask of the main text.

The retriever then embeds only the writing within the mask, and so leaves out marginalia by other hands. A file
that does not fit its scan is set aside with a note.
"""

import math
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.layout_xml import Layout, TextLine, read_layouts
from wrlib.pages.pixels import Geometry
from wrlib.pages.scans import Page, count_frames, read_scan, stored_geometry

MASK_SIDE = 1000  # pixels: a mask is square, and is stretched over its scan
PROPORTION_TOLERANCE = 0.02  # the share by which the aspect ratios of layout and scan may differ
OVERHANG = 0.05  # how far an outline may reach beyond the page, as a share of the page's side
CLEARLY_MORE = 1.15  # the ratio of edge strengths that decides between two orientations of a mask
UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}  # ALTO's units of length


def find_layout_file(scan: Path) -> Path | None:
    """Return the XML file with the scan's name, from beside it or from the subfolder that Transkribus exports to."""
    # An update asks this for every scan of a library, and pathlib would take most of its time.
    folder, stem = os.path.join(os.path.dirname(scan), ""), scan.stem
    names = [stem + suffix for suffix in (".xml", ".XML", ".alto.xml", ".page.xml")]
    beside = [Path(folder, name) for name in names if os.access(folder + name, os.F_OK)]
    subfolders = [name for name in ("alto", "page") if os.access(folder + name, os.F_OK)]
    below = (Path(folder, subfolder, name) for subfolder in subfolders for name in names)
    return next((path for path in (*beside, *below) if path.is_file()), None)


def with_layout_file(scan: Path) -> list[Path]:
    """Return the scan and its layout file, if it has one. A page must be embedded again if either changes."""
    return [path for path in (scan, find_layout_file(scan)) if path]


def read_text_lines(page: Page, shape: tuple[int, ...]) -> list[TextLine]:
    """Return every line that the page's layout file outlines with a polygon, marginalia included.

    The lines are in the file's order, and in pixels of a scan of `shape` (height, width). The file is trusted
    to fit the scan, as ground truth does. Raise a `ValueError` if there is no such line.
    """
    path = find_layout_file(page.path)
    for layout in read_layouts(path)[page.frame : page.frame + 1] if path else ():
        scale = np.divide(shape[1::-1], layout.size or shape[1::-1])
        if lines := [line for line in layout.lines if line.has_polygon]:
            return [
                line._replace(outline=line.outline * scale, baseline=line.baseline * scale) for line in lines
            ]
    raise ValueError(
        f"{page}: needs an ALTO or PAGE file of the same name, with a polygon for each text line"
    )


def marked_text(page: Page, shape: Any) -> tuple[np.ndarray | None, str]:
    """Return a mask of the main text that the page's layout file marks, and a note for the user.

    The mask is square uint8, and stretches over the upright scan. It is None if there is no layout file, if the
    file marks nothing, or if it was set aside. Only in the last case is there a note, which gives the cause.
    """
    path, shape = find_layout_file(page.path), getattr(shape, "shape", shape)
    try:
        if path is None or not (layouts := read_layouts(path)):
            return None, ""
        if len(layouts) != (frames := count_frames(page.path)):
            raise ValueError(f"{path.name} describes {len(layouts)} page(s), but the scan has {frames}")
        layout = layouts[page.frame]
        if layout.has_other_text and not layout.outlines:
            raise ValueError(f"{path.name} marks no main text")
        return (_widened(_fitted(layout, page, shape, path.name)) if layout.outlines else None), ""
    except (ValueError, OSError) as error:
        return None, f"{error}, so the writing was found without it"


def _fitted(layout: Layout, page: Page, shape: tuple[int, int], name: str) -> np.ndarray:
    """Draw the layout over the upright scan, or raise if it does not fit.

    Some programs describe a scan as it is shown, and others as it is stored, before its EXIF orientation is
    applied. Both are tried.
    """
    shown = Geometry((shape[1], shape[0]))
    stored = stored_geometry(page)
    if stored and stored.dpi:
        shown = shown._replace(dpi=(max(stored.dpi), max(stored.dpi)))
    views = [shown]
    if stored and (stored.orientation != 1 or stored.stretch != (1, 1)):
        views.append(stored)
    masks, errors = [], []
    for view in views:
        try:
            mask = _mask(layout, _page_size(layout, view, name), name)
            masks.append(np.array(view.upright(Image.fromarray(mask))))
        except ValueError as error:
            errors.append(error)
    if not masks:
        raise errors[0]
    if len(masks) == 1 or (masks[0] & masks[1]).sum() >= 0.9 * (masks[0] | masks[1]).sum():
        return masks[0]
    return _on_the_writing(masks, read_scan(page), name)


def _page_size(layout: Layout, view: Geometry, name: str) -> tuple[float, float]:
    """Return the scan's width and height in the layout's units. Raise if the layout has other proportions."""
    width, height = view.size
    if layout.size:
        # A size in lengths describes the sheet, so compare it with the scan once its pixels are square.
        across, down = (1, 1) if layout.unit == "pixel" else view.stretch
        proportion = width * across / (height * down)
        if not math.isclose(layout.size[0] / layout.size[1], proportion, rel_tol=PROPORTION_TOLERANCE):
            raise ValueError(
                f"{name} describes a page of {layout.size[0]:g} × {layout.size[1]:g}, which has other proportions "
                f"than the scan's {width} × {height} pixels"
            )
        return layout.size
    if layout.unit == "pixel":
        return width, height
    # Programs write 72 or 96 dpi where they do not know the resolution.
    if layout.unit not in UNITS_PER_INCH or not view.dpi or max(view.dpi) < 99:
        raise ValueError(
            f"{name} measures in {layout.unit}, but states no page size, and the scan no resolution"
        )
    per_inch = UNITS_PER_INCH[layout.unit]
    return width / view.dpi[0] * per_inch, height / view.dpi[1] * per_inch


def _mask(layout: Layout, size: tuple[float, float], name: str) -> np.ndarray:
    mask = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
    for outline in layout.outlines:
        points = outline * [MASK_SIDE / side for side in size]
        if np.abs(points / MASK_SIDE - 0.5).max() > 0.5 + OVERHANG:
            raise ValueError(f"{name} has outlines beyond its page of {size[0]:g} × {size[1]:g}")
        cv2.fillPoly(mask, [points.clip(-1, MASK_SIDE).round().astype(np.int32)], 1)
    if not mask.any():
        raise ValueError(f"{name} marks nothing within its page")
    return mask


def _on_the_writing(masks: list[np.ndarray], grey: np.ndarray, name: str) -> np.ndarray:
    """Return the one of two masks under which the scan has clearly more edges. Raise if there is none."""
    small = cv2.resize(grey, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
    edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # Where the masks overlap, there is nothing to tell them apart.
    own = [mask > other if (mask > other).any() else mask > 0 for mask, other in (masks, masks[::-1])]
    amounts = [float(edges[part].mean()) for part in own]
    if max(amounts) <= CLEARLY_MORE * min(amounts):
        raise ValueError(
            f"{name} could describe the scan either before or after the turn that its header asks for"
        )
    return masks[int(np.argmax(amounts))]


def _widened(mask: np.ndarray) -> np.ndarray:
    """Widen a mask a little, since outlines often clip ascenders and descenders."""
    return cv2.dilate(mask, np.ones((9, 9), np.uint8))
