"""A notebook's parameters: read from its source, checked by name and kind, and hashed into a run's identity.

Papermill checks none of this: it only warns about a misspelt name, and passes `false` on as a string.
"""

import ast
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pydantic

from wrlib.io.choices import not_among
from wrlib.study import parameter_types

NOT_IN_IDENTITY = ("device", "out")


@dataclass(frozen=True)
class Notebook:
    path: Path
    defaults: dict[str, Any]
    kinds: dict[str, Any]
    revision: int

    @property
    def name(self) -> str:
        return self.path.stem

    def checked(self, name: str, value: Any) -> Any:
        """The value as its parameter's type: "1e-3" becomes a number, and "false" becomes False."""
        if name not in self.kinds:
            raise ValueError(f"the parameter {not_among(name, self.kinds)}")
        kind = self.kinds[name]
        if get_origin(kind) is Literal:
            choice = value.lower() if isinstance(value, str) else value
            if choice not in get_args(kind):
                raise ValueError(f"{name}: {not_among(value, get_args(kind))}")
            return choice
        try:
            config = pydantic.ConfigDict(coerce_numbers_to_str=True)
            return pydantic.TypeAdapter(kind, config=config).validate_python(value)
        except pydantic.ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ValueError(f"{name} = {value!r}: {cause}") from None

    def identity(self, parameters: Mapping[str, Any], identify: Callable[[Any, Any], Any]) -> str:
        """`identify(content, value)` stands between, so that a study reads each data set only once."""
        own = {}
        for name, value in parameters.items():
            content = next(
                (m for m in get_args(self.kinds[name]) if isinstance(m, parameter_types.Content)), None
            )
            value = identify(content, value) if content else value
            if value != self.defaults[name] and name not in NOT_IN_IDENTITY:
                own[name] = value
        digest = hashlib.sha256(json.dumps([self.name, self.revision, own], sort_keys=True).encode())
        return f"{self.name}-{digest.hexdigest()[:12]}"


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
        lines = (line for cell in cells for line in "".join(cell["source"]).splitlines())
        revision = next((ast.literal_eval(line[11:]) for line in lines if line.startswith("revision = ")), 1)
    except (ValueError, KeyError, SyntaxError, NameError) as error:
        raise ValueError(f"{path}: cannot read its parameters: {error}") from None
    return Notebook(path.resolve(), defaults, types, revision)
