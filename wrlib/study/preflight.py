"""Execute a notebook's cells with the tag `checks` for each planned run, before any run starts.

A parameter's type refuses a single bad value. These cells refuse values that do not go together.
"""

import ast
import copy
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from wrlib.io.download import data_root
from wrlib.study.grids import PlannedRun


def check_runs(runs: Sequence[PlannedRun], missing: set[str] | None = None) -> None:
    """Data that cannot be found raises, unless `missing` is there to collect the messages."""
    passed = set()
    for run in runs:
        for cell in run.notebook.checks:
            try:
                used = {node.id for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name)}
                # The runs of a grid mostly differ in parameters that the cell never reads.
                key = cell, run.optional, repr([item for item in run.parameters.items() if item[0] in used])
                if key not in passed:
                    passed.add(key)
                    with redirect_stdout(sys.stderr):
                        # On the CPU, since the runner may sit on a cluster's login node.
                        exec(cell, copy.deepcopy(run.parameters) | {"device": "cpu"})
            except Exception as error:  # the cell runs the user's own code
                is_download = str(error) in (missing or ()) or str(error).startswith(str(data_root()))
                if isinstance(error, FileNotFoundError) and is_download and missing is not None:
                    missing.add(str(error))
                    continue
                if type(error).__name__ == "WeightsUnavailable" and run.optional:
                    continue
                kind = "" if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: "
                raise ValueError(f"grid {run.grids[0]!r}: {kind}{error}\n  in the run: {run}") from error
