"""How large a network's maps get, which decides the levels of their integers."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from wrlib.models.int8.convolution import Levels

HEADROOM = 1.25  # a real page may excite the network more than the scribble does


def scribble() -> np.ndarray:
    """bool (128, 256): curves of many widths and directions.

    Unlike a page it is always at hand, so that any trained network can be calibrated, and always alike.
    """
    rng = np.random.default_rng(0)
    squares = []
    for smoothness, width in ((3, 0.3), (4, 0.3), (6, 0.2), (6, 0.5)):
        field = cv2.GaussianBlur(rng.normal(size=(128, 64)), (0, 0), smoothness)
        squares.append(np.abs(field) < width * field.std())
    return np.hstack(squares)


@torch.no_grad()
def calibrate(network: nn.Module, sample: Tensor) -> tuple[dict[nn.Module, Levels], dict[nn.Module, Levels]]:
    """The levels of each module's input and of its output, as `network` takes `sample`."""
    before, after = {}, {}

    def levels(maps: Tensor) -> Levels:
        return Levels.up_to(HEADROOM * float(maps.abs().max()), signed=bool(maps.min() < 0))

    def record(module: nn.Module, inputs: tuple[Tensor], output: object) -> None:
        before[module] = levels(inputs[0])
        if isinstance(output, Tensor):
            after[module] = levels(output)

    hooks = [module.register_forward_hook(record) for module in network.modules()]
    network(sample)
    for hook in hooks:
        hook.remove()
    return before, after
