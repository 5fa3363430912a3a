"""What a parameter's value stands for in a run's identity: the content of the files and code that it names."""

import inspect
import os
import pkgutil
from pathlib import Path
from typing import Any

from wrlib.io.files import content_hash, folders_hash
from wrlib.io.imported_code import own_source_files
from wrlib.io.plugins import is_plugin


def model_content(value: str) -> str:
    """The hash of a file of weights, a run's model or the shipped one. Any other name stands for itself."""
    if value == "shipped":
        return content_hash(pkgutil.resolve_name("wrlib.retrieval.dense:SHIPPED"))
    files = (Path(value), Path(value, "model.safetensors"))
    return next((content_hash(path) for path in files if value and os.path.isfile(path)), value)


def plugin_content(choice: str) -> Any:
    """For `module:name`, the hashes of that module and of the user's modules that it imports."""
    if ":" not in choice:
        return choice
    module = choice.partition(":")[0]
    imported = pkgutil.resolve_name(module)
    own = content_hash(Path(inspect.getfile(imported)))
    return [choice, own, *(content_hash(p) for name, p in own_source_files(module).items() if name != module)]


def method_content(method: str) -> Any:
    """Of whatever `load_retriever` takes by name."""
    if is_plugin(method):
        return plugin_content(method)
    return method if method == "sift-vlad" else model_content("shipped" if method == "dense" else method)


def module_content(module: str) -> Any:
    return module and plugin_content(f"{module}:")


def text_content(text: str) -> Any:
    """Free text may name an input file, a folder of them, or a user's `module:name`."""
    path = Path(os.path.expanduser(text))
    if os.path.isfile(path):
        return [path.name, content_hash(path)]
    # The working folder and those above it hold the runs themselves.
    if os.path.isdir(path) and not Path.cwd().is_relative_to(path.resolve()):
        return [path.name, folders_hash(path)]
    files = own_source_files(text.partition(":")[0]) if is_plugin(text) else {}
    return [text, *map(content_hash, files.values())] if files else text
