"""The types with which a notebook annotates its parameters, such as `steps: Count = 10`.

Notebooks import them by name, since papermill does not recognise a parameter whose annotation has a dot.
The validators import what they need only when called, so that summary notebooks start without PyTorch.
"""

import os
import pkgutil
from pathlib import Path  # noqa: F401 (a notebook's annotations may use it)
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from wrlib.io.plugins import check_device_name, is_plugin, not_among, resolve


class RefersTo(NamedTuple):
    """Marks a parameter that names data, weights or code.

    A run's id is computed from the content that the parameter refers to, and not from the name.
    """

    what: str  # a key of `identity.CONTENT_OF`


def _built_in_or_plugin(table: str) -> AfterValidator:
    """Return a validator that accepts a name in this table (given as `module:NAME`), or a plug-in."""

    def check(choice: Any) -> Any:
        if isinstance(choice, str):
            choice = choice if ":" in choice else choice.lower()
        elif not callable(choice):
            raise ValueError("expected a name, or my_module:MyClass")
        resolve(choice, pkgutil.resolve_name(table))
        return choice

    return AfterValidator(check)


def _check_network(name: str) -> str:
    from wrlib.models.classifiers import network_names

    if name and name.lower() not in network_names():
        raise ValueError(not_among(name, network_names()))
    return name.lower()


def _check_encoder(choice: Any) -> Any:
    if isinstance(choice, str) and ":" not in choice:
        return choice and _check_network(choice)
    if not isinstance(resolve(choice, {}), type):
        raise ValueError("expected the name of one of timm's networks, or my_module:MyClass")
    return choice


def _check_method(choice: Any) -> Any:
    from wrlib.retrieval.methods import METHODS

    if not isinstance(choice, str):
        if not isinstance(choice, type) and not hasattr(choice, "embed_page"):
            raise ValueError("expected a method's name, a path, or my_module:MyClass")
    elif choice.lower() in METHODS:
        return choice.lower()
    elif is_plugin(choice):
        resolve(choice, {})
    elif not os.path.exists(choice):
        raise ValueError(f"there is no such file or run folder, and the method {not_among(choice, METHODS)}")
    return choice


def _import_module(module: str) -> str:
    if module:
        resolve(f"{module}:", {})
    return module


Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Device = Annotated[str, AfterValidator(check_device_name)]
Precision = Literal["auto", "fp32", "bf16"]

Network = Annotated[str, AfterValidator(_check_network)]
Aggregator = Annotated[Any, _built_in_or_plugin("wrlib.models.aggregators:AGGREGATORS"), RefersTo("plug-in")]
Loss = Annotated[Any, _built_in_or_plugin("wrlib.losses:LOSSES"), RefersTo("plug-in")]
Encoder = Annotated[Any, AfterValidator(_check_encoder), RefersTo("plug-in")]
Method = Annotated[Any, AfterValidator(_check_method), RefersTo("method")]
Module = Annotated[str, AfterValidator(_import_module), RefersTo("module")]
Settings = Annotated[dict[str, Any], "keyword arguments: `loss_settings` holds those of `loss`"]

Weights = Annotated[str, RefersTo("weights")]  # "scratch", "imagenet", a hub name or a file
FinderWeights = Annotated[str, RefersTo("finder")]
WriterSet = Annotated[str, RefersTo("writer set")]
PageSet = Annotated[str, RefersTo("page set")]
BenchmarkSet = Annotated[str, RefersTo("benchmark set")]
ClassSet = Annotated[str, RefersTo("class set")]
LayoutSet = Annotated[str, RefersTo("layout set")]
