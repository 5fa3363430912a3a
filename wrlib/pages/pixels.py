"""The steps that all decoders share: limit the size, turn upright, make pixels square, and reduce to 8 bits."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

# Pixels are made square if the ratio of the two resolutions lies in this range, as with a fax's 204 × 98 dpi.
# A smaller ratio comes from rounding, and a larger one from a faulty header.
OBLONG = 1.02, 4.5
USUAL_DEPTHS = (1, 8, 10, 12, 14, 16)  # the bits that scanners and cameras use, of the 16 or 32 stored
STRAY_SHARE = (
    1e-4  # the share of samples, such as a sensor's hot pixels, that may lie beyond an image's range
)
DIM = 64  # a 16-bit picture whose high bytes all lie below this may use only 14 bits or fewer


class Geometry(NamedTuple):
    """How a picture is stored. Pairs are (across, down), before it is turned upright."""

    size: tuple[int, int]
    orientation: int = 1  # as in EXIF; from 5 to 8, width and height change places
    stretch: tuple[float, float] = (1, 1)  # the factors that make the pixels square
    dpi: tuple[float, float] | None = None

    @classmethod
    def of(cls, size: tuple[int, int], orientation: Any, density: Any, per_inch: float) -> "Geometry":
        """Build one from a header's values, ignoring invalid ones. `density` times `per_inch` gives the dpi."""
        orientation = int(orientation) if orientation in range(1, 9) else 1
        try:
            across, down = map(float, density)
        except (TypeError, ValueError, ZeroDivisionError):
            return cls(size, orientation)
        if not (0 < across < math.inf and 0 < down < math.inf):
            return cls(size, orientation)
        finer = max(across, down)
        oblong = OBLONG[0] < finer / min(across, down) < OBLONG[1]
        stretch = (finer / across, finer / down) if oblong else (1, 1)
        return cls(size, orientation, stretch, (across * per_inch, down * per_inch) if per_inch else None)

    @property
    def read_size(self) -> tuple[int, int]:
        """The width and height when upright, with square pixels."""
        width, height = round(self.size[0] * self.stretch[0]), round(self.size[1] * self.stretch[1])
        return (height, width) if self.orientation > 4 else (width, height)

    def upright(self, image: Image.Image) -> Image.Image:
        """Turn an image of the stored pixels upright, in place."""
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image

    def with_square_pixels(self, upright: np.ndarray) -> np.ndarray:
        if self.stretch == (1, 1):
            return upright
        return cv2.resize(upright, self.read_size, interpolation=cv2.INTER_LINEAR)


def check_size(size: Iterable[float], most_pixels: int) -> None:
    if math.prod(size) > most_pixels:
        raise Image.DecompressionBombError


def flattened(image: Image.Image, colour: bool) -> np.ndarray:
    """Convert an 8-bit image of any mode to uint8 (H, W) or RGB (H, W, 3). Transparent parts become white."""
    if image.mode == "LAB":
        image = image.convert("RGB")
    elif image.has_transparency_data:
        ink = image.convert("RGBA")
        image = Image.new("RGB", ink.size, "white")
        image.paste(ink, mask=ink)
    mode = "RGB" if colour else "L"
    return np.array(image if image.mode == mode else image.convert(mode))


def eight_bits(samples: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Scale integers or floats to uint8. Pillow's own conversion would clip them.

    Files seldom state their true range, so it is taken to be the smallest usual one that holds the values.
    `bits` is the stated depth. The contrast is not stretched, which would turn a blank page's grain into ink.
    """
    if samples.dtype == np.uint8:
        bits = bits or 8
        return samples if bits == 8 else samples * np.uint8(255 // (2**bits - 1))
    low, high = _range(samples)
    if samples.dtype.kind == "f":
        black = low if -low > high / 16 else 0.0
        usual = (2**depth - 1 for depth in USUAL_DEPTHS)
        white = next(
            (white for white in usual if white / 2 < high <= white), high if high > black else black + 1
        )
        scaled = (samples.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
        return np.nan_to_num(scaled, nan=255).clip(0, 255).round().astype(np.uint8)
    signed = -low > high / 16  # slightly negative values are only noise around black
    needed = int(max(high, -low - 1)).bit_length() + signed
    depth = min(next((depth for depth in USUAL_DEPTHS if depth >= needed), needed), bits or 64)
    levels = samples >> (depth - 8) if depth > 8 else samples.astype(np.int16) * (255 if depth == 1 else 1)
    return (levels.astype(np.int16) + 128 if signed else levels).clip(0, 255).astype(np.uint8)


def image_from_samples(samples: np.ndarray, mode: str, bits: int | None = None) -> Image.Image:
    """Convert samples (H, W, C) of any type to an 8-bit image of Pillow's `mode`. Alpha is scaled on its own."""
    colours = len(mode) - (mode in ("LA", "La", "RGBA", "RGBa"))
    parts = (samples[..., :colours], samples[..., colours : len(mode)])
    if mode in ("CMYK", "LAB"):  # small values are light or neutral here, and tell nothing of the range
        levels = (parts[0] >> ((bits or 16) - 8)).astype(np.uint8)
    else:
        levels = np.dstack([eight_bits(part, bits) for part in parts if part.size])
    image = Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
    return image.convert(mode.upper()) if mode.endswith("a") else image


def _range(samples: np.ndarray) -> tuple[float, float]:
    """Estimate the lowest and highest value, leaving out strays, from about a million pixels."""
    step = max(1, round((samples.shape[0] * samples.shape[1] / 1e6) ** 0.5))
    some = samples[::step, ::step].astype(np.float64).ravel()
    some = some[np.isfinite(some)]
    if not some.size:
        return 0, 1
    low, high = np.quantile(some, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    return float(low), float(high or some.max())
