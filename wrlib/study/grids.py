"""Expand a study's grids into checked runs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any, get_origin

from wrlib.io.plugins import not_among
from wrlib.io.settings import converted, plain
from wrlib.study.parameters import Notebook, read_notebook, settings_hint
from wrlib.study.shipped import find_notebook
from wrlib.study.study_files import Rule, StudyFile, changed_grid
from wrlib.study.sweeps import Sweeps, choices

MAX_RUNS = 10_000
GRID_KEYS = ("notebook", "like", "cases", "optional")
INHERITED = ""  # where a setting is written that a grid has through `like`: its methods need not take it


@dataclass
class PlannedRun:
    notebook: Notebook
    parameters: dict[str, Any]  # all of them, defaults included
    grids: list[str]
    optional: bool
    id: str = ""

    def __str__(self) -> str:
        changed = {k: v for k, v in self.parameters.items() if v != self.notebook.defaults[k]}
        return " ".join([self.notebook.name, *(f"{k}={v}" for k, v in self.notebook.dotted(changed).items())])


def plan_runs(study: StudyFile, path: Path, settings: Mapping[str, Any]) -> list[PlannedRun]:
    """A value comes from the first of these that has one: --set, the grid, a rule, `shared`, the notebook."""
    notebook_named = cache(lambda name: read_notebook(find_notebook(name, path.parent)))
    runs: list[PlannedRun] = []
    sweeps = Sweeps()
    for name in (name for name, grid in study.grids.items() if grid is not None):
        try:
            for case in _cases(study, name):
                if "notebook" not in case:
                    raise ValueError("it names no `notebook`")
                notebook = notebook_named(str(plain(case["notebook"], as_text=True)))
                optional = _is_optional(case)
                for point in _case_points(
                    study, name, case, notebook, settings, sweeps, MAX_RUNS - len(runs)
                ):
                    runs.append(PlannedRun(notebook, point, [name], optional))
                    _check_room(len(runs), MAX_RUNS)
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path}, grid {name!r}: {error}") from None
    if not runs:
        raise ValueError(f"{path} has no runs: it needs `grids`, each with a `notebook`")
    for where, refusal in sweeps.untaken():
        if where != INHERITED:
            raise ValueError(f"{path}, {where}: {refusal}")
    _refuse_unknown_names(study, path, settings, runs)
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


def _refuse_unknown_names(
    study: StudyFile, path: Path, settings: Mapping, runs: Sequence[PlannedRun]
) -> None:
    known = dict.fromkeys(name for run in runs for name in run.parameters)
    roles = dict.fromkeys(role for run in runs for role in run.notebook.roles)
    written = [("shared", study.shared, roles), ("--set", settings, roles)]
    written += [
        part for rule in study.rules for part in (("rules", rule.when, {}), ("rules", rule.set, roles))
    ]
    for where, names, allowed in written:
        for name in names:
            if name not in known and not ("." in name and name.partition(".")[0] in allowed):
                hint = settings_hint(name, allowed, known)
                raise ValueError(f"{path}, {where}: the parameter {not_among(name, known)}{hint}")


def _cases(study: StudyFile, name: str) -> list[dict[str, Any]]:
    chain = [name]
    while (like := (study.grids[chain[-1]] or {}).get("like")) is not None:
        like = str(plain(like, as_text=True))
        if like not in study.grids or like in chain:
            raise ValueError(f"like: the grid {not_among(like, study.grids.keys() - set(chain))}")
        chain.append(like)
    grid = reduce(changed_grid, (study.grids[link] or {} for link in reversed(chain)))
    cases = [{}] if grid.get("cases") is None else grid["cases"]
    if not cases or not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise ValueError("`cases` must be a list of mappings")
    if any(case.keys() & {"like", "cases"} for case in cases):
        raise ValueError("`like` and `cases` belong to the grid, not to one of its cases")
    return [grid | case for case in cases]


def _is_optional(case: Mapping[str, Any]) -> bool:
    try:
        return converted(case.get("optional") or False, bool)
    except ValueError:
        raise ValueError(f"optional must be true or false, not {case['optional']!r}") from None


def _case_points(
    study: StudyFile, grid: str, case: dict, notebook: Notebook, settings: Mapping, sweeps: Sweeps, room: int
) -> Iterator[dict[str, Any]]:
    """The full parameters of each run of one case."""
    own = study.grids[grid] or {}
    written = {name for part in (own, *(own.get("cases") or ())) for name in notebook.dotted(part)}
    given, given_dotted = _split(notebook, {k: v for k, v in case.items() if k not in GRID_KEYS}, strict=True)
    (shared, shared_dotted), (forced, forced_dotted) = (
        _split(notebook, study.shared),
        _split(notebook, settings),
    )
    for point in _points(notebook, shared | given | forced, room):
        point = notebook.defaults | point
        ruled, ruled_dotted = _split(notebook, _rule_changes(study.rules, notebook, point))
        point |= {name: notebook.checked(name, ruled[name]) for name in ruled if name not in given | forced}
        layers = {"shared": shared_dotted, "rules": ruled_dotted, INHERITED: given_dotted}
        layers[f"grid {grid!r}"] = {name: value for name, value in given_dotted.items() if name in written}
        yield from sweeps.expand(notebook, point, layers | {"--set": forced_dotted})


def _split(notebook: Notebook, values: Mapping[str, Any], strict: bool = False) -> tuple[dict, dict]:
    """The notebook's parameters, and its methods' dotted settings. Other names are dropped, unless `strict`."""
    flat = notebook.dotted(values)
    dotted = {k: v for k, v in flat.items() if "." in k and k.partition(".")[0] in notebook.roles}
    return {k: v for k, v in flat.items() if k not in dotted and (strict or k in notebook.kinds)}, dotted


def _points(notebook: Notebook, values: Mapping[str, Any], room: int) -> Iterator[dict[str, Any]]:
    axes = {}
    for name, value in values.items():
        if name == "out":
            raise ValueError("the runner gives each run its `out`: choose the study's folder with --out")
        takes_list = get_origin(notebook.kinds.get(name)) is list
        axes[name] = [notebook.checked(name, choice) for choice in choices(name, value, takes_list)]
    _check_room(math.prod(map(len, axes.values())), room)
    return (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))


def _check_room(runs: int, room: int) -> None:
    if runs > room:
        raise ValueError(f"a study may have at most {MAX_RUNS:,} runs")


def _rule_changes(rules: Sequence[Rule], notebook: Notebook, point: dict) -> dict[str, Any]:
    def matches(name: str, wanted: Any) -> bool:
        listed = wanted if isinstance(wanted, list) else [wanted]
        return name in point and point[name] in [notebook.checked(name, choice) for choice in listed]

    changes: dict[str, Any] = {}
    for rule in rules:
        if all(matches(name, wanted) for name, wanted in rule.when.items()):
            changes |= notebook.dotted(rule.set)
    return changes
