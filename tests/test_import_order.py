"""Imports run one way: from a package to those above it, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE = {"models", "losses", "metrics"}  # these import nothing else of wrlib
ORDER = ["io", "pages", "datasets", "sampling", "training", "retrieval", "dense"]
PRODUCTS = {"search", "study"}  # these never import each other
ALLOWED = {
    **{package: set() for package in CORE},
    **{package: CORE | set(ORDER[:row]) for row, package in enumerate(ORDER)},
    **{package: CORE | set(ORDER) for package in PRODUCTS},
    "cli": CORE | set(ORDER) | PRODUCTS,
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("wrlib/**/*.py")
    if path.parent.name != "wrlib" or not path.name.startswith("__")
}


def imports_of(module):
    """The modules of wrlib that this one imports, within functions and for type checking too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys()


def package_of(module):
    return module.split(".")[1]


def test_every_package_has_a_place_in_the_order():
    assert set(map(package_of, MODULES)) == set(ALLOWED)


@pytest.mark.parametrize("package", sorted(ALLOWED))
def test_a_package_imports_only_from_those_above_it(package):
    imports = [(one, other) for one in MODULES if package_of(one) == package for other in imports_of(one)]
    assert [pair for pair in imports if package_of(pair[1]) not in {package, *ALLOWED[package]}] == []


def test_no_modules_import_each_other_in_a_circle():
    order = TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)  # `static_order` raises a CycleError that names any circle
