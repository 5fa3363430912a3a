"""The aggregators by name.

Each maps patch features (B, P, D) and a mask (B, P), true for real patches, to page embeddings (B, E).
One with a `fit(features, seed)` method is given training features before training starts.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from wrlib.models.netvlad import NetRVLAD, NetVLAD
from wrlib.models.pooling import Max, Mean, WeightedMean
from wrlib.models.transformer import Transformer

AGGREGATORS: dict[str, type[nn.Module]] = {
    "mean": Mean,
    "max": Max,
    "netvlad": NetVLAD,
    "netrvlad": NetRVLAD,
    "transformer": Transformer,
    "weighted_mean": WeightedMean,
}


def build_aggregator(kind: type[nn.Module], **settings: Any) -> nn.Module:
    """Give the class those settings (`features`, `layers`, ...) that its constructor names."""
    return kind(**named_by(kind, settings))


def named_by(kind: type, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the offered arguments that the class's constructor names."""
    named = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    return {name: value for name, value in offered.items() if name in named}
