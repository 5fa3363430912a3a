"""Expand a study's grids into checked runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import yaml

from wrlib.io.choices import not_among
from wrlib.study.parameters import Notebook, read_notebook
from wrlib.study.shipped import find_notebook
from wrlib.study.study_files import Rule, StudyFile

MAX_RUNS = 10_000
GRID_KEYS = ("notebook", "like", "cases", "optional")


@dataclass
class PlannedRun:
    notebook: Notebook
    parameters: dict[str, Any]  # all of them, defaults included
    grids: list[str]
    optional: bool
    id: str = ""

    def __str__(self) -> str:
        changed = (f"{k}={v}" for k, v in self.parameters.items() if v != self.notebook.defaults[k])
        return " ".join([self.notebook.name, *changed])


def parse_settings(settings: Sequence[str]) -> dict[str, Any]:
    parsed = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"expected KEY=VALUE, not {setting!r}")
        try:
            parsed[name] = yaml.safe_load(text) if text.startswith("[") else text
        except yaml.YAMLError:
            raise ValueError(f"{setting!r}: write a list as KEY=[first, second]") from None
    return parsed


def plan_runs(study: StudyFile, path: Path, settings: Mapping[str, Any]) -> list[PlannedRun]:
    """A value comes from the first of these that has one: --set, the grid, a rule, `shared`, the notebook."""
    notebook_named = cache(lambda name: read_notebook(find_notebook(str(name), path.parent)))
    runs: list[PlannedRun] = []
    for name in (name for name, grid in study.grids.items() if grid is not None):
        try:
            for case in _cases(study, name):
                if "notebook" not in case:
                    raise ValueError("it names no `notebook`")
                notebook = notebook_named(case["notebook"])
                given = {key: value for key, value in case.items() if key not in GRID_KEYS}
                shared, forced = (_declared(notebook, values) for values in (study.shared, settings))
                for point in _points(notebook, shared | given | forced, MAX_RUNS - len(runs)):
                    point = notebook.defaults | point
                    ruled = _apply_rules(study.rules, notebook, point, given.keys() | forced.keys())
                    runs.append(PlannedRun(notebook, ruled, [name], bool(case.get("optional"))))
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path}, grid {name!r}: {error}") from None
    if not runs:
        raise ValueError(f"{path} has no runs: it needs `grids`, each with a `notebook`")
    known = dict.fromkeys(name for run in runs for name in run.parameters)
    ruled_names = [name for rule in study.rules for name in rule.when | rule.set]
    for where, names in (("shared", study.shared), ("rules", ruled_names), ("--set", settings)):
        for name in names:
            if name not in known:
                raise ValueError(f"{path}, {where}: the parameter {not_among(name, known)}")
    return runs


def identify_runs(runs: Sequence[PlannedRun], missing: set[str] | None = None) -> list[PlannedRun]:
    """Give each run its id, and merge those that several grids ask for.

    Data that cannot be found raises, unless `missing` is there to collect the messages.
    """

    @cache
    def identify(content: Any, value: Any) -> Any:
        try:
            return content.identify(value)
        except FileNotFoundError as error:
            if missing is None:
                raise
            missing.add(str(error))
            return value

    distinct: dict[str, PlannedRun] = {}
    for run in runs:
        run.id = run.notebook.identity(run.parameters, identify)
        first = distinct.setdefault(run.id, run)
        first.grids = list(dict.fromkeys(first.grids + run.grids))
        first.optional &= run.optional
    return list(distinct.values())


def _cases(study: StudyFile, name: str) -> list[dict[str, Any]]:
    grid = study.grids[name] or {}
    cases, chain = grid.get("cases", [{}]), [name]
    while (like := (study.grids[chain[-1]] or {}).get("like")) is not None:
        if str(like) not in study.grids or str(like) in chain:
            raise ValueError(f"like: the grid {not_among(like, study.grids.keys() - set(chain))}")
        chain.append(str(like))
        grid = (study.grids[chain[-1]] or {}) | grid
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise ValueError("`cases` must be a list of mappings")
    return [grid | case for case in cases]


def _declared(notebook: Notebook, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in notebook.kinds}


def _points(notebook: Notebook, values: Mapping[str, Any], room: int) -> Iterator[dict[str, Any]]:
    axes = {}
    for name, value in values.items():
        if name == "out":
            raise ValueError("the runner gives each run its `out`: choose the study's folder with --out")
        if value == []:
            raise ValueError(f"{name} is an empty list")
        takes_list = get_origin(notebook.kinds.get(name)) is list
        is_axis = isinstance(value, list) and (not takes_list or isinstance(value[0], list))
        axes[name] = [notebook.checked(name, choice) for choice in (value if is_axis else [value])]
    if math.prod(map(len, axes.values())) > room:
        raise ValueError(f"a study may have at most {MAX_RUNS:,} runs")
    return (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))


def _apply_rules(rules: Sequence[Rule], notebook: Notebook, point: dict, fixed: set[str]) -> dict[str, Any]:
    def matches(name: str, wanted: Any) -> bool:
        choices = wanted if isinstance(wanted, list) else [wanted]
        return name in point and point[name] in [notebook.checked(name, choice) for choice in choices]

    changes: dict[str, Any] = {}
    for rule in rules:
        if all(matches(name, wanted) for name, wanted in rule.when.items()):
            changes |= _declared(notebook, rule.set)
    return point | {
        name: notebook.checked(name, value) for name, value in changes.items() if name not in fixed
    }
