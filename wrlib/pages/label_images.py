"""Read and write the ground truth of layout analysis: RGB label images in the coding of DIVA-HisDB.

Blue holds a bit for each class: 1 background, 2 comment, 4 decoration, 8 main text. Red is 128 on a boundary
pixel, which lies within a line of text but beside its ink. Green is 0.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from wrlib.io.files import atomic_write, user_path
from wrlib.pages.scans import read_scan

BLUES = np.array([1, 2, 4, 6, 8, 10, 12, 14], np.uint8)  # the eight combinations that a network tells apart
_BIT_COLOURS = np.array([[220, 120, 0], [200, 30, 120], [20, 60, 160]])  # comment, decoration, main text


def read_label_image(path: Path) -> np.ndarray:
    labels = read_scan(path, colour=True)
    green, blue = int(labels[..., 1].max()), int(labels[..., 2].max())
    if green or not 0 < blue < 16:
        raise ValueError(
            f"{path} is not a label image: green must be 0 and blue from 1 to 15, but they reach {green} and "
            f"{blue}. Is it a photograph? Convert masks of your own with labels_from_masks"
        )
    return labels


def save_label_image(path: Path, labels: np.ndarray) -> None:
    if Path(path).suffix.lower() != ".png":
        raise ValueError(f"{path}: a label image must be a PNG file, which keeps its values exactly")
    with atomic_write(user_path(path)) as temporary:
        Image.fromarray(labels).save(temporary, compress_level=3)


def labels_from_masks(main_text: np.ndarray, comment: np.ndarray, decoration: np.ndarray) -> np.ndarray:
    """Combine three masks (H, W), each non-zero where its class is present, into an RGB label image."""
    comment, decoration, main_text = (np.asarray(mask) != 0 for mask in (comment, decoration, main_text))
    return labels_from_classes(comment + 2 * decoration + 4 * main_text)


def labels_from_classes(classes: np.ndarray) -> np.ndarray:
    """Convert each pixel's index in `BLUES` to an RGB label image."""
    labels = np.zeros((*classes.shape, 3), np.uint8)
    labels[..., 2] = BLUES[classes]
    return labels


def classes_from_labels(labels: np.ndarray, boundary_as_background: bool = True) -> np.ndarray:
    """Return each pixel's index in `BLUES`, as uint8 (H, W)."""
    classes = labels[..., 2] >> 1
    return classes * (labels[..., 0] < 128) if boundary_as_background else classes


def coloured(labels: np.ndarray) -> np.ndarray:
    """Colour a label image for display: main text is blue, comments are orange, and decoration is magenta."""
    bits = (np.arange(8)[:, None] >> np.arange(3)) & 1
    palette = bits @ _BIT_COLOURS / bits.sum(1, keepdims=True).clip(min=1)
    palette[0] = 255
    return palette.astype(np.uint8)[classes_from_labels(labels, boundary_as_background=False)]
