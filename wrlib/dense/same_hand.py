"""`same_hand`, the probability that two pieces of writing are by one hand, and the words in which it is given.

A small network turns the features of a pair (`pair_features.py`) into this probability. The notebook `same_hand` fits
it on collections of many sizes and shapes. It holds for the dense network that it was fitted with, and for no other.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from wrlib.dense.pair_features import Pairs

SHIPPED_CALIBRATION = Path(__file__).parent / "weights" / "same_hand.json"
LIKELY, POSSIBLE = 0.9, 0.5
MEANING = (
    f"One hand is likely if its probability, same_hand, is {LIKELY} or more, and possible from {POSSIBLE}. Below that, "
    "wrlib cannot tell. That is no proof of two hands, since another pen or year can lower it as much."
)
OTHER_MODEL = (
    "there is no verdict, since same_hand was fitted for the shipped model and this index has another; "
    "`wrlib index --upgrade` encodes it with the shipped one"
)
CHANCES = np.array([1, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003])
BLOCK_PAIRS = 2**18  # pairs whose features are held at a time


def verdict(same_hand: float) -> str:
    """Return the few words for a probability, or "" for NaN."""
    if math.isnan(same_hand):
        return ""
    return "likely" if same_hand >= LIKELY else "possible" if same_hand >= POSSIBLE else "cannot tell"


def in_words(same_hand: float) -> str:
    return f"{verdict(same_hand)} ({rounded(same_hand):.2f})" if verdict(same_hand) else "no verdict"


def rounded(same_hand: float) -> float:
    """Round a probability down to two places, so that the number agrees with its words and never reads as certain."""
    return float(np.minimum(np.floor(100 * same_hand + 1e-9), 99) / 100)


@dataclass(frozen=True)
class Calibration:
    """The fitted network: a linear term and one hidden layer, whose sum is the log odds of one hand."""

    weights: Tensor  # (features, 1 + hidden): the first column is the linear term
    biases: Tensor  # (1 + hidden,)
    outputs: Tensor  # (hidden,)
    strangers: list[float]  # the log odds that each share in `CHANCES` of the pairs by two hands reaches
    in_groups: float  # the weight of `same_hand` in the affinities by which pages are grouped
    joins_from: float  # the mean `same_hand` above which a large group takes in another
    network: str  # the `network_hash` of the model that it was fitted for

    def log_odds(self, features: Tensor) -> Tensor:
        sums = features @ self.weights + self.biases
        return sums[..., 0] + sums[..., 1:].tanh() @ self.outputs

    def judge(self, pairs: Pairs, rows: slice, columns: int | None = None) -> Tensor:
        """Return the log odds of these pages with all pages, or the first `columns`, within each pair's `headroom`."""
        most = math.log(LIKELY / (1 - LIKELY)) + pairs.headroom(rows)[:, :columns]
        return self.log_odds(pairs.features(rows)[:, :columns]).minimum(most)

    def __call__(self, pairs: Pairs) -> np.ndarray:
        """Return `same_hand` for all pairs, as a symmetric float16 matrix with a zero diagonal."""
        matrix, step = torch.empty_like(pairs.plain), max(1, BLOCK_PAIRS // len(pairs))
        for start in range(0, len(pairs), step):
            rows = slice(start, start + step)
            values = self.judge(pairs, rows, rows.stop).sigmoid()
            values[:, rows] = (values[:, rows] + values[:, rows].T) / 2  # only rounding errors differ
            matrix[rows, : rows.stop], matrix[: rows.stop, rows] = values, values.T
        return matrix.fill_diagonal_(0).numpy()

    def chance(self, same_hand: float) -> float:
        """Return the share of pairs by two hands that reach this probability, in the collections of the fit."""
        log_odds = float(torch.tensor(same_hand, dtype=torch.float64).logit(1e-9))
        beyond = np.maximum(log_odds - self.strangers[-1], 0)  # there it falls with the odds
        return float(np.exp(np.interp(log_odds, self.strangers, np.log(CHANCES)) - beyond))

    def save(self, path: Path) -> None:
        def plain(value: object) -> object:
            return value.double().round(decimals=5).tolist() if isinstance(value, Tensor) else value

        lines = (f' "{name}": {json.dumps(plain(value))}' for name, value in vars(self).items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


@cache
def load_calibration(path: Path = SHIPPED_CALIBRATION) -> Calibration:
    stored = json.loads(path.read_text(encoding="utf-8"))
    tensors = {name: torch.tensor(stored[name]) for name in ("weights", "biases", "outputs")}
    return Calibration(**stored | tensors)


def network_hash(network: nn.Module) -> str:
    """Hash a dense network's weights, in the half precision that any model file keeps."""
    tensors = (tensor.cpu().half().numpy().tobytes() for _, tensor in sorted(network.named_parameters()))
    with torch.no_grad():
        return hashlib.sha256(b"".join(tensors)).hexdigest()[:16]
