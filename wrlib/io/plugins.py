"""Interpret the names that users type: built-in choices, plug-ins (`my_module:MyThing`) and devices.

This module does not import PyTorch, so a misspelt name is reported without the wait for that import.
"""

import difflib
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

MOST_LISTED = 40  # an error message lists the valid choices only if there are at most this many


def not_among(word: object, choices: Iterable[object]) -> str:
    """Return the error message for a word that is not among the choices, with the nearest one as a hint."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = f" Choose from: {', '.join(names)}." if len(names) <= MOST_LISTED else ""
    return f"{word!r} is unknown.{hint}{listed}"


def check_device_name(name: str) -> str:
    """Return a device's name in lower case, or raise if it is not one that wrlib knows."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", name.lower()):
        raise ValueError(f"device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    return name.lower()


def resolve(choice: Any, table: Mapping[str, Any]) -> Any:
    """Return the entry of `table`, or import `my_module:MyThing`. Anything but a string is returned as it is."""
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
    """Make modules in the working folder importable. `python -m` does so, but an installed command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def name_of(choice: Any, table: Mapping[str, Any]) -> str:
    """Return the name that `resolve` would turn into `choice`. An instance is given the name of its class."""
    if isinstance(choice, str):
        return choice
    kind = choice if hasattr(choice, "__qualname__") else type(choice)
    return next((name for name in table if table[name] is kind), f"{kind.__module__}:{kind.__qualname__}")
