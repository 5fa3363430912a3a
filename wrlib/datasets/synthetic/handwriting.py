"""Synthetic cursive handwriting: a style (the writer) and a text are drawn apart, and meet on a page."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle

import cv2
import numpy as np

from wrlib.datasets.synthetic.letters import LETTERS

VERSION = 1  # raise it when the same seed gives another page: caches and finished runs depend on it
LINE_PITCH = 48
_MARGIN = 8
_OVERSAMPLING = 3
_CURVE_POINTS = 6  # between two points of a letter
_ONSETS = "b c d f g h l m n p qu r s t v st pr tr gl d l m n r s t c"  # the common ones twice


@dataclass(frozen=True)
class Style:
    """One writer's habits. Lengths are in x-heights unless they say pixels."""

    slant: float  # shift to the right for each unit of height
    x_height: float  # pixels
    letter_width: float
    reach: float  # of ascenders and descenders
    letter_gap: float
    word_gap: float
    pen_width: float  # pixels, of a hairline
    nib_width: float  # pixels that a broad nib adds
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
    """Latin-like words. Each text favours its own syllables, as a subject favours its own words."""
    nuclei = ["a", "e", "i", "o", "u", "a", "e", "i", "o", "u", "ae", "io", "y"]
    codas = ["", "", "", "", "m", "n", "r", "s", "t", "l"]
    syllables = np.char.add(
        np.char.add(rng.choice(_ONSETS.split(), 40), rng.choice(nuclei, 40)), rng.choice(codas, 40)
    )
    return " ".join("".join(rng.choice(syllables, count)) for count in rng.integers(1, 4, words))


def render_page(style: Style, text: str, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """uint8 (height, width) for `size` = (height, width): dark ink on paper, in lines LINE_PITCH apart.

    The text is repeated until the page is full. `rng` gives what differs between one writer's pages: the
    pen, the paper, the slant and size of the day, and the unsteadiness of each letter.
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
    """The page's strokes, each (points, 2) in pixels."""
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
    """The upright strokes of a word, and its length, in x-heights."""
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
    """A cubic Hermite spline through (x, y, sharp) points, which comes to rest at the sharp ones."""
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
    """Smooth noise whose features are about `across` pixels wide."""
    coarse = rng.standard_normal((size[0] // across + 2, size[1] // across + 2), np.float32)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)
