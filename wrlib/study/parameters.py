"""A notebook's parameters: read from its source, checked by name and type, and hashed into a run's identity.

Papermill checks none of this: it only warns about a misspelt name, and passes `false` on as a string.
"""

import ast
import difflib
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from wrlib.io.plugins import not_among
from wrlib.io.settings import converted, plain
from wrlib.study import contents, parameter_types
from wrlib.study.method_settings import SUFFIX, signature_of

NOT_IN_IDENTITY = ("device", "out")
_FREE_TEXT = parameter_types.Content(contents.text_content)


@dataclass(frozen=True)
class Notebook:
    path: Path
    defaults: dict[str, Any]
    kinds: dict[str, Any]  # each parameter's type
    revision: int
    checks: tuple[str, ...] = ()  # the source of each cell with the tag `checks`
    # Earlier revision -> the cases whose results have not changed since. A case lists values for some parameters.
    unchanged_since: dict[int, list[dict[str, list]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def roles(self) -> list[str]:
        """The methods whose own settings can be given: "loss" if there is a parameter `loss_settings`."""
        return [
            name.removesuffix(SUFFIX) for name, kind in self.kinds.items() if kind == parameter_types.Settings
        ]

    def checked(self, name: str, value: Any) -> Any:
        """The value as its parameter's type: "1e-3" becomes a number, and "false" becomes False."""
        if name not in self.kinds:
            raise ValueError(
                f"the parameter {not_among(name, self.kinds)}{settings_hint(name, self.roles, self.kinds)}"
            )
        kind = self.kinds[name]
        if get_origin(kind) is Literal:
            spellings = [value.lower()] if isinstance(value, str) else []
            spellings += [value, plain(value, as_text=True)]
            for choice in get_args(kind):
                if choice in spellings:
                    return choice
            raise ValueError(f"{name}: {not_among(value, get_args(kind))}")
        try:
            return converted(value, kind)
        except ValueError as error:
            raise ValueError(f"{name} = {value!r}: {error}") from None

    def with_checked_settings(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """With each method's own settings checked against its signature."""
        given = {role: own for role in self.roles if (own := parameters.get(role + SUFFIX))}
        checked = {role + SUFFIX: signature_of(role, parameters).checked(own) for role, own in given.items()}
        return {**parameters, **checked}

    def dotted(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """With `loss_settings: {margin: 1}` spelt as `loss.margin: 1`."""
        flat: dict[str, Any] = {}
        for name, value in parameters.items():
            role = name.removesuffix(SUFFIX)
            nested = role != name and role in self.roles and isinstance(value, dict)
            flat |= {f"{role}.{key}": item for key, item in value.items()} if nested else {name: value}
        return flat

    def identity(self, parameters: Mapping[str, Any], identify: Callable[[Any, Any], Any]) -> str:
        """The run's id, a hash of the parameters that differ from their defaults.

        What a parameter names counts by its content, through `identify(content, value)`, which may cache.
        """
        own = {}
        for name in (name for name in parameters if name not in NOT_IN_IDENTITY):
            value = self._content_of(name, parameters, identify)
            if value != self.defaults[name]:
                own[name] = value
        unchanged = (
            revision
            for revision, cases in self.unchanged_since.items()
            if any(all(parameters.get(name) in values for name, values in case.items()) for case in cases)
        )
        revision = min(unchanged, default=self.revision)
        digest = hashlib.sha256(json.dumps([self.name, revision, own], sort_keys=True).encode())
        return f"{self.name}-{digest.hexdigest()[:12]}"

    def _content_of(
        self, name: str, parameters: Mapping[str, Any], identify: Callable[[Any, Any], Any]
    ) -> Any:
        def with_files(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: with_files(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(map(with_files, value))
            return identify(_FREE_TEXT, value) if isinstance(value, str) else value

        kind, value = self.kinds[name], parameters[name]
        if kind == parameter_types.Weights and value == "imagenet":
            from wrlib.models.pretrained import PAPER_WEIGHTS

            return PAPER_WEIGHTS.get(parameters.get("encoder") or parameters.get("network", ""), value)
        if content := next((m for m in get_args(kind) if isinstance(m, parameter_types.Content)), None):
            return identify(content, value)
        if kind == parameter_types.Settings:  # a default may name a file too
            defaults = signature_of(name.removesuffix(SUFFIX), parameters).defaults()
            value = {key: item for key, item in defaults.items() if with_files(item) != item} | value
        return value if get_origin(kind) is Literal or kind == parameter_types.Network else with_files(value)


def settings_hint(name: str, roles: Iterable[str], known: Iterable[str]) -> str:
    """For an unknown parameter that is no mere misspelling."""
    if not roles or "." in name or difflib.get_close_matches(name, known, cutoff=0.8):
        return ""
    return f" A method's own setting is written {' or '.join(f'{role}.{name}' for role in roles)}."


def read_notebook(path: Path) -> Notebook:
    try:
        cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
        if len(tagged) != 1:
            raise ValueError(f"exactly one cell must have the tag 'parameters', and {len(tagged)} do")
        defaults, types = {}, {}
        for line in ast.parse("".join(tagged[0]["source"])).body:
            match line:
                case ast.AnnAssign(target=ast.Name(name), annotation=annotation, value=ast.expr() as value):
                    types[name] = eval(ast.unparse(annotation), dict(vars(parameter_types)))
                    defaults[name] = ast.literal_eval(value)
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    defaults[name] = ast.literal_eval(value)
                    types[name] = Any if defaults[name] is None else type(defaults[name])
                case _:
                    raise ValueError(f"the parameters cell may only give defaults, not `{ast.unparse(line)}`")
        revision, unchanged_since = _declared(cells, "revision", 1), _declared(cells, "unchanged_since", {})
    except (ValueError, KeyError, SyntaxError, NameError) as error:
        raise ValueError(f"{path}: cannot read its parameters: {error}") from None
    checks = tuple("".join(cell["source"]) for cell in cells if "checks" in cell["metadata"].get("tags", []))
    return Notebook(path.resolve(), defaults, types, revision, checks, unchanged_since)


def _declared(cells: list[dict[str, Any]], name: str, default: Any) -> Any:
    """The value on the first line that reads `name = literal`."""
    lines = (line.partition(" = ") for cell in cells for line in "".join(cell["source"]).splitlines())
    return next((ast.literal_eval(value) for start, _, value in lines if start == name and value), default)
