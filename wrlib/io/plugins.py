"""The message for a name that is not among the valid ones.

Plug-ins: a method given by name, as `my_module:MyThing`, or as the object itself.
"""

import difflib
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

LISTED = 40  # more choices than this would bury the hint


def not_among(word: object, choices: Iterable[object]) -> str:
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{word!r} is unknown.{hint}" + (
        f" Choose from: {', '.join(names)}." if len(names) <= LISTED else ""
    )


def resolve(choice: Any, table: Mapping[str, Any]) -> Any:
    """The entry of `table`, or what `my_module:MyThing` names. Anything but a string is returned as it is."""
    if not isinstance(choice, str):
        return choice
    if choice in table:
        return table[choice]
    if ":" not in choice:
        raise ValueError(f"{not_among(choice, table)} Your own is named as my_module:MyClass.")
    search_working_folder()
    try:
        return pkgutil.resolve_name(choice)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"{choice!r} cannot be imported from this folder or Python's path: {error}"
        ) from error
    except Exception as error:  # importing runs the user's code
        raise ValueError(f"{choice!r} cannot be imported: {type(error).__name__}: {error}") from error


def is_plugin(name: str) -> bool:
    """Whether this has the form `my_module:MyThing`, and is not a file's name."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) and not os.path.exists(name)


def search_working_folder() -> None:
    """Make the user's modules importable, as `python -m` does and an installed command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def name_of(choice: Any, table: Mapping[str, Any]) -> str:
    """The inverse of `resolve`. An instance goes by the name of its class."""
    if isinstance(choice, str):
        return choice
    kind = choice if hasattr(choice, "__qualname__") else type(choice)
    return next((name for name in table if table[name] is kind), f"{kind.__module__}:{kind.__qualname__}")
