"""Training to convergence: the rate falls to a tenth at the first plateau of validation, and the second ends it."""

import math
from collections.abc import Iterable

LAST_PLATEAU = 2


def count_plateaus(scores: Iterable[float], patience: int) -> int:
    """How often `patience` validations in a row have failed to beat the best score before them."""
    best, waited, plateaus = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited == patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus


def has_converged(scores: Iterable[float], patience: int) -> bool:
    return patience > 0 and count_plateaus(scores, patience) >= LAST_PLATEAU
