"""Test-time augmentation: further passes over a small piece of writing, shifted, rescaled, thinned or thickened.

A few words fill too few cells for a steady descriptor, and where the grid of cells happens to fall matters.
"""

from torch import Tensor
from torch.nn import functional as F

from wrlib.models.dense import STRIDE

PIXEL_BUDGET = 250_000  # passes are added only while they cost no more than one over a middling crop
# The shift down and to the right, the scale, and the threshold after blurring, if any.
CHANGES = [
    (4, 4, 1.0, 0.3),
    (0, 4, 1.0, 0.6),
    (4, 0, 0.88, None),
    (2, 2, 1.14, None),
    (6, 2, 0.88, 0.3),
    (2, 6, 1.14, 0.6),
    (6, 6, 1.0, None),
    (3, 1, 1.14, 0.3),
    (1, 5, 0.88, 0.6),
]


def affordable_passes(pixels: int, most: int) -> int:
    """How many passes, from 1 to `most`, an image of so many pixels gets within the budget."""
    return max(1, min(most, 1 + len(CHANGES), PIXEL_BUDGET // pixels))


def changed(ink: Tensor, number: int) -> Tensor:
    """Ink (N, 1, H, W) as pass `number` sees it, padded to whole cells. Pass 0 changes nothing."""
    down, right, scale, threshold = CHANGES[number - 1] if number else (0, 0, 1.0, None)
    ink = F.pad(ink, (right, 0, down, 0))
    if threshold:
        ink = F.avg_pool2d(F.pad(ink, (1, 1, 1, 1)), 3, 1)
    if scale != 1:
        ink = F.interpolate(ink, scale_factor=scale, mode="bilinear")
    ink = (ink > (threshold or 0.5)).float()
    return F.pad(ink, (0, -ink.shape[3] % STRIDE, 0, -ink.shape[2] % STRIDE))
