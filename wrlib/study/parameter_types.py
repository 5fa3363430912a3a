"""The kinds of value that a notebook's parameters take, written as their annotations.

Notebooks import them by name, since papermill does not recognise a parameter whose annotation has a dot.

Data sets, weights and code are marked with `Content`: a run's identity holds what they are, not where they lie.
Imports wait until a value is checked, so that summary notebooks start without PyTorch.
"""

import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from wrlib.io.choices import not_among
from wrlib.io.files import content_hash


class Content(NamedTuple):
    identify: Callable[[Any], Any]


def _fingerprint(function: str) -> Content:
    return Content(lambda name: name and pkgutil.resolve_name(function)(name))


def _file_or_name(value: str) -> str:
    if value == "shipped":
        return content_hash(pkgutil.resolve_name("wrlib.retrieval.dense:SHIPPED"))
    files = (Path(value), Path(value, "model.safetensors"))
    return next((content_hash(path) for path in files if path.is_file()), value)


def _plugin(table: str) -> tuple[AfterValidator, Content]:
    def check(choice: Any) -> Any:
        from wrlib.io.plugins import resolve

        if isinstance(choice, str):
            choice = choice if ":" in choice else choice.lower()
        elif not callable(choice):
            raise ValueError("expected a name, or my_module:MyClass")
        resolve(choice, pkgutil.resolve_name(table))
        return choice

    def identify(choice: str) -> object:
        if ":" not in choice:
            return choice
        return [choice, content_hash(Path(inspect.getfile(pkgutil.resolve_name(choice.partition(":")[0]))))]

    return AfterValidator(check), Content(identify)


def _known_network(name: str) -> str:
    from wrlib.models.classifiers import network_names

    if name and name.lower() not in network_names():
        raise ValueError(not_among(name, network_names()))
    return name.lower()


Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "fp32", "bf16"]
Network = Annotated[str, AfterValidator(_known_network)]
Weights = Annotated[str, Content(_file_or_name)]  # "scratch", "imagenet", a hub name or a file
Aggregator = Annotated[Any, *_plugin("wrlib.models.aggregators:AGGREGATORS")]
Loss = Annotated[Any, *_plugin("wrlib.losses:LOSSES")]
WriterSet = Annotated[str, _fingerprint("wrlib.datasets.writer_sets:writer_set_fingerprint")]
PageSet = Annotated[str, _fingerprint("wrlib.datasets.writer_sets:page_set_fingerprint")]
ClassSet = Annotated[str, _fingerprint("wrlib.datasets.class_sets:class_set_fingerprint")]
LayoutSet = Annotated[str, _fingerprint("wrlib.datasets.layout_sets:layout_set_fingerprint")]
