"""Build the retriever that a run's parameters name."""

from collections.abc import Mapping
from typing import Any

from wrlib.retrieval.methods import load_retriever
from wrlib.retrieval.retriever import Retriever
from wrlib.study.method_settings import signature_of


def seeded_retriever(method: Any, settings: Mapping[str, Any], device: str, seed: int) -> Retriever:
    """As `load_retriever`, and a constructor that has a parameter `seed` is given the run's."""
    takes_seed = "seed" in signature_of("method", {"method": method}).named
    return load_retriever(method, device, **settings, **{"seed": seed} if takes_seed else {})
