"""3 × 3 erosion and dilation, defined on the ink: erosion thins strokes and dilation thickens them."""

from torch import Tensor
from torch.nn import functional as F


def dilate(patches: Tensor) -> Tensor:
    """Patches (N, H, W) of uint8, 1 for ink."""
    padded = F.pad(patches, (1, 1, 1, 1))
    rows = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]


def erode(patches: Tensor) -> Tensor:
    return 1 - dilate(1 - patches)
