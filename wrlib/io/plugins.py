"""An aggregator or loss given by name, as `my_module:MyThing`, or as the object itself."""

import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wrlib.io.choices import not_among


def resolve(choice: Any, table: Mapping[str, Any]) -> Any:
    if not isinstance(choice, str):
        return choice
    if choice in table:
        return table[choice]
    if ":" not in choice:
        raise ValueError(f"{not_among(choice, table)} Your own is named as my_module:MyClass.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(choice)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"{choice!r} cannot be imported from this folder or Python's path: {error}"
        ) from error


def name_of(choice: Any, table: Mapping[str, Any]) -> str:
    """The inverse of `resolve`. An instance goes by the name of its class."""
    if isinstance(choice, str):
        return choice
    kind = choice if hasattr(choice, "__qualname__") else type(choice)
    return next((name for name in table if table[name] is kind), f"{kind.__module__}:{kind.__qualname__}")
