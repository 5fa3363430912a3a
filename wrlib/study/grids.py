"""Expand a study file's grids into runs, each with checked values for all of its notebook's parameters.

A grid names a notebook and gives values to its parameters. Each list of values is an axis, and the grid has
a run for every combination. A grid with `cases` is expanded once for each case.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, get_origin

from wrlib.datasets.storage import DataMissing
from wrlib.io.plugins import is_plugin, not_among, resolve
from wrlib.io.settings import converted, plain
from wrlib.study.identity import CONTENT_OF, run_id
from wrlib.study.parameter_types import BenchmarkSet, PageSet, WriterSet
from wrlib.study.parameters import SETTINGS_SUFFIX, Notebook, read_notebook, signature_of, unknown_parameter
from wrlib.study.shipped import find_notebook
from wrlib.study.study_files import Rule, StudyFile, changed_grid

MAX_RUNS = 10_000
GRID_KEYS = ("notebook", "like", "cases", "optional")  # the keys of a grid that are not parameters
INHERITED = "like"  # recorded as a setting's source if the grid only inherits the setting through `like`


@dataclass
class PlannedRun:
    notebook: Notebook
    parameters: dict[str, Any]  # all of them, defaults included
    grids: list[str]  # the names of the grids that ask for this run
    optional: bool  # whether it is skipped, and does not fail, if its weights or data are unavailable
    id: str = ""

    @property
    def changes(self) -> dict[str, Any]:
        """The parameters that differ from the notebook's defaults."""
        return {k: v for k, v in self.parameters.items() if v != self.notebook.defaults[k]}

    def __str__(self) -> str:
        changes = self.notebook.dotted(self.changes)
        return " ".join([self.notebook.name, *(f"{name}={value}" for name, value in changes.items())])


def plan_runs(study: StudyFile, path: Path, overrides: Mapping[str, Any]) -> list[PlannedRun]:
    """Return the runs of the study that was read from `path`. Raise on any unknown name or bad value.

    A value comes from the first of these that has one: `overrides` (--set), the grid, the last matching rule,
    `shared`, the notebook.
    """
    notebook_named = cache(lambda name: read_notebook(find_notebook(name, path.parent)))
    runs: list[PlannedRun] = []
    expansion = _Expansion(study, overrides)
    notebooks = []  # A rule may be meant for a grid that `keep` leaves out, so its notebook is listed too.
    for name in (name for name, grid in study.grids.items() if grid is not None):
        try:
            for case in _cases(study, name):
                if "notebook" not in case:
                    raise ValueError("it names no `notebook`")
                notebook = notebook_named(str(plain(case["notebook"], as_text=True)))
                notebooks.append(_with_names(notebook))
                if study.leaves_out(name):
                    continue
                optional = _is_optional(case)
                for parameters in expansion.runs_of(name, case, notebooks[-1]):
                    runs.append(PlannedRun(notebook, parameters, [name], optional))
                    _check_count(len(runs))
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path}, grid {name!r}: {error}") from None
    if not runs:
        raise ValueError(f"{path} has no runs: it needs `grids`, each with a `notebook`")
    for place, mistake in expansion.unused(runs, notebooks):
        raise ValueError(f"{path}, {place}: {mistake}")
    try:
        _check_display_names(study)
        _move_names_into_data(runs)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return runs


def _check_display_names(study: StudyFile) -> None:
    """Only plug-ins can be renamed, since the summaries find the built-in methods by their names."""
    for method in study.display_names:
        if not is_plugin(method):
            raise ValueError(f"display_names: {method!r} is not a method of your own, such as my_methods:GeM")
        resolve(method, {})


def _with_names(notebook: Notebook) -> Notebook:
    """Add the parameter `names`, a pattern of file names, to a notebook whose `data` are writers' pages."""
    if "names" in notebook.types or notebook.types.get("data") not in (WriterSet, PageSet, BenchmarkSet):
        return notebook
    return replace(
        notebook, types=notebook.types | {"names": str}, defaults=notebook.defaults | {"names": ""}
    )


def _move_names_into_data(runs: Sequence[PlannedRun]) -> None:
    """Pass `names` to each run on a folder as `data = "FOLDER::PATTERN"`, so that notebooks need no parameter."""
    given = [(run, run.parameters.pop("names", "")) for run in runs if "names" not in run.notebook.types]
    if not (given := [(run, names) for run, names in given if names]):
        return
    from wrlib.datasets.benchmark_sets import WHOLE_PAGE_SETS
    from wrlib.datasets.writer_sets import NAMES_MARK, WRITER_SETS
    from wrlib.pages.name_patterns import name_pattern

    on_folders = [
        pair for pair in given if pair[0].parameters["data"] not in (*WRITER_SETS, *WHOLE_PAGE_SETS)
    ]
    if not on_folders:
        raise ValueError(
            f"`names` needs a folder as `data`, not the data set {given[0][0].parameters['data']}"
        )
    for run, names in on_folders:
        run.parameters["data"] += NAMES_MARK + name_pattern(names).name


def identify_runs(runs: Sequence[PlannedRun], missing: set[str] | None = None) -> list[PlannedRun]:
    """Give each run its id, and merge those that several grids ask for.

    Raise if data cannot be found, unless `missing` is given to collect the messages. An optional run whose data set
    has not been fetched gets an id all the same, and is skipped later.
    """

    @cache
    def find_content(optional: bool, what: str, value: Any) -> Any:
        try:
            return CONTENT_OF[what](value)
        except FileNotFoundError as error:
            if missing is not None:
                missing.add(str(error))
            elif not (optional and isinstance(error, DataMissing)):
                raise
            return value

    distinct: dict[str, PlannedRun] = {}
    for run in runs:
        run.id = run_id(run.notebook, run.parameters, partial(find_content, run.optional))
        first = distinct.setdefault(run.id, run)
        first.grids = list(dict.fromkeys(first.grids + run.grids))
        first.optional &= run.optional
    return list(distinct.values())


class _Expansion:
    """Expands the cases of one study, and remembers which settings were used.

    A setting such as `loss.margin` goes only to the runs whose method takes it. A setting that no run takes is
    an error, but that is known only after the last grid.
    """

    def __init__(self, study: StudyFile, overrides: Mapping[str, Any]) -> None:
        self.study, self.overrides = study, overrides
        # Both are keyed by the place where a setting is written, and its dotted name.
        self._refusals: dict[tuple[str, str], dict[str, None]] = {}
        self._taken: set[tuple[str, str]] = set()

    def runs_of(self, grid: str, case: dict[str, Any], notebook: Notebook) -> Iterator[dict[str, Any]]:
        """Yield the full parameters of each run of one case."""
        own = self.study.grids[grid] or {}
        written_here = {name for part in (own, *(own.get("cases") or ())) for name in notebook.dotted(part)}
        values = {name: value for name, value in case.items() if name not in GRID_KEYS}
        given, given_settings = _parameters_and_settings(notebook, values, keep_unknown=True)
        shared, shared_settings = _parameters_and_settings(notebook, self.study.shared)
        forced, forced_settings = _parameters_and_settings(notebook, self.overrides)
        for combination in _combinations(notebook, shared | given | forced):
            parameters = notebook.defaults | combination
            changes = _rule_changes(self.study.rules, notebook, parameters)
            ruled, ruled_settings = _parameters_and_settings(notebook, changes)
            parameters |= {k: notebook.checked(k, v) for k, v in ruled.items() if k not in given | forced}
            settings = {
                "shared": shared_settings,
                "rules": ruled_settings,
                INHERITED: given_settings,
                f"grid {grid!r}": {k: v for k, v in given_settings.items() if k in written_here},
                "--set": forced_settings,
            }
            yield from self._with_settings(notebook, parameters, settings)

    def unused(self, runs: Sequence[PlannedRun], notebooks: Sequence[Notebook]) -> Iterator[tuple[str, str]]:
        """Yield the place and an error message for each setting or parameter that none of the runs has."""
        for (place, name), refusals in self._refusals.items():
            if place != INHERITED and (place, name) not in self._taken:
                yield place, "; ".join(refusals)
        in_runs = dict.fromkeys(name for run in runs for name in run.parameters)
        in_file = dict.fromkeys(name for notebook in notebooks for name in notebook.types)
        roles = list(dict.fromkeys(role for notebook in notebooks for role in notebook.roles))
        written = [("shared", self.study.shared, in_file, roles), ("--set", self.overrides, in_runs, roles)]
        for rule in self.study.rules:
            written += [
                ("rules", rule.when, in_file | {"notebook": None}, []),
                ("rules", rule.set, in_file, roles),
            ]
            for name in _axis("notebook", rule.when.get("notebook", notebooks[0].name), takes_list=False):
                if name not in (names := dict.fromkeys(notebook.name for notebook in notebooks)):
                    yield "rules", f"the notebook {not_among(name, names)}"
        for place, given, known, allowed_roles in written:
            for name in given:
                if name not in known and not _is_setting(name, allowed_roles):
                    yield place, unknown_parameter(name, known, allowed_roles)

    def _with_settings(
        self, notebook: Notebook, parameters: dict[str, Any], settings: Mapping[str, Mapping[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """Yield the parameters with each combination of the settings.

        `settings` is keyed by where they were written, such as "shared" or "--set". Later entries override earlier
        ones.
        """
        axes = {}
        for place, written in settings.items():
            for dotted, value in written.items():
                role, _, name = dotted.partition(".")
                signature = signature_of(role, parameters)
                if signature.takes(name):
                    self._taken.add((place, dotted))
                    axes[role + SETTINGS_SUFFIX, name] = _axis(dotted, value, signature.takes_list(name))
                else:
                    self._refusals.setdefault((place, dotted), {})[signature.refusal(name)] = None
        for values in itertools.product(*axes.values()):
            own = dict(parameters)
            for (parameter, name), value in zip(axes, values, strict=True):
                own[parameter] = own[parameter] | {name: value}
            yield notebook.with_checked_settings(own)


def _cases(study: StudyFile, name: str) -> list[dict[str, Any]]:
    """Return each case of a grid, merged with the grid's own values and with those that it inherits."""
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


def _is_setting(name: str, roles: Sequence[str]) -> bool:
    return "." in name and name.partition(".")[0] in roles


def _parameters_and_settings(
    notebook: Notebook, values: Mapping[str, Any], keep_unknown: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the notebook's parameters from its methods' settings, and drop what is meant for other notebooks."""
    flat = notebook.dotted(values)
    settings = {name: value for name, value in flat.items() if _is_setting(name, notebook.roles)}
    names = [name for name in flat if name not in settings and (keep_unknown or name in notebook.types)]
    return {name: flat[name] for name in names}, settings


def _combinations(notebook: Notebook, values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    axes = {}
    for name, value in values.items():
        if name == "out":
            raise ValueError("the runner gives each run its `out`: choose the study's folder with --out")
        takes_list = get_origin(notebook.types.get(name)) is list
        axes[name] = [notebook.checked(name, choice) for choice in _axis(name, value, takes_list)]
    _check_count(math.prod(map(len, axes.values())))
    return (dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values()))


def _axis(name: str, value: Any, takes_list: bool) -> list[Any]:
    """Return the values to try. For a parameter that takes a list, only a list of lists is several values."""
    if value == []:
        raise ValueError(f"{name} is an empty list")
    return value if isinstance(value, list) and (not takes_list or isinstance(value[0], list)) else [value]


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(f"a study may have at most {MAX_RUNS:,} runs")


def _rule_changes(rules: Sequence[Rule], notebook: Notebook, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the values that are set by the rules whose `when` matches these parameters."""

    def matches(name: str, wanted: Any) -> bool:
        choices = wanted if isinstance(wanted, list) else [wanted]
        if name == "notebook":
            return notebook.name in choices
        return name in parameters and parameters[name] in [notebook.checked(name, one) for one in choices]

    changes: dict[str, Any] = {}
    for rule in rules:
        if all(matches(name, wanted) for name, wanted in rule.when.items()):
            changes |= notebook.dotted(rule.set)
    return changes
