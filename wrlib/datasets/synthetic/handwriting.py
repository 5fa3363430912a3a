"""Render pages of synthetic cursive handwriting.

A `Style` stands for a writer. Styles and texts are sampled independently, so any writer can copy any text.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle

import cv2
import numpy as np

VERSION = 1  # increase this whenever the same seed starts to give a different page: caches and run ids use it
LINE_PITCH = 48  # pixels from one baseline to the next
_MARGIN = 8  # pixels at the left and right of the text
_OVERSAMPLING = 3  # strokes are drawn this many times larger and then shrunk, which smooths their edges
_CURVE_POINTS = 6  # the number of spline samples between two control points of a letter
_ONSETS = "b c d f g h l m n p qu r s t v st pr tr gl d l m n r s t c"  # syllable starts; common ones twice

# The alphabet, as paths of the pen. Most letters have two shapes (allographs). A point is "x,y" in x-heights:
# the baseline is at y = 0, ascenders reach 2 and descenders -1. The pen turns sharply at a point marked "!".
# Strokes after a "|" (dots and crossbars) are written after the pen has been lifted.
_BOWL = ".7,.8! .42,1 .05,.5 .22,0 .58,.35"
_LOOP = ".1,.7 .5,1.6 .38,2 .15,1.5"
_ARCH = ".08,0! .25,.65 .55,1 .7,.7"

_SHAPES = {
    "a": [f"{_BOWL} .75,1! .72,.25 .92,0", ".6,1! .1,.55 .15,0 .55,.4 .68,.9! .75,.2 1,.02"],
    "b": [f"{_LOOP} .12,.4 .35,0 .65,.4 .55,.9! .85,.75", ".15,2! .1,0! .3,.7 .6,.9 .72,.4 .3,0! .8,.1"],
    "c": [".6,.8! .4,1 .05,.5 .3,0 .65,.12", ".7,1! .2,.85 .08,.3 .4,0"],
    "d": [f"{_BOWL} .78,2! .72,.3 .92,0", ".45,.95! .05,.5 .25,0 .68,.45 .55,1.3 .1,1.8 -.1,1.5! .8,.9"],
    "e": [".1,.35 .52,.72 .35,1 .08,.55 .35,0", ".55,.9! .25,1 .12,.75 .4,.55! .05,.25 .35,0"],
    "f": [f"{_LOOP} .1,0 .12,-.9 .4,-.6 .15,.15! .55,.2", ".65,1.8! .4,2 .2,1.3 .1,-.9! .2,.5|-.1,.95 .65,1"],
    "g": [f"{_BOWL} .75,1! .7,-.4 .4,-1 .15,-.7 .75,-.05", f"{_BOWL} .7,.95! .8,-.4 .4,-.9 -.1,-.6!"],
    "h": [f"{_LOOP} {_ARCH} .7,.2 .9,0", f".15,2! {_ARCH} .7,0 .45,-.5!"],
    "i": [".2,1! .15,.25 .38,0|.22,1.5 .28,1.54", ".2,.9! .2,.15 .4,.03|.2,1.35 .5,1.7"],
    "l": [f"{_LOOP} .14,.4 .42,0", ".22,2! .15,.35 .42,0"],
    "m": [
        f".12,1! {_ARCH} .66,0! .85,.65 1.12,1 1.28,.7 1.26,.2 1.48,0",
        ".15,1! .15,.1 .35,.1 .7,1! .68,.1 .88,.1 1.2,1! 1.2,.2 1.42,0",
    ],
    "n": [f".12,1! {_ARCH} .68,.2 .9,0", ".15,1! .12,0! .68,1! .68,.2 .9,0"],
    "o": [".5,1! .08,.6 .28,0 .68,.45 .48,1 .4,.78 .85,.75", ".4,1! .05,.5 .35,0 .7,.5 .4,1!"],
    "p": [".18,1.15! .08,-1! .15,.3 .5,1 .75,.55 .3,0! .8,.08", ".2,1.3! .05,-1! .2,.4 .55,1 .7,.25 .92,0"],
    "q": [f"{_BOWL} .75,1! .68,-1! .8,-.1", f"{_BOWL} .75,1! .62,-.8 .85,-.85 .75,0!"],
    "r": [".15,1.1! .25,.9 .58,.92! .52,.25 .75,0", ".12,1! .15,0! .3,.7 .5,1! .72,.85"],
    "s": [".38,1.1! .6,.35 .38,0 .1,.15! .65,.05", ".6,.9! .35,1 .15,.75 .55,.28 .3,0 .02,.15!"],
    "t": [".25,1.65! .18,.3 .45,0|-.1,1.05 .7,1.12", ".25,1.6! .2,0! 0,.5! .65,.6"],
    "u": [".15,1! .1,.3 .3,0 .58,.35 .72,1! .7,.25 .92,0", ".15,1! .2,0! .7,1! .72,.1! .9,.1"],
    "v": [".12,1! .32,0! .68,.7 .58,1! .9,.85", "-.05,1.4! .15,.9 .28,0 .68,.5 .5,1!"],
    "y": [
        ".15,1! .1,.3 .3,0 .58,.35 .72,1! .68,-.4 .4,-1 .15,-.7 .75,-.05",
        ".1,1! .4,0! .75,1! .3,-.5 0,-.9!",
    ],
}


def _parse(stroke: str) -> np.ndarray:
    return np.array([[*map(float, p.rstrip("!").split(",")), p.endswith("!")] for p in stroke.split()])


# For each letter, a list of allographs. An allograph is a list of strokes, and a stroke is an array of shape
# (points, 3) whose columns are x, y, and 1 where the pen turns sharply.
LETTERS = {
    letter: [[_parse(stroke) for stroke in shape.split("|")] for shape in shapes]
    for letter, shapes in _SHAPES.items()
}


@dataclass(frozen=True)
class Style:
    """One writer's habits. Lengths are in x-heights unless their comment says pixels."""

    slant: float  # shift to the right for each unit of height
    x_height: float  # pixels
    letter_width: float
    reach: float  # scales the length of ascenders and descenders
    letter_gap: float
    word_gap: float
    pen_width: float  # the width of a hairline, in pixels
    nib_width: float  # the width that a broad nib adds, in pixels
    nib_angle: float  # radians
    roundness: float  # 0 draws straight lines from point to point
    pen_lifts: float  # the chance that two letters are not joined
    letters: dict[str, list[np.ndarray]] = field(repr=False)  # the writer's own strokes for each letter

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Style":
        letters = {}
        for letter, allographs in LETTERS.items():
            strokes = allographs[rng.integers(len(allographs))]
            letters[letter] = [_jitter(stroke, 0.05, rng) for stroke in strokes]
        return cls(
            slant=rng.uniform(-0.05, 0.6),
            x_height=rng.uniform(13, 17),
            letter_width=rng.uniform(0.85, 1.2),
            reach=rng.uniform(0.75, 1.2),
            letter_gap=rng.uniform(0.1, 0.35),
            word_gap=rng.uniform(0.7, 1.4),
            pen_width=rng.uniform(1.3, 1.9),
            nib_width=rng.uniform(0.3, 2.0),
            nib_angle=rng.uniform(0.1, 1.0),
            roundness=rng.uniform(0.6, 1.25),
            pen_lifts=rng.uniform(0, 0.5),
            letters=letters,
        )


def random_text(rng: np.random.Generator, words: int = 200) -> str:
    """Return Latin-like words. Each text uses its own set of syllables, which imitates a subject's vocabulary."""
    nuclei = ["a", "e", "i", "o", "u", "a", "e", "i", "o", "u", "ae", "io", "y"]
    codas = ["", "", "", "", "m", "n", "r", "s", "t", "l"]
    syllables = np.char.add(
        np.char.add(rng.choice(_ONSETS.split(), 40), rng.choice(nuclei, 40)), rng.choice(codas, 40)
    )
    return " ".join("".join(rng.choice(syllables, count)) for count in rng.integers(1, 4, words))


def render_page(style: Style, text: str, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a uint8 grey page of `size` = (height, width), with dark lines of text `LINE_PITCH` apart.

    The text is repeated until the page is full. `rng` supplies what varies between one writer's pages: the
    pen, the paper, small changes of slant and size, and the unsteadiness of each letter.
    """
    if not text.split() or set("".join(text.split())) - set(LETTERS):
        raise ValueError(f"the text must be words of the letters {''.join(LETTERS)}, not {text[:40]!r}")
    height, width = size
    canvas = np.zeros((height * _OVERSAMPLING, width * _OVERSAMPLING), np.uint8)
    strokes = list(_write_lines(style, cycle(text.split()), size, rng))
    pen = style.pen_width * rng.uniform(0.8, 1.25)
    nib_angle = style.nib_angle + rng.normal(0, 0.15)
    nib = style.nib_width * rng.uniform(0.7, 1.3) * np.array([np.cos(nib_angle), -np.sin(nib_angle)])
    for across in np.linspace(-0.5, 0.5, 4):  # a broad nib is several fine pens side by side
        paths = [((stroke + across * nib) * _OVERSAMPLING).round().astype(np.int32) for stroke in strokes]
        cv2.polylines(canvas, paths, False, 255, max(1, round(pen * _OVERSAMPLING) - 1))
    ink = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA) / np.float32(255)
    ink = cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.4, 0.7)).astype(ink.dtype)
    flow = (rng.uniform(0.7, 0.85) + 0.09 * _blotches(size, 12, rng)).clip(0.3, 0.95)
    paper = rng.uniform(205, 235) + 4 * _blotches(size, 64, rng)
    return (paper * (1 - ink * flow) + rng.normal(0, 4, size)).clip(0, 255).astype(np.uint8)


def _write_lines(
    style: Style, words: Iterator[str], size: tuple[int, int], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the strokes of a page, each as an array of (x, y) points in pixels."""
    height, width = size
    scale, slant = style.x_height * rng.uniform(0.93, 1.07), style.slant + rng.normal(0, 0.06)
    for baseline in range(min(LINE_PITCH * 3 // 4, height - 1), height, LINE_PITCH):
        x, slope = _MARGIN + rng.uniform(0, 8), rng.normal(0, 0.008)
        while x < max(width - _MARGIN - 2 * scale, _MARGIN + 9):
            strokes, length = _write_word(style, next(words), rng)
            word_scale, shear = scale * rng.uniform(0.94, 1.06), slant + rng.normal(0, 0.04)
            to_pixels = word_scale * np.array([[style.letter_width, 0], [shear, -1]])
            origin = np.array([x, baseline + slope * (x - width / 2) + rng.normal(0, 0.7)])
            yield from (stroke @ to_pixels + origin for stroke in strokes)
            x += word_scale * (length * style.letter_width + style.word_gap * rng.uniform(0.7, 1.3))


def _write_word(style: Style, word: str, rng: np.random.Generator) -> tuple[list[np.ndarray], float]:
    """Return the strokes of a word before any slant, and the word's length. Both are in x-heights."""
    joined: list[list[np.ndarray]] = []
    marks, x = [], 0.0
    for letter in word:
        body, *others = (_jitter(stroke, 0.03, rng) + np.array([x, 0, 0]) for stroke in style.letters[letter])
        if not joined or rng.random() < style.pen_lifts:
            joined.append([])
        joined[-1].append(body)
        marks += others
        x = body[:, 0].max() + style.letter_gap
    curves = [_curve(points, style.roundness) for points in [*map(np.concatenate, joined), *marks]]
    for curve in curves:
        within = curve[:, 1].clip(0, 1)
        curve[:, 1] = within + (curve[:, 1] - within) * style.reach
    return curves, x


def _curve(points: np.ndarray, roundness: float) -> np.ndarray:
    """Sample a cubic Hermite spline through (x, y, sharp) points. The sharp points become corners."""
    xy = points[:, :2]
    direction = np.gradient(xy, axis=0)
    direction *= roundness * (1 - points[:, 2:]) / (np.linalg.norm(direction, axis=1, keepdims=True) + 1e-9)
    chord = np.linalg.norm(np.diff(xy, axis=0), axis=1, keepdims=True)
    t = np.linspace(0, 1, _CURVE_POINTS, endpoint=False)
    basis = np.stack([2 * t**3 - 3 * t**2 + 1, 3 * t**2 - 2 * t**3, t**3 - 2 * t**2 + t, t**3 - t**2], axis=1)
    controls = np.stack([xy[:-1], xy[1:], direction[:-1] * chord, direction[1:] * chord], axis=1)
    return np.concatenate([(basis @ controls).reshape(-1, 2), xy[-1:]])


def _jitter(stroke: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    return stroke + rng.normal(0, spread, stroke.shape) * np.array([1, 1, 0])


def _blotches(size: tuple[int, int], across: int, rng: np.random.Generator) -> np.ndarray:
    """Return smooth noise whose features are about `across` pixels wide."""
    coarse = rng.standard_normal((size[0] // across + 2, size[1] // across + 2), np.float32)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)
