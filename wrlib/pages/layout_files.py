"""Find a scan's ALTO or PAGE file, and turn it into a mask of the main text.

The retriever then embeds only the writing within the mask, and so leaves out marginalia by other hands. A layout
file must never make the result worse, so its mask is checked against the scan's strokes. Where the outlines of the
lines are poor, baselines and text blocks are used too. A file that does not fit its scan is ignored, with a note for
the user.
"""

import filecmp
import math
import os
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from wrlib.pages.formats import Geometry
from wrlib.pages.layout_xml import Layout, TextLine, read_layouts
from wrlib.pages.scans import Page, count_frames, stored_geometry

MASK_SIDE = 1000  # pixels: a mask is square, and is stretched over its scan
PROPORTION_TOLERANCE = 0.02  # the share by which the aspect ratios of layout and scan may differ
OVERHANG = 0.05  # how far an outline may reach beyond the page, as a share of the page's side
CLEARLY_MORE = 1.15  # the ratio of edge strengths that decides between two orientations of a mask
BAND = 0.65  # how far a line's band reaches to each side of its baseline, in line spacings
# The bands are added to the mask if the outlines cover less than this share of the strokes that both cover.
BANDS_BELOW = 0.8
# The same limit for the blocks. It is lower, since blocks may include decoration that the lines rightly leave out.
BLOCKS_BELOW = 0.6
WHOLE_PAGE = 0.85  # blocks that cover more than this share of the page do not say where the writing is
LEAST_DENSITY = 0.7  # the lowest ratio of the density of strokes in the main text to that in unmarked parts
# A mask that covers less than this share of the page's strokes is ignored if the text continues around it.
SCRAP = 0.25
# The text counts as continuing if the stroke density around the mask exceeds this share of the density inside it.
CONTINUES = 0.4
UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}  # ALTO's units of length


class _Masks(NamedTuple):
    """A layout drawn over its upright scan. The first three fields mask the main text, from tight to loose."""

    outlines: np.ndarray  # the outlines of the main text's lines
    bands: np.ndarray  # a band along each of those lines
    blocks: np.ndarray
    other_text: np.ndarray

    @property
    def tightest(self) -> np.ndarray:
        """The first of `outlines`, `bands` and `blocks` that is not empty."""
        return next((mask for mask in self[:2] if mask.any()), self.blocks)


def find_layout_files(scan: Path) -> list[Path]:
    """Return the XML files with the scan's name, beside it and in the subfolders that Transkribus exports to."""
    # An index update calls this for every scan, so it avoids pathlib, which would take most of the time.
    folder, stem = os.path.join(os.path.dirname(scan), ""), scan.stem
    names = [stem + suffix for suffix in (".xml", ".XML", ".alto.xml", ".page.xml")]
    subfolders = [f"{folder}{name}/" for name in ("alto", "page") if os.access(folder + name, os.F_OK)]
    found: list[Path] = []
    for path in (place + name for place in (folder, *subfolders) for name in names):
        # Where letter case does not count, a.xml and a.XML are one file.
        if os.access(path, os.F_OK) and os.path.isfile(path) and not any(one.samefile(path) for one in found):
            found.append(Path(path))
    return found


def find_layout_file(scan: Path) -> Path | None:
    """Return the first of the scan's layout files, to name in a message."""
    return next(iter(find_layout_files(scan)), None)


def with_layout_file(scan: Path) -> list[Path]:
    """Return the scan and its layout files. A page must be embedded again if any of them changes."""
    return [scan, *find_layout_files(scan)]


def read_text_lines(page: Page, shape: tuple[int, ...]) -> list[TextLine]:
    """Return every line that the page's layout file outlines with a polygon, marginalia included.

    The lines are in the file's order, and in pixels of a scan of `shape` (height, width). The file is trusted
    to fit the scan, as ground truth does. Raise a `ValueError` if there is no such line.
    """
    for path in find_layout_files(page.path):
        for layout in read_layouts(path)[page.frame : page.frame + 1]:
            scale = np.divide(shape[1::-1], layout.size or shape[1::-1])
            if lines := [line for line in layout.lines if line.has_polygon]:
                return [n._replace(outline=n.outline * scale, baseline=n.baseline * scale) for n in lines]
    raise ValueError(
        f"{page}: needs an ALTO or PAGE file of the same name, with a polygon for each text line"
    )


def marked_text(page: Page, grey: np.ndarray) -> tuple[np.ndarray | None, str]:
    """Return a mask of the main text that the page's layout file marks on its scan `grey`, and a note for the user.

    The mask is square uint8, and stretches over the scan. It is None if there is no layout file, if the file
    marks nothing, or if it does not fit the scan. Only in the last case is there a note, which gives the cause.

    An export may hold both ALTO and PAGE, of which only one marks the marginalia. So of several files that fit,
    the one that marks the most as other text is taken.
    """
    fitting, causes = [], []
    for path in find_layout_files(page.path):
        try:
            if layout := _layout_of(page, path):
                small = cv2.resize(grey, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
                edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
                masks = _fitted(layout, page, grey.shape, edges, path.name)
                fitting.append((np.count_nonzero(masks.other_text), _main_text(masks, edges, path.name)))
        except (ValueError, OSError) as error:
            causes.append(f"{error}, so the writing was found without it")
    if not fitting:
        return None, "; ".join(dict.fromkeys(causes))
    return max(fitting, key=lambda one: one[0])[1], ""


def _layout_of(page: Page, path: Path) -> Layout | None:
    """Return what the file says about this page, or None if it marks no text there or is other XML."""
    if not (layouts := read_layouts(path)):
        return None
    if len(layouts) != (frames := count_frames(page.path)):
        raise ValueError(f"{path.name} describes {len(layouts)} page(s), but the scan has {frames}")
    layout = layouts[page.frame]
    # Scans are often renamed with their layout files. So a file that names another scan is accepted, unless that
    # other scan is in the folder too.
    other = page.path.parent / layout.image
    if other.stem != page.path.stem and os.path.isfile(other) and not filecmp.cmp(other, page.path, False):
        raise ValueError(f"{path.name} was made for another scan, {other.name}")
    has_lines = any(len(line.outline) or len(line.baseline) for line in layout.lines)
    return layout if has_lines or layout.blocks or layout.other_text else None


def _main_text(masks: _Masks, edges: np.ndarray, name: str) -> np.ndarray:
    """Return the tightest mask that holds most of the main text's strokes. Raise if it misses the writing."""
    strokes = edges > max(12, 3 * np.median(edges[::4, ::4]))  # stronger than the paper's grain
    free = masks.other_text == 0
    # The mask is widened a little, since outlines often clip ascenders and descenders.
    mask: np.ndarray = cv2.dilate(masks.tightest, np.ones((9, 9), np.uint8))

    def share_held(tighter: np.ndarray, looser: np.ndarray) -> float:
        held, missed = (
            np.count_nonzero(strokes & tighter),
            np.count_nonzero(strokes & free & (looser > tighter)),
        )
        return held / (held + missed) if missed else 1

    # The outlines are judged as drawn, since widening hides that they cut through every letter.
    if share_held(masks.tightest, masks.bands) < BANDS_BELOW:
        mask |= masks.bands & free
    if masks.tightest is masks.blocks or share_held(mask, masks.blocks) < BLOCKS_BELOW:
        if masks.blocks.mean() > WHOLE_PAGE:
            raise ValueError(f"{name} marks the whole page as a block, and few or none of its lines")
        mask |= masks.blocks & free
    _check_place(mask, free & (mask == 0), strokes, name)
    return mask


def _check_place(mask: np.ndarray, unmarked: np.ndarray, strokes: np.ndarray, name: str) -> None:
    """Raise if the mask misses the writing or covers only a scrap, as happens if it was made for another scan."""
    inside, outside = strokes[mask > 0], strokes[unmarked]
    if outside.size < 0.2 * mask.size:  # too little is left to compare with
        return
    if inside.mean() < LEAST_DENSITY * outside.mean():
        raise ValueError(f"{name} marks parts of the page that have less writing than the rest")
    around = strokes[unmarked & (cv2.dilate(mask, np.ones((41, 41), np.uint8)) > 0)]
    is_small = inside.sum() < SCRAP * (inside.sum() + outside.sum())
    if is_small and around.sum() > CONTINUES * inside.mean() * around.size:
        raise ValueError(f"{name} marks only a small part of a text that goes on around it")


def _fitted(layout: Layout, page: Page, shape: tuple[int, ...], edges: np.ndarray, name: str) -> _Masks:
    """Draw the layout over the upright scan, or raise if it does not fit.

    Some programs describe a scan as it is shown, and others as it is stored, before its EXIF orientation is
    applied. Both are tried.
    """
    stored = stored_geometry(page)
    dpi = (max(stored.dpi), max(stored.dpi)) if stored and stored.dpi else None
    views = [Geometry((shape[1], shape[0]), dpi=dpi)]
    if stored and (stored.orientation != 1 or stored.stretch != (1, 1)):
        views.append(stored)
    drawn, errors = [], []
    for view in views:
        try:
            masks = _draw(layout, _page_size(layout, view, name), name)
            drawn.append(_Masks(*(np.array(view.upright(Image.fromarray(mask))) for mask in masks)))
        except ValueError as error:
            errors.append(error)
    if not drawn:
        raise errors[0]
    return drawn[_on_the_writing(drawn[0].tightest, drawn[-1].tightest, edges, name)]


def _page_size(layout: Layout, view: Geometry, name: str) -> tuple[float, float]:
    """Return the scan's width and height in the layout's units. Raise if the layout has other proportions."""
    width, height = view.size
    if layout.size:
        # A size in physical units describes the paper, so compare it with the scan after making its pixels square.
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


def _draw(layout: Layout, size: tuple[float, float], name: str) -> _Masks:
    """Draw the layout on a page of `size`, in its own units. Raise if the main text is not on that page."""
    lines = [line for line in layout.lines if line.is_main]
    outlines = [line.outline for line in lines if len(line.outline)]
    bands = _bands(lines)
    if not (outlines or bands or layout.blocks):
        raise ValueError(f"{name} marks no main text")
    checked = outlines or [line.baseline for line in lines if len(line.baseline)] or layout.blocks
    if np.abs(np.vstack(checked) / size - 0.5).max() > 0.5 + OVERHANG:
        raise ValueError(f"{name} has outlines beyond its page of {size[0]:g} × {size[1]:g}")
    masks = _Masks(
        *(_filled(polygons, size) for polygons in (outlines, bands, layout.blocks, layout.other_text))
    )
    if not masks.tightest.any():
        raise ValueError(f"{name} marks nothing within its page")
    return masks


def _filled(polygons: list[np.ndarray], size: tuple[float, float]) -> np.ndarray:
    mask = np.zeros((MASK_SIDE, MASK_SIDE), np.uint8)
    for polygon in polygons:  # one by one, or OpenCV would leave their overlaps empty
        points = polygon * [MASK_SIDE / side for side in size]
        cv2.fillPoly(mask, [points.clip(-1, MASK_SIDE).round().astype(np.int32)], 1)
    return mask


def _bands(lines: list[TextLine]) -> list[np.ndarray]:
    """Return a polygon along each line that is wide enough for its ascenders and descenders.

    The width follows from the usual distance between neighbouring lines, so a single line gets no band.
    """
    paths = [line.baseline if len(line.baseline) > 1 else _long_axis(line.outline) for line in lines]
    paths = [path for path in paths if (path[-1] != path[0]).any()]
    starts, ends = (np.reshape([path[end] for path in paths], (-1, 2)) for end in (0, -1))
    middles, lengths = (starts + ends) / 2, np.hypot(*(ends - starts).T)
    directions = (ends - starts) / lengths[:, None]
    normals = directions[:, ::-1] * (1, -1)
    spacings = []
    for middle, direction, normal, length in zip(middles, directions, normals, lengths, strict=True):
        along, across = np.abs((middles - middle) @ direction), np.abs((middles - middle) @ normal)
        spacings += sorted(across[(along < length / 2) & (across > 0)])[:1]
    if not spacings:
        return []
    offsets = normals * BAND * np.median(spacings)
    return [
        np.vstack([path + offset, path[::-1] - offset]) for path, offset in zip(paths, offsets, strict=True)
    ]


def _long_axis(outline: np.ndarray) -> np.ndarray:
    """Return the two ends of a line through the middle of an outline. They coincide if the outline is empty."""
    if not len(outline):
        return np.zeros((2, 2))
    corners = cv2.boxPoints(cv2.minAreaRect(outline.astype(np.float32)))
    middles = (corners + np.roll(corners, 1, axis=0)) / 2  # of the four sides of its bounding rectangle
    return max(middles[::2], middles[1::2], key=lambda ends: math.dist(*ends))


def _on_the_writing(first: np.ndarray, second: np.ndarray, edges: np.ndarray, name: str) -> int:
    """Return the index, 0 or 1, of the mask under which the scan has clearly more edges. Raise if it is unclear."""
    if (first & second).sum() >= 0.9 * (first | second).sum():
        return 0
    # Where the masks overlap, there is nothing to tell them apart.
    own = [a > b if (a > b).any() else a > 0 for a, b in ((first, second), (second, first))]
    amounts = [float(edges[part].mean()) for part in own]
    if max(amounts) <= CLEARLY_MORE * min(amounts):
        raise ValueError(
            f"{name} could describe the scan either before or after the turn that its EXIF orientation asks for"
        )
    return int(np.argmax(amounts))
