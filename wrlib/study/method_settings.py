"""A method's own settings, such as the triplet loss's margin, checked against its signature.

A notebook's parameter `loss_settings` holds them for the method that `loss` names, and likewise for
`aggregator`, `encoder` and `method`. In a study file and in the results, one of them is called `loss.margin`.
"""

import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any, NamedTuple, get_origin

import pydantic

from wrlib.io.plugins import is_plugin, name_of, not_among, resolve
from wrlib.io.settings import converted

SUFFIX = "_settings"
# What a notebook gives a constructor from its own parameters, if it has them.
SUPPLIED = {
    "aggregator": ("features", "clusters", "layers", "rezero", "checkpointing"),
    "encoder": ("features", "width"),
    "method": ("device", "seed"),
}


class Signature(NamedTuple):
    role: str  # the parameter that names the method
    method: str
    named: dict[str, Parameter]
    takes_any: bool = False
    supplied: tuple[str, ...] = ()

    def takes(self, name: str) -> bool:
        return name in self.named or (self.takes_any and name not in self.supplied)

    def takes_list(self, name: str) -> bool:
        kind = self._kind(name)
        return (get_origin(kind) or kind) in (list, tuple)

    def defaults(self) -> dict[str, Any]:
        """Those that a study file could spell."""
        values = {name: _listed(one.default) for name, one in self.named.items()}
        return {name: value for name, value in values.items() if _is_plain(value)}

    def checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """As their types, and without those that equal their defaults."""
        checked, defaults = {}, self.defaults()
        for name, value in sorted(settings.items()):
            if not self.takes(name):
                raise ValueError(self.refusal(name))
            try:
                typed = _listed(converted(value, self._kind(name)))
                checked[name] = typed if _is_plain(typed) else converted(value, Any)
            except ValueError as error:
                raise ValueError(f"{self.role}.{name} = {value!r}: {error}") from None
        return {
            name: value for name, value in checked.items() if name not in defaults or value != defaults[name]
        }

    def refusal(self, name: str) -> str:
        start = f"{self.role}.{name}: the {self.role} {self.method}".rstrip()
        if name in self.supplied:
            return f"{start} gets `{name}` from the notebook's parameter of that name"
        return (
            f"{start}'s setting {not_among(name, self.named)}" if self.named else f"{start} takes no settings"
        )

    def _kind(self, name: str) -> Any:
        """The annotation, or else the type of the default. A default of 1 does not rule out 0.5."""
        if name not in self.named:
            return Any
        annotation, default = self.named[name].annotation, self.named[name].default
        if annotation is not Parameter.empty and not isinstance(annotation, str):
            with suppress(pydantic.PydanticUserError):
                pydantic.TypeAdapter(annotation)
                return annotation
        if isinstance(default, int | float) and not isinstance(default, bool):
            return int | float
        return type(default) if type(default) in (bool, str, list, tuple) else Any


def signature_of(role: str, parameters: Mapping[str, Any]) -> Signature:
    """Of the method that a run with these parameters uses in this role."""
    choice = parameters.get(
        role, "triplet" if role == "loss" else ""
    )  # a notebook without `loss` has this one
    built_in = _built_in(role)
    if isinstance(choice, str) and choice not in built_in and not is_plugin(choice):
        return Signature(role, choice, {})
    method, name = resolve(choice, built_in), name_of(choice, built_in)
    # A class without a constructor inherits one that only seems to take anything.
    if not callable(method) or method.__init__.__qualname__ == "Module.__init__":
        return Signature(role, name, {})
    try:
        found = inspect.signature(method, eval_str=True)
    except NameError:  # an annotation that is imported only for type checkers
        found = inspect.signature(method)
    arguments = list(found.parameters.values())
    takes_any = any(one.kind is Parameter.VAR_KEYWORD for one in arguments)
    supplied = tuple(name for name in SUPPLIED.get(role, ()) if name in parameters)
    named = {
        one.name: one
        for one in arguments[2 if role == "loss" else 0 :]  # after a loss's two inputs
        if one.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY) and one.name not in supplied
    }
    return Signature(role, name, named, takes_any, supplied)


def _built_in(role: str) -> Mapping[str, Any]:
    if role == "method":
        return {"sift-vlad": pkgutil.resolve_name("wrlib.retrieval.sift_vlad:SiftVlad")}
    tables = {"aggregator": "wrlib.models.aggregators:AGGREGATORS", "loss": "wrlib.losses:LOSSES"}
    return pkgutil.resolve_name(tables[role]) if role in tables else {}


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
