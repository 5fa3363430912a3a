"""The one loader for scans: any supported file becomes upright 8-bit pixels, 0 black and 255 white."""

import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".png", ".jp2", ".j2k", ".jpx", ".jpf", ".tif", ".tiff", ".pdf"}
    | {".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".jfif", ".avif"}
    | {".heic", ".djvu"}  # cannot be read, but should be named as such and not passed over
)
MAX_PIXELS = int(float(os.environ.get("WRLIB_MAX_MEGAPIXELS", "250")) * 1e6)
PDF_DPI = 300  # for a PDF page that is not one scanned picture

# Pillow's own limit would turn away large scans that are within ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
_pdf_lock = threading.Lock()  # PDFium is not thread-safe


@dataclass(frozen=True)
class Page:
    path: Path
    frame: int = 0  # which page of a multi-page file, from 0
    name: str = ""  # the path in its collection, plus "#1", "#2", ... in a multi-page file
    writer: str = ""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)  # the label file's other columns

    def __str__(self) -> str:
        return f"{self.path}#{self.frame + 1}" if self.frame else str(self.path)


def read_scan(page: Page | Path, colour: bool = False) -> np.ndarray:
    """uint8 (H, W), or (H, W, 3) in RGB order with `colour`. Transparent parts become white."""
    page = page if isinstance(page, Page) else Page(Path(page))
    with _naming_errors(page):
        if page.path.suffix.lower() == ".pdf":
            return _pixels(_render_pdf(page), colour)
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles one that is tagged as turned.
        with page.path.open("rb") as file, Image.open(file) as image:
            image.seek(_page_frames(image)[page.frame])
            _check_size(*image.size)
            ImageOps.exif_transpose(image, in_place=True)
            return _pixels(image, colour)


def resize(image: np.ndarray, scale: float) -> np.ndarray:
    """By area to shrink, and cubic to enlarge."""
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def count_frames(path: Path) -> int:
    """The number of pages in a file, from its headers alone. An oversized single image is refused here."""
    with _naming_errors(Page(path)):
        if path.suffix.lower() == ".pdf":
            import pypdfium2

            with _pdf_lock, pypdfium2.PdfDocument(path) as document:
                return len(document)
        with Image.open(path) as image:
            size, frames = image.size, len(_page_frames(image))
        if frames == 1:
            _check_size(*size)
        return frames


@contextmanager
def _naming_errors(page: Page) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{page}: no such file") from None
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS / 1e6:g} megapixels"
        raise ValueError(f"{page}: larger than the limit of {limit} (WRLIB_MAX_MEGAPIXELS)") from None
    except UnidentifiedImageError:
        raise ValueError(f"{page}: cannot be read: damaged, empty or not an image") from None
    except Exception as error:  # decoders raise nearly every type of error on a damaged file
        raise ValueError(f"{page}: cannot be read: {error or type(error).__name__}") from error


def _check_size(width: float, height: float) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _page_frames(image: Image.Image) -> list[int]:
    """The frames that are pages, unlike a camera's previews or the smaller levels of a TIFF pyramid."""
    if image.format != "TIFF":
        return [0]
    kinds = [frame.getexif().get(ExifTags.Base.NewSubfileType, 0) for frame in ImageSequence.Iterator(image)]
    return [number for number, kind in enumerate(kinds) if not kind & 1] or [0]


def _render_pdf(page: Page) -> Image.Image:
    import pypdfium2

    with _pdf_lock, pypdfium2.PdfDocument(page.path) as document:
        sheet = document[page.frame]
        area = math.prod(sheet.get_size())
        pictures = sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])
        scales = []
        for picture in pictures:
            a, b, c, d, _, _ = picture.get_matrix().get()
            covered = abs(a * d - b * c)
            if covered > area / 4:  # the scan itself, not a library's logo: keep its resolution
                scales.append(math.sqrt(math.prod(picture.get_px_size()) / covered))
        scale = max(scales, default=PDF_DPI / 72)
        _check_size(*(side * scale for side in sheet.get_size()))
        # The renderer rounds sizes up, and one pixel too many would blur the whole scan.
        return sheet.render(scale=scale * (1 - 1e-6)).to_pil().copy()


def _pixels(image: Image.Image, colour: bool) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    elif image.mode == "LAB":
        image = image.convert("RGB")
    elif image.has_transparency_data:
        ink = image.convert("RGBA")
        image = Image.new("RGB", ink.size, "white")
        image.paste(ink, mask=ink)
    mode = "RGB" if colour else "L"
    return np.array(image if image.mode == mode else image.convert(mode))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale by the bit depth, where Pillow's own conversion would clip."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [16])[0]
        return Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    # 32-bit files state no range: take the smallest usual one that holds the values.
    top = values.max()
    white = next((white for white in (1, 255, 65535) if top <= white), top)
    return Image.fromarray((values.astype(np.float32) * (255 / white)).clip(0, 255).round().astype(np.uint8))
