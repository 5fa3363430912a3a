"""The impostor distribution of held-out writers: how often another hand comes as close as a given match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

CHANCES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002])
TAIL = 6  # the last so many chances give the slope with which the table is continued


@dataclass(frozen=True)
class Strangers:
    """Similarities between held-out writers, for pairs of pages with several amounts of writing."""

    ink: np.ndarray  # (sizes,), rising: the ink pixels of a page
    similarities: np.ndarray  # (sizes, CHANCES): the similarity that this share of strangers reaches

    def chance(self, similarity: float, ink_pixels: float) -> float:
        """The share of impostors that reach this similarity. Beyond the table it is extrapolated exponentially."""
        size = np.log(max(ink_pixels, 1))
        levels = np.array([np.interp(size, np.log(self.ink), column) for column in self.similarities.T])
        logs = np.log(CHANCES)
        slope = (logs[-1] - logs[-TAIL]) / max(levels[-1] - levels[-TAIL], 1e-6)
        return float(np.exp(np.interp(similarity, levels, logs) + slope * max(similarity - levels[-1], 0)))

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.as_tensor(value) for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Strangers":
        return cls(tensors["ink"].cpu().numpy(), tensors["similarities"].cpu().numpy())


def tabulate_strangers(samples: Sequence[tuple[float, np.ndarray]]) -> Strangers:
    """Each sample is the typical ink of some queries, and their similarities to pages by other writers."""
    ordered = sorted(samples, key=lambda sample: sample[0])
    levels = [np.quantile(similarities, 1 - CHANCES) for _, similarities in ordered]
    return Strangers(np.array([ink for ink, _ in ordered], float), np.array(levels))
