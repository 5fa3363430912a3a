"""Find the source files that a user's module consists of, without importing anything.

What a parameter's value stands for in a run's identity: the content of the files and code that it names.
"""

import ast
import importlib.util
import inspect
import os
import pkgutil
import site
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from wrlib.io.files import content_hash, folders_hash
from wrlib.io.plugins import is_plugin, search_working_folder


def own_source_files(module: str) -> dict[str, Path]:
    """The module, and every module that it imports directly or in turn, even inside a function, by name.

    The standard library, installed packages and wrlib are left out.
    """
    search_working_folder()
    files: dict[str, Path] = {}
    waiting, seen = [module], set()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        for spec in _own_specs(name):
            if spec.has_location and spec.origin and spec.name not in files:
                files[spec.name] = Path(spec.origin)
                waiting += _imported_names(files[spec.name], spec.parent or "")
    return dict(sorted(files.items()))


def _own_specs(name: str) -> Iterator[ModuleSpec]:
    """Of each package on the way to the module, and of the module itself."""
    top, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(top) if top and top != "wrlib" else None
    except (ImportError, ValueError):  # such as __main__, which has no spec
        return
    while spec and not _is_installed(spec):
        yield spec
        if not rest or not spec.submodule_search_locations:
            return
        # Asked for the last part alone, the finder does not look for the parent among the imported modules.
        part, parent = rest.pop(0), spec
        if spec := PathFinder.find_spec(part, list(parent.submodule_search_locations or ())):
            if not spec.has_location:  # a folder without __init__.py
                spec.submodule_search_locations = [
                    str(Path(folder, part)) for folder in parent.submodule_search_locations or ()
                ]
            spec.name = f"{parent.name}.{part}"


def _is_installed(spec: ModuleSpec) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(spec.origin).resolve() if spec.has_location and spec.origin else None
    return bool(path and any(path.is_relative_to(Path(folder).resolve()) for folder in libraries))


def _imported_names(path: Path, package: str) -> list[str]:
    names = []
    # A compiled extension has no source, and a module that cannot be parsed fails when it is imported.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    names += [alias.name for alias in aliases]
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    names += ["." * level + ".".join(filter(None, [module, a.name])) for a in aliases]
                case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                    if ast.unparse(function).endswith(("import_module", "__import__")):
                        names.append(name)
    resolved = []
    for name in names:
        with suppress(ImportError):  # a relative import outside a package
            resolved.append(importlib.util.resolve_name(name, package))
    return resolved


def model_content(value: str) -> str:
    """The hash of a file of weights, a run's model or the shipped one. Any other name stands for itself."""
    if value == "shipped":
        return content_hash(pkgutil.resolve_name("wrlib.dense.retriever:SHIPPED"))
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
