"""The types of value that a notebook's parameters take, written as their annotations.

Notebooks import them by name, since papermill does not recognise a parameter whose annotation has a dot.

Data sets, weights and code are marked with `Content`: a run's identity holds what they are, not where they lie.
Imports wait until a value is checked, so that summary notebooks start without PyTorch.
"""

import os
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path  # noqa: F401 (a notebook's annotations may use it)
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from wrlib.io.plugins import is_plugin, not_among, resolve
from wrlib.study import contents


class Content(NamedTuple):
    """`identify(value)` gives what stands for the value in a run's identity."""

    identify: Callable[[Any], Any]


def _fingerprint(function: str) -> Content:
    return Content(lambda name: name and pkgutil.resolve_name(function)(name))


def _plugin(table: str) -> tuple[AfterValidator, Content]:
    def check(choice: Any) -> Any:
        if isinstance(choice, str):
            choice = choice if ":" in choice else choice.lower()
        elif not callable(choice):
            raise ValueError("expected a name, or my_module:MyClass")
        resolve(choice, pkgutil.resolve_name(table))
        return choice

    return AfterValidator(check), Content(contents.plugin_content)


def _known_network(name: str) -> str:
    from wrlib.models.classifiers import network_names

    if name and name.lower() not in network_names():
        raise ValueError(not_among(name, network_names()))
    return name.lower()


def _encoder(choice: Any) -> Any:
    if isinstance(choice, str) and ":" not in choice:
        return choice and _known_network(choice)
    if not isinstance(resolve(choice, {}), type):
        raise ValueError("expected the name of one of timm's networks, or my_module:MyClass")
    return choice


def _method(choice: Any) -> Any:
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


def _imported(module: str) -> str:
    if module:
        resolve(f"{module}:", {})
    return module


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", name.lower()):
        raise ValueError(not_among(name, ["auto", "cpu", "cuda", "cuda:N", "mps"]))
    return name.lower()


Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Device = Annotated[str, AfterValidator(_device)]
Precision = Literal["auto", "fp32", "bf16"]
Network = Annotated[str, AfterValidator(_known_network)]
Weights = Annotated[str, Content(contents.model_content)]  # "scratch", "imagenet", a hub name or a file
Aggregator = Annotated[Any, *_plugin("wrlib.models.aggregators:AGGREGATORS")]
Loss = Annotated[Any, *_plugin("wrlib.losses:LOSSES")]
Encoder = Annotated[Any, AfterValidator(_encoder), Content(contents.plugin_content)]
Method = Annotated[Any, AfterValidator(_method), Content(contents.method_content)]
Module = Annotated[str, AfterValidator(_imported), Content(contents.module_content)]
Settings = Annotated[dict[str, Any], "of the method that the parameter without `_settings` names"]
WriterSet = Annotated[str, _fingerprint("wrlib.datasets.writer_sets:writer_set_fingerprint")]
PageSet = Annotated[str, _fingerprint("wrlib.datasets.writer_sets:page_set_fingerprint")]
BenchmarkSet = Annotated[str, _fingerprint("wrlib.datasets.benchmark_sets:benchmark_set_fingerprint")]
FinderWeights = Annotated[str, _fingerprint("wrlib.study.steps.dense:finder_fingerprint")]
ClassSet = Annotated[str, _fingerprint("wrlib.datasets.class_sets:class_set_fingerprint")]
LayoutSet = Annotated[str, _fingerprint("wrlib.datasets.layout_sets:layout_set_fingerprint")]
