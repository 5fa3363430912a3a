import importlib
import json
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

from wrlib.old_names import MOVED, RENAMED

ROOT = Path(__file__).parents[2]


def test_an_old_path_gives_the_same_module_object():
    for old, new in MOVED.items():
        assert importlib.import_module(f"wrlib.{old}") is importlib.import_module(f"wrlib.{new}")


def test_an_old_name_gives_todays_object():
    for module, names in RENAMED.items():
        for old, new in names.items():
            found = getattr(importlib.import_module(f"wrlib.{module}"), old)
            assert found is pkgutil.resolve_name(f"wrlib.{new}")


def test_nothing_in_the_project_uses_an_old_name():
    patterns = [r"wrlib[./]data\b"]
    for old in MOVED:
        package, _, module = old.rpartition(".")
        patterns += [rf"wrlib[./]{old}\b", rf"from wrlib\.{package} import .*\b{module}\b"]
    for module, names in RENAMED.items():
        patterns.append(rf"wrlib\.{module}([.:]| import (\w+, )*)({'|'.join(names)})\b")
    old_name = re.compile("|".join(patterns))
    folders = ("wrlib", "tests", "notebooks", "benchmarks", "docs", "params")
    files = [ROOT / "README.md", *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    uses = {
        path.relative_to(ROOT).as_posix(): found[0]
        for path in files
        if path.suffix in (".py", ".ipynb", ".md", ".yml") and Path(__file__).parent not in path.parents
        if (found := old_name.search(path.read_text(encoding="utf-8")))
    }
    assert uses == {}


def test_every_released_name_flag_and_parameter_still_works(real_data, monkeypatch):
    releases = real_data.parent / "releases"
    if not releases.is_dir():
        pytest.skip(f"needs the lists of released names in {releases}")
    monkeypatch.chdir(ROOT)
    broken = runpy.run_path(str(releases / "interface.py"))["broken"]
    found = {
        p.parent.name: list(broken(json.loads(p.read_bytes()))) for p in releases.glob("*/interface.json")
    }
    assert found and not any(found.values()), found
