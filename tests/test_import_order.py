"""Imports run one way: each package imports only from itself and from those before it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "wrlib"
ORDER = [
    *("io", "pages", "datasets", "sampling", "models", "losses", "metrics"),
    *("training", "retrieval", "search", "study", "cli"),
]
SELF_CONTAINED = ("models", "losses", "metrics")


def imported_packages(package):
    """Of every import statement, those within functions too: the file, and the package that it names."""
    for path in [*PACKAGE.glob(f"{package}.py"), *PACKAGE.glob(f"{package}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for parts in ((start + alias.name).split(".") for alias in node.names):
                    if parts[0] == "wrlib" and parts[1:] and not parts[1].startswith("__"):
                        yield path.relative_to(PACKAGE).as_posix(), parts[1]


def test_every_package_has_a_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} | {"losses"} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_from_those_before_it(package):
    allowed = {package} if package in SELF_CONTAINED else set(ORDER[: ORDER.index(package) + 1])
    if package in ("retrieval", "search"):  # using a retriever needs nothing of training
        allowed.remove("training")
    assert [(file, other) for file, other in imported_packages(package) if other not in allowed] == []
