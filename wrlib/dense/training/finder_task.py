"""Train the finder, the network that locates writing, on windows cut from scans whose text lines are marked.

The training scans are upright Latin manuscripts with few pictures. So the windows are augmented heavily: they
are resized, turned, inverted, mirrored, binarised, partly erased, and covered with synthetic drawings, stamps
or show-through.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wrlib.dense.finder import FinderNetwork, local_contrast
from wrlib.dense.training.prepared_pages import MAP_STEP, StoredPage, read_array
from wrlib.dense.writing import SCRIPT_SIZE
from wrlib.losses import Terms

SIDE = 192  # the side of a training window in pixels
SCRIPT_SIZES = 3, 9, 45  # pixels: the least, the commonest and the largest size of script in a window
ANGLES = np.linspace(0, 2 * np.pi, 120)  # a drawn shape has an outline point at each of these angles


class Window(NamedTuple):
    grey: np.ndarray  # uint8 (SIDE, SIDE)
    sizes: np.ndarray  # float32 (SIDE / 4, SIDE / 4): the script's size in pixels, or 0 off the writing
    turns: int  # the number of quarter turns anticlockwise
    negative: bool  # whether the window was inverted


class FinderTask(nn.Module):
    """Trains on the pages from `store_marked_pages`. Size, orientation and polarity count only where there is text."""

    def __init__(self, network: FinderNetwork, pages: Sequence[StoredPage], batch_size: int) -> None:
        super().__init__()
        self.network, self.pages, self.batch_size = network, pages, batch_size

    def batch(self, step: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        """Return the windows' `local_contrast`, the script's size in each cell, their turns and their polarity."""
        windows = [random_window(self.pages, rng) for _ in range(self.batch_size)]
        rows = [(local_contrast(grey)[None], sizes[1::2, 1::2], *labels) for grey, sizes, *labels in windows]
        device = self.network.heads.weight.device
        return tuple(torch.from_numpy(np.array(part)).to(device) for part in zip(*rows, strict=True))

    def forward(self, batch: tuple[Tensor, ...]) -> Terms:
        contrast, sizes, *labels = batch
        maps, written = self.network(contrast), sizes > 0

        def where_written(losses: Tensor) -> Tensor:
            return (losses * written).sum() / written.sum().clamp(min=1)

        turns, negative = (label[:, None, None].expand_as(written) for label in labels)
        log_sizes = sizes.clamp(min=1).log()
        terms = {
            "writing": F.binary_cross_entropy_with_logits(maps.writing, written.float()),
            "size": where_written(F.smooth_l1_loss(maps.log_size, log_sizes, reduction="none", beta=0.1)),
            "turns": where_written(F.cross_entropy(maps.turns, turns, reduction="none")),
            "negative": where_written(
                F.binary_cross_entropy_with_logits(maps.negative, negative.float(), reduction="none")
            ),
        }
        loss = 4 * terms["writing"] + 3 * terms["size"] + terms["turns"] + 0.3 * terms["negative"]
        return {"loss": loss, **terms}


def random_window(pages: Sequence[StoredPage], rng: np.random.Generator) -> Window:
    """Cut a random window from one of these marked pages, and augment it."""
    scale = math.exp(rng.triangular(*np.log(SCRIPT_SIZES))) / SCRIPT_SIZE
    grey, sizes = _cut(pages, scale, rng, on_writing=rng.random() < 0.6)
    paper = float(np.quantile(grey[::4, ::4], 0.8))
    # Mirroring imitates scripts that run from right to left. Mirrored writing is never made faint below, since
    # it would then look just like show-through.
    mirrored = rng.random() < 0.2
    if mirrored:
        grey, sizes = grey[:, ::-1].copy(), sizes[:, ::-1].copy()
    if rng.random() < 0.2:
        _erase_a_part(grey, sizes, paper, rng)
    if rng.random() < 0.45:
        covered = rng.choice([draw_shapes, draw_shapes, draw_pattern, draw_stamp])(grey, paper, rng)  # type: ignore[arg-type]
        sizes[covered[::MAP_STEP, ::MAP_STEP]] = 0
    if rng.random() < 0.22:
        grey = _in_black_and_white(grey, sizes, rng)
    else:
        grey = paper * rng.uniform(0.7, 1.15) + (grey - paper) * math.exp(
            rng.uniform(0 if mirrored else -1, 0.4)
        )
        if rng.random() < (0.2 if sizes.mean() > 2 else 0.5):
            grey *= _show_through(_cut(pages, scale, rng, on_writing=True)[0], scale, rng)
        grey = _blurred_and_noisy(grey, rng)
    turns, negative = int(rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])), rng.random() < 0.12
    pixels = (255 - grey if negative else grey).clip(0, 255).astype(np.uint8)
    return Window(np.rot90(pixels, turns).copy(), np.rot90(sizes, turns).copy(), turns, negative)


def _cut(
    pages: Sequence[StoredPage], scale: float, rng: np.random.Generator, on_writing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grey window of a random page, resized by `scale` and a little distorted, and its map of sizes."""
    grey, sizes = map(read_array, pages[int(rng.integers(len(pages)))])
    centre = _centre(grey, sizes, rng, on_writing)
    reach = int(0.75 * SIDE / scale)
    top, left = (np.maximum(centre - reach, 0) // MAP_STEP * MAP_STEP).tolist()
    part = np.array(grey[top : centre[0] + reach, left : centre[1] + reach])
    marks = np.array(sizes[top // MAP_STEP :, left // MAP_STEP :][: reach // 2 + 1, : reach // 2 + 1])
    shrunk = min(1.0, scale * 1.3)  # shrink by averaging first, since the warp alone would alias
    part = cv2.resize(part, None, fx=shrunk, fy=shrunk, interpolation=cv2.INTER_AREA)
    # The warp maps the window's (x, y) to the part's. It resizes, stretches, slants and slightly rotates.
    tilt, stretch = rng.normal(0, 0.03), math.exp(rng.normal(0, 0.15))
    warp = np.array([[stretch, rng.normal(0, 0.12) - tilt], [tilt, 1]]) / scale
    shift = centre[::-1] - (left, top) - warp @ (SIDE / 2, SIDE / 2)
    border = float(rng.choice([rng.uniform(0, 255), 255, np.median(part[::8, ::8])]))
    inverse = cv2.WARP_INVERSE_MAP
    window = cv2.warpAffine(
        part,
        shrunk * np.column_stack([warp, shift]),
        (SIDE, SIDE),
        None,
        inverse | cv2.INTER_LINEAR,
        borderValue=[border],
    )
    cells = (SIDE // MAP_STEP,) * 2
    drawn = cv2.warpAffine(
        marks, np.column_stack([warp, shift / MAP_STEP]), cells, None, inverse | cv2.INTER_NEAREST
    )
    return window.astype(np.float32), drawn * np.float32(scale)


def _centre(grey: np.ndarray, sizes: np.ndarray, rng: np.random.Generator, on_writing: bool) -> np.ndarray:
    """Draw the y and x of a window's centre.

    If `on_writing` is false, the most textured of 12 random places outside the writing is chosen, since the network
    learns more from pictures and stamps than from blank margins.
    """
    wanted = np.argwhere((sizes[::8, ::8] > 0) == on_writing) * 8 * MAP_STEP
    places = rng.choice(wanted, 1 if on_writing else 12) if len(wanted) else np.zeros((1, 2), int)
    busy = [np.abs(np.diff(grey[y : y + 32 : 2, x : x + 32 : 2].astype(np.int16))).sum() for y, x in places]
    return places[np.argmax(busy)] + rng.integers(32, size=2)


def _erase_a_part(grey: np.ndarray, sizes: np.ndarray, paper: float, rng: np.random.Generator) -> None:
    """Erase all but one horizontal band of the window, which imitates a fragment or blank paper."""
    cut = int(rng.integers(SIDE // MAP_STEP))
    for start, stop in ((None, cut), (cut + int(rng.integers(6, 30)) * (rng.random() < 0.6), None)):
        sizes[start:stop] = 0
        grey[start and start * MAP_STEP : stop and stop * MAP_STEP] = paper


def _show_through(other: np.ndarray, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Return a factor that makes the window `other` show through from the back: mirrored, blurred and faint."""
    darkness = (1 - other[:, ::-1] / (np.quantile(other[::4, ::4], 0.8) + 1)).clip(0, 0.7)
    return 1 - rng.uniform(0.08, 0.35) * cv2.GaussianBlur(
        darkness, (0, 0), 0.3 + scale * rng.uniform(0.5, 2.5)
    )


def _in_black_and_white(grey: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    darkness = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((21, 21), np.uint8)) - grey
    written = darkness[::MAP_STEP, ::MAP_STEP][sizes > 0]
    threshold = max(12, np.quantile(written, 0.98) if written.size > 20 else 100) * rng.uniform(0.3, 0.6)
    ink = ((darkness > threshold) | (grey < 40 * (rng.random() < 0.5))).astype(np.float32)
    if rng.random() < 0.3:
        ink = cv2.dilate(ink, np.ones((2, 2), np.uint8))
    return 255 - 255 * (cv2.GaussianBlur(ink, (0, 0), 0.6) if rng.random() < 0.5 else ink)


def _blurred_and_noisy(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.3:
        grey = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, 0.9))
    return grey + np.float32(rng.uniform(0, 2) ** 2) * rng.standard_normal(grey.shape, np.float32)


# Each `draw_` function paints on a float32 grey window, given the tone of its paper, and returns the mask of what
# it covers.


def draw_shapes(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a few large shapes on stems, outlined and perhaps coloured."""
    covered, centre = np.zeros(grey.shape, np.uint8), rng.uniform(0, len(grey), 2)
    pen = paper * rng.uniform(0.1, 0.7)
    for _ in range(rng.integers(1, 12)):
        outline = centre + rng.normal(0, 40, 2) + _outline(rng) @ rng.normal(0, rng.uniform(6, 22), (2, 2))
        _paint(grey, covered, outline, paper * rng.choice([1, *rng.uniform(0.2, 0.9, 2)]), pen)
        cv2.polylines(
            grey, [np.array([outline[0], centre], np.int32)], False, (pen,), int(rng.integers(1, 3))
        )
    return _mottled(grey, covered, rng)


def draw_pattern(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw one small shape many times, like leaves, berries or stars, and erase any writing between them."""
    covered, centre = np.zeros(grey.shape, np.uint8), rng.uniform(0, len(grey), 2)
    radius, spread = rng.uniform(2.5, 14), rng.uniform(15, 60, 2)
    shape = radius * _outline(rng) * (1, rng.uniform(0.3, 1))
    count = int(np.clip(spread.prod() / radius**2 * rng.uniform(0.3, 1), 3, 60))
    places = centre + rng.uniform(-1, 1, (count, 2)) * spread
    ground = cv2.fillConvexPoly(np.zeros_like(covered), cv2.convexHull(places.astype(np.int32)), (1,)) > 0
    grey[ground] = paper
    fill = paper * rng.choice([1, *rng.uniform(0.2, 0.9, 2)])
    pen, turning = paper * rng.uniform(0.1, 0.7), rng.uniform(0, 2)
    for place, angle in zip(places, rng.normal(0, turning, len(places)), strict=True):
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        _paint(grey, covered, place + shape @ turn * rng.uniform(0.8, 1.2), fill, min(pen, fill))
    return _mottled(grey, covered, rng) | ground


def draw_stamp(grey: np.ndarray, paper: float, rng: np.random.Generator) -> np.ndarray:
    """Draw two rings around an emblem, with capitals between them."""
    radius, stamp = int(rng.integers(16, 60)), np.zeros(grey.shape, np.uint8)
    x, y = rng.integers(len(grey), size=2).tolist()
    for ring in (radius, int(0.65 * radius)):
        cv2.circle(stamp, (x, y), ring, (255,), int(rng.integers(1, 3)), cv2.LINE_AA)
    for angle in ANGLES[::6]:
        place = (
            int(x + radius * (0.82 * np.cos(angle) - 0.08)),
            int(y + radius * (0.82 * np.sin(angle) + 0.08)),
        )
        cv2.putText(stamp, chr(rng.integers(65, 91)), place, cv2.FONT_HERSHEY_SIMPLEX, radius / 110, (255,))
    emblem = [((x, y) + _outline(rng) @ rng.normal(0, radius / 5, (2, 2))).astype(np.int32) for _ in range(4)]
    cv2.polylines(stamp, emblem, True, (255,), 1, cv2.LINE_AA)
    covered = cv2.circle(np.zeros_like(stamp), (x, y), radius + 2, (1,), cv2.FILLED)
    grey[covered > 0] = paper
    grey *= 1 - stamp * np.float32(rng.uniform(0.3, 0.9) / 255)
    return _mottled(grey, covered, rng)


def _outline(rng: np.random.Generator) -> np.ndarray:
    """Return the points (120, 2) of a unit circle with random lobes and teeth."""
    lobes = rng.uniform(0, 0.6) * np.cos(rng.integers(2, 9) * ANGLES)
    teeth = rng.uniform(0, 0.25) * np.cos(rng.integers(2, 20) * ANGLES + rng.uniform(0, 6))
    return np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]) * (1 + lobes + teeth)[:, None]


def _paint(grey: np.ndarray, covered: np.ndarray, outline: np.ndarray, fill: float, pen: float) -> None:
    points = [outline.round().astype(np.int32)]
    cv2.polylines(cv2.fillPoly(grey, points, (fill,)), points, True, (pen,))
    cv2.fillPoly(covered, points, (1,))


def _mottled(grey: np.ndarray, covered: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Soften what was drawn and make it as uneven as paint. Return the mask of the pixels that changed."""
    mask = cv2.dilate(covered, np.ones((3, 3), np.uint8)) > 0
    mottle = cv2.resize(rng.standard_normal((48, 48), np.float32), grey.shape, interpolation=cv2.INTER_CUBIC)
    grey[mask] = (cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.4, 0.9)) + rng.uniform(0, 14) * mottle)[mask]
    return mask
