"""Find the source files that a user's module consists of, without importing anything."""

import ast
import importlib.util
import site
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from wrlib.io.plugins import search_working_folder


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
