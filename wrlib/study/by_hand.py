"""Guard a run whose notebook is executed by hand, where cells can be edited, repeated, skipped or interrupted.

The result must state the parameters that were really used. So a `Run` refuses to go on once a parameter has
changed. It finishes only if every cell that led to its scores was executed, in order, after the `Run` was made.
"""

import ast
import copy
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wrlib.study.parameters import (
    Cell,
    Notebook,
    code_cells,
    is_plain_data,
    parse_cell,
    read_notebook,
    read_parameters,
)
from wrlib.study.shipped import find_notebook

START_AGAIN = "run the cell with `Run(...)` again, and then the cells below it"


@dataclass
class Execution:
    """One execution of a cell in this kernel."""

    source: str
    cell_id: str | None
    succeeded: bool = False


def notebook_in_use(name: str, namespace: Mapping[str, Any]) -> Notebook:
    """Return the notebook that is being executed, which may be a renamed or unsaved copy of the notebook `name`."""
    notebook = read_notebook(_open_file(name, namespace) or find_notebook(name), strict=False)
    # Papermill and nbconvert do not say which file they execute, but IPython's history has its parameters cell.
    for source in reversed(namespace.get("_ih", [])):
        types = read_parameters(source, strict=False)[1]
        # Skip the cell that papermill injects, or a misspelt name in it would become a new parameter.
        is_injected = source.startswith("# Parameters\n")
        if (
            "out" in types
            and 2 * len(types.keys() & notebook.types) >= len(notebook.types)
            and not is_injected
        ):
            added = {key: kind for key, kind in types.items() if key not in notebook.types}
            notebook = replace(notebook, types=notebook.types | added)
            break
    return replace(notebook, revision=namespace.get("revision", notebook.revision))


def _open_file(name: str, namespace: Mapping[str, Any]) -> Path | None:
    """Return the file that Jupyter or VS Code says it has open, if one of its cells calls `Run(name, ...)`."""
    stated = namespace.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", "")
    for path in (Path(stated), Path(Path(stated).name)):
        with suppress(OSError, ValueError, KeyError):
            if any(
                re.search(rf"Run\(\s*['\"]{re.escape(name)}['\"]", cell.source) for cell in code_cells(path)
            ):
                return path
    return None


class Guard:
    """Watches the notebook's variables and, under IPython, its cells, from the moment that a `Run` is made."""

    _listening: "Guard | None" = None  # only the newest guard receives IPython's events

    def __init__(
        self, name: str, notebook: Notebook, namespace: dict[str, Any], values: dict[str, Any]
    ) -> None:
        self._notebook, self._namespace = notebook, namespace
        self._knows_file = _open_file(name, namespace) is not None
        # A notebook may reuse a parameter's name on purpose, as in `data = load(data)`.
        cells, ending = self._cells()
        reused = set().union(*map(_computed_names, [*(cell.source for cell in cells), ending]))
        self._values = {
            k: copy.deepcopy(v) if is_plain_data(v) else v for k, v in values.items() if k not in reused
        }
        self._misused: set[str] = set()  # parameters that were changed, and then read by a cell
        # The execution in which each cell first trained, keyed by the cell's id or source.
        self._trained: dict[str, Execution] = {}
        self._log: list[Execution] = []
        self._start = 0  # where in the log this run begins
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if shell and shell.user_ns is namespace:
            self._listen(shell.events)

    def check_parameters(self) -> None:
        """Raise if a parameter is not what it was when the run was made."""
        if changed := sorted(self._misused | self._changed()):
            raise RuntimeError(f"{', '.join(changed)} changed after this run was made: {START_AGAIN}")

    def check_first_training(self) -> None:
        """Raise if the current cell has trained before, since it would now go on from the trained weights."""
        for current in self._log[self._start :][-1:]:
            if self._trained.setdefault(current.cell_id or current.source, current) is not current:
                raise RuntimeError(f"this cell has already trained in this run: {START_AGAIN}")

    def check_order(self) -> None:
        """Raise unless each cell that the result depends on ran to its end, after the cells that it depends on."""
        cells, ending = self._cells()
        names = [_read_and_bound(cell.source) for cell in cells]
        ran_at: dict[int, int] = {}
        for number, (cell, (reads, binds)) in enumerate(zip(cells, names, strict=True)):
            read_later = _read_and_bound(ending)[0].union(*(later for later, _ in names[number + 1 :]))
            ids = {cell.id, *(past.cell_id for past in self._log if past.source == cell.source)} - {None}
            times = [
                t for t, past in enumerate(self._log) if past.source == cell.source or past.cell_id in ids
            ]
            if "run" not in reads and not binds & read_later:
                continue  # the cell only shows something
            if not times and not (self._knows_file and "run" in reads):
                continue  # the executed notebook may be a copy without this cell
            # A cell depends on each earlier cell that assigns a name which it reads. Two cells that both read `run`
            # depend on each other too, since the first may change an object in place, as training changes a model.
            inputs = [
                t
                for other, t in ran_at.items()
                if names[other][1] & reads or "run" in names[other][0] & reads
            ]
            if not times or times[-1] < max([self._start, *inputs]) or not self._log[times[-1]].succeeded:
                raise RuntimeError(
                    f"the cell that starts with `{cell.source.splitlines()[0]}` was skipped, did not end, or ran "
                    f"out of order: {START_AGAIN}. If you have deleted or moved cells, save the notebook"
                )
            ran_at[number] = times[-1]

    def _cells(self) -> tuple[list[Cell], str]:
        """Return the saved cells between `Run(...)` and `run.finish(...)`, and the source of the finishing cell."""
        cells = code_cells(self._notebook.path) if self._notebook.path.exists() else []
        first = next((n for n, cell in enumerate(cells) if re.search(r"\bRun\(", cell.source)), len(cells))
        last = next((n for n in range(first, len(cells)) if "run.finish(" in cells[n].source), first)
        return cells[first + 1 : last], "".join(cell.source for cell in cells[last : last + 1])

    def _changed(self) -> set[str]:
        return {name for name, value in self._values.items() if not self._still_is(name, value)}

    def _still_is(self, name: str, value: Any) -> bool:
        now = self._namespace.get(name)
        if now is value:
            return True
        try:  # A new run of the parameters cell may turn "infonce" back into "InfoNCE", which is no change.
            again = self._values | {name: self._notebook.checked(name, now)}
            return bool(self._notebook.with_checked_settings(again)[name] == value)
        except ValueError:
            return False

    def _listen(self, events: Any) -> None:
        if earlier := Guard._listening:
            with suppress(ValueError):  # the earlier guard belonged to another shell
                events.unregister("pre_run_cell", earlier._before_cell)
                events.unregister("post_run_cell", earlier._after_cell)
                self._log, self._start = list(earlier._log), len(earlier._log)
        events.register("pre_run_cell", self._before_cell)
        events.register("post_run_cell", self._after_cell)
        Guard._listening = self

    def _before_cell(self, info: Any) -> None:
        self._log.append(Execution(info.raw_cell.strip(), info.cell_id))
        self._misused |= self._changed() & _read_and_bound(info.raw_cell)[0]

    def _after_cell(self, result: Any) -> None:
        for current in self._log[self._start :][-1:]:
            current.succeeded = result.success


def _read_and_bound(source: str) -> tuple[set[str], set[str]]:
    """Return the names that a cell reads, and those that it assigns to."""
    names = [node for node in ast.walk(parse_cell(source)) if isinstance(node, ast.Name)]
    return {n.id for n in names if isinstance(n.ctx, ast.Load)}, {
        n.id for n in names if isinstance(n.ctx, ast.Store)
    }


def _computed_names(source: str) -> set[str]:
    """Return the variables that a cell computes. Plain assignments, such as `loss = MyLoss`, do not count."""
    simply_set = re.findall(r"^(\w+) *= *[A-Za-z_]\w* *(?:#.*)?$", source, re.MULTILINE)
    return _read_and_bound(source)[1] - {*simply_set, *read_parameters(source, strict=False)[0]}
