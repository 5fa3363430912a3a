"""What every decoded picture goes through: the size limit, turning upright, square pixels and a white ground."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

# A fax has 204 × 98 dots to the inch. Outside these ratios, unequal resolutions are rounding or nonsense.
OBLONG = 1.02, 4.5


class Geometry(NamedTuple):
    """How a picture is stored. Pairs are (across, down), before it is turned upright."""

    size: tuple[int, int]
    orientation: int = 1  # as in EXIF; from 5 to 8, width and height change places
    stretch: tuple[float, float] = (1, 1)  # makes the pixels square
    dpi: tuple[float, float] | None = None

    @classmethod
    def of(cls, size: tuple[int, int], orientation: Any, density: Any, per_inch: float) -> "Geometry":
        """From a header's values, which may be invalid. `density` times `per_inch` is in dots to the inch."""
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

    def turned(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return (pair[1], pair[0]) if self.orientation > 4 else pair

    @property
    def read_size(self) -> tuple[int, int]:
        """The width and height when upright, with square pixels."""
        return self.turned((round(self.size[0] * self.stretch[0]), round(self.size[1] * self.stretch[1])))

    def upright(self, image: Image.Image) -> Image.Image:
        """Turns an image that was made from the stored pixels."""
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
    """An 8-bit image of any mode -> uint8 (H, W), or RGB (H, W, 3). Transparent parts become white."""
    if image.mode == "LAB":
        image = image.convert("RGB")
    elif image.has_transparency_data:
        ink = image.convert("RGBA")
        image = Image.new("RGB", ink.size, "white")
        image.paste(ink, mask=ink)
    mode = "RGB" if colour else "L"
    return np.array(image if image.mode == mode else image.convert(mode))
