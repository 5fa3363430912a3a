"""Find the writing on a scan: the first step of the retriever.

A small fully convolutional network says of each cell of 8 × 8 pixels whether it lies in a line of text, how
large its script is, which way up it lies, and whether it is a negative. The `Finder` combines these answers for
the whole scan, and `prepare` cuts out the writing. The network runs in floating point, as int8 brings no gain.
"""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from wrlib.dense.network import STRIDE, folded
from wrlib.dense.writing import (
    LEAST_INK,
    MOST_PIXELS,
    SCRIPT_SIZE,
    Placement,
    Rectangle,
    Writing,
    binarise,
    cut_rectangle,
    ink_strength,
    read_writing,
)
from wrlib.io.compute import Compute, choose_compute
from wrlib.io.files import user_path
from wrlib.io.model_files import find_model, load_model, prefixed, save_model, under
from wrlib.pages.ink import BLANK, BlankPage
from wrlib.pages.scans import Page, resize

FIRST_PIXELS, SECOND_PIXELS = 700_000, 2_000_000  # the most pixels in the network's first and later inputs
BEST_SIZE = 9  # pixels: the network measures script of this size best
# The network is run a second, and then a third time, if the scale that it last used differs this much (as a log
# ratio) from the scale that would bring the script to BEST_SIZE.
SCALE_TOLERANCES = 0.15, 0.35
# Writing is any connected area of cells above the probability LIKELY that has enough cells above SURE.
SURE, LIKELY = 0.85, 0.55
LEAST_SURE_CELLS = 6
# A scan is turned only if another orientation's mean logit beats the present one's by a margin. A few words in
# an unfamiliar script can seem upside down by chance, so MARGIN_OF_ONE_LETTER / sqrt(letters) is added to the
# upside-down margin. For two short lines, that margin comes to 4.5.
SIDEWAYS_MARGIN, UPSIDE_DOWN_MARGIN, MARGIN_OF_ONE_LETTER = 1.5, 1.0, 35
# If the winning orientation beats its opposite by less than this, the page is matched in both of these orientations.
# The network has seen only Latin script, and takes upright Greek minuscule for upside down by a margin of up to 4.
SURE_MARGIN = 5.0


class CellMaps(NamedTuple):
    """The output of the network for each cell."""

    writing: Tensor  # (N, rows, columns): the logit that a cell lies in a line of text
    log_size: Tensor  # (N, rows, columns): the logarithm of its script's size in pixels
    turns: Tensor  # (N, 4, rows, columns): logits that the page was turned 0 to 3 quarters anticlockwise
    negative: Tensor  # (N, rows, columns): the logit that the writing is lighter than its background


class FinderNetwork(nn.Module):
    """Maps `local_contrast` (N, 1, H, W) to `CellMaps`. A cell's receptive field is about 150 pixels wide."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.settings = {"width": width}
        self.stem = nn.Sequential(
            nn.PixelUnshuffle(2),
            _layer(4, width // 4),
            _layer(width // 4, width // 2, stride=2),
            _layer(width // 2, width // 2),
            _layer(width // 2, width, stride=2),
        )
        self.context = nn.ModuleList(_layer(width, width, dilation=dilation) for dilation in (1, 2, 4, 1))
        self.heads = nn.Conv2d(width, 7, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, contrast: Tensor) -> CellMaps:
        maps = self.stem[1:](self.stem[0](contrast).contiguous(memory_format=torch.channels_last))
        for layer in self.context:
            maps = maps + layer(maps)
        outputs = self.heads(maps).float()
        # Adding 2.3, which is log(10), makes an untrained network guess a typical size.
        return CellMaps(outputs[:, 0], outputs[:, 1] + 2.3, outputs[:, 2:6], outputs[:, 6])


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def local_contrast(grey: np.ndarray) -> np.ndarray:
    """Return each pixel's difference from its surroundings as float32, compressed so that pale strokes count."""
    difference = cv2.subtract(grey, cv2.blur(grey, (31, 31)), dtype=cv2.CV_32F)
    return difference / cv2.sqrt(16 * np.abs(difference) + 160)


class Look(NamedTuple):
    """The result of running the network over a scan at one scale, summarised over its writing."""

    area: np.ndarray  # uint8: 1 on each cell with writing
    script_size: float  # in pixels of the scan; NaN without writing
    turn_logits: np.ndarray  # (4,): the mean logits of 0 to 3 quarter turns
    negative: bool  # whether the writing is lighter than its background
    scale: float  # the factor by which the scan was resized for the network
    turns: int = 0  # how far the writing is rotated from upright, in quarter turns anticlockwise
    both_ways: bool = False  # whether the opposite orientation is plausible too

    @property
    def note(self) -> str:
        """A remark for the user if the writing is turned or inverted, or else ""."""
        if self.negative and not self.turns:
            return "the writing seems lighter than its ground, and was inverted"
        if self.turns:
            return f"the writing seems to lie {'on its side' if self.turns % 2 else 'upside down'}, and was turned"
        return "the writing may lie upside down, and is compared both ways up" if self.both_ways else ""


@dataclass
class Finder:
    """Finds the writing on scans with a trained `FinderNetwork`."""

    network: FinderNetwork
    compute: Compute

    def read(self, page: Page, rectangle: Rectangle | None = None) -> Writing:
        """Return the writing of a page or of a rectangle on it. A layout file beside the scan is used, if any."""
        return read_writing(page, rectangle, self.find)

    def find(
        self, grey: np.ndarray, marked: np.ndarray | None = None, rectangle: Rectangle | None = None
    ) -> Writing:
        """Find the writing on a grey scan.

        If the mask `marked` (of any size) is given, it is used as the area of writing instead of the network's
        estimate.
        """
        part = cut_rectangle(grey, rectangle) if rectangle else grey
        look = self.survey(part, None if rectangle else marked)
        if rectangle and math.isnan(look.script_size):  # one word can be missed, so take the whole rectangle
            look = self.survey(part, np.ones((1, 1), np.uint8))
        return prepare(part, look, rectangle[:2] if rectangle else (0, 0))

    def survey(self, grey: np.ndarray, marked: np.ndarray | None = None) -> Look:
        """Decide where the writing is, how large it is, and which way up it lies."""
        look = self._closer_look(grey, marked)
        if not (likeliest := int(look.turn_logits.argmax())):
            return look
        # An unfamiliar script can seem upside down whichever way it is turned. Averaging the logits of two opposite
        # rotations cancels that bias.
        logits = np.zeros(4)
        for turns in (likeliest % 2, likeliest % 2 + 2):
            turned = np.rot90(grey, -turns), look.scale, np.rot90(look.area, -turns)
            logits += np.roll((self.look(*turned) if turns else look).turn_logits, turns) / 2
        letters = look.area.mean() * grey.size / look.script_size**2
        upside_down = UPSIDE_DOWN_MARGIN + MARGIN_OF_ONE_LETTER / math.sqrt(letters)
        turns = int(np.argmax(logits - (0, SIDEWAYS_MARGIN, upside_down, SIDEWAYS_MARGIN)))
        if turns and logits[turns] - logits[turns - 2] < SURE_MARGIN:
            return look._replace(turns=0 if turns == 2 else turns, both_ways=True)
        return look._replace(turns=turns)

    def _closer_look(self, grey: np.ndarray, marked: np.ndarray | None) -> Look:
        """Run the network on the whole scan, and then again at the scale that suits the size of its script."""
        first = min(1.0, math.sqrt(FIRST_PIXELS / grey.size))
        finest = min(math.sqrt(SECOND_PIXELS / grey.size), 2)
        # Where nothing is found, the writing may have been too small to see, or too large.
        for scale in (first, *([min(finest, 1)] if first < 0.7 else []), first / 2.5):
            look = self.look(grey, scale, marked)
            if not math.isnan(look.script_size):
                break
        else:
            return look
        for tolerance in SCALE_TOLERANCES:
            scale = min(BEST_SIZE / look.script_size, finest)
            if abs(math.log(scale / look.scale)) < tolerance:
                break
            again = self.look(grey, scale, marked)
            if math.isnan(again.script_size):
                break
            look = again
        return look

    @torch.no_grad()
    def look(self, grey: np.ndarray, scale: float, marked: np.ndarray | None = None) -> Look:
        """Run the network once, on the scan resized by `scale`."""
        # Round to whole cells, so that the maps cover the scan exactly.
        size = [STRIDE * max(1, round(side * scale / STRIDE)) for side in grey.shape[::-1]]
        small = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
        contrast = local_contrast(small)
        batch = torch.from_numpy(contrast)[None, None].to(self.compute.device)
        with self.compute.autocast():
            writing, log_size, turns, negative = (maps[0].cpu().numpy() for maps in self._folded(batch))
        chances = 1 / (1 + np.exp(-writing.clip(-30, 30)))
        area = _writing_area(chances) if marked is None else marked
        inside = cv2.resize(area, chances.shape[::-1], interpolation=cv2.INTER_NEAREST)
        # Weight the cells by their strokes, since blank cells between words say little about the script.
        strokes = cv2.resize(np.abs(contrast), chances.shape[::-1], interpolation=cv2.INTER_AREA)
        weights = inside * chances * strokes
        if not weights.any():
            return Look(area, math.nan, np.zeros(4), False, scale)
        weights /= weights.sum()
        script_size = math.exp(_main_mode(log_size.ravel(), weights.ravel())) * len(grey) / len(small)
        return Look(
            area, script_size, (turns * weights).sum((1, 2)), bool((negative * weights).sum() > 0), scale
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights."""
        weights = (tensor.cpu().numpy().tobytes() for tensor in self.network.state_dict().values())
        return hashlib.sha256(b"".join(weights)).hexdigest()

    @property
    def recipe(self) -> tuple:
        """The cache key for pages that this finder prepares.

        Increase the version in it when the preparation changes.
        """
        return "finder", 1, self.fingerprint

    def tensors(self) -> dict[str, Tensor]:
        return prefixed("finder", self.network.state_dict())

    def save(self, path: Path) -> None:
        save_model(user_path(path), self.tensors(), {"kind": "finder", "finder": self.network.settings})

    @cached_property
    def _folded(self) -> torch.nn.Module:
        return folded(self.network).to(self.compute.device)


def load_finder(path: Path, compute: Compute | None = None) -> Finder:
    """Load the finder from a model file or a run's folder, of either a finder or a whole dense retriever."""
    tensors, description = load_model(find_model(user_path(path)))
    if "finder" not in description:
        raise ValueError(f"{path} holds no finder: give a run of the notebook `finder`")
    network = FinderNetwork(**description["finder"])
    network.load_state_dict(under("finder", tensors))
    return Finder(network, compute or choose_compute())


def prepare(grey: np.ndarray, look: Look, corner: tuple[int, int] = (0, 0)) -> Writing:
    """Cut out the area that `look` found, and resize, turn and binarise it. Raise `BlankPage` if it has no ink.

    If `grey` is only a part of a scan, `corner` is the x and y at which that part starts.
    """
    if math.isnan(look.script_size):
        raise BlankPage(BLANK)
    left, top, width, height = cv2.boundingRect(look.area)
    area, cell = look.area[top : top + height, left : left + width], np.divide(grey.shape, look.area.shape)
    start = np.floor(cell * (top, left)).astype(int).tolist()
    end = np.ceil(cell * (top + height, left + width)).astype(int).tolist()
    part = grey[start[0] : end[0], start[1] : end[1]]
    sized = resize(part, min(SCRIPT_SIZE / look.script_size, math.sqrt(MOST_PIXELS / part.size)))
    sized, area = (np.ascontiguousarray(np.rot90(image, -look.turns)) for image in (sized, area))
    sized = 255 - sized if look.negative else sized
    strength = ink_strength(sized, area)
    ink = binarise(strength)
    if np.count_nonzero(ink) < LEAST_INK:
        raise BlankPage(BLANK)
    box = corner[0] + start[1], corner[1] + start[0], part.shape[1], part.shape[0]
    placement = Placement(box, (len(ink), ink.shape[1]), look.turns, look.negative, look.script_size)
    return Writing(ink, sized, placement, look.note, look.both_ways, strength=strength)


def _writing_area(chances: np.ndarray) -> np.ndarray:
    """Threshold the cells' probabilities with hysteresis, and add a margin of one cell."""
    count, blocks = cv2.connectedComponents((chances > LIKELY).astype(np.uint8))
    is_sure = np.bincount(blocks[chances > SURE], minlength=count) >= LEAST_SURE_CELLS
    return cv2.dilate(is_sure[np.asarray(blocks, int)].astype(np.uint8), np.ones((3, 3), np.uint8))


def _main_mode(log_sizes: np.ndarray, weights: np.ndarray) -> float:
    """Average the sizes near the weighted median, so that a heading or a gloss does not shift the result."""
    median = np.quantile(log_sizes, 0.5, weights=weights, method="inverted_cdf")
    return float(np.average(log_sizes, weights=weights * (np.abs(log_sizes - median) < 0.3)))
