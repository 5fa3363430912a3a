"""Take one run from an empty or half-done folder to a finished one."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from wrlib.io.files import write_text
from wrlib.study.forking import ForkServer
from wrlib.study.results import FAILED_FILE, NOTEBOOK_FILE, RESULT_FILE, SKIPPED_FILE

PENDING_FILE = "result.pending.json"
_MARKER = "wrlib-error: "


class Job(NamedTuple):
    notebook: Path
    parameters: dict[str, Any]
    folder: Path
    optional: bool = False
    processes: int = 1


class Outcome(NamedTuple):
    state: str  # "finished", "skipped" or "failed"
    cause: str = ""


def execute_run(
    job: Job,
    environment: Mapping[str, str] | None = None,
    wait: bool = True,
    server: ForkServer | None = None,
) -> Outcome:
    """Without `wait`, raises filelock.Timeout if another runner is at work on this run."""
    folder = job.folder
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock", blocking=wait):
        if (folder / RESULT_FILE).exists():
            return Outcome("finished")
        for name in (FAILED_FILE, SKIPPED_FILE, PENDING_FILE):
            (folder / name).unlink(missing_ok=True)
        for half_written in folder.rglob(".*.*"):
            half_written.unlink()
        own = {"WRLIB_NOTEBOOK": str(job.notebook), "WRLIB_RESULT_FILE": PENDING_FILE, **(environment or {})}
        parameters = job.parameters | {"out": str(folder)}
        cause = execute_notebook(
            job.notebook, parameters, folder / NOTEBOOK_FILE, own, job.processes, server=server
        )
        if not cause and not (folder / PENDING_FILE).exists():
            cause = "the notebook ended without calling run.finish"
        if not cause:
            (folder / PENDING_FILE).replace(folder / RESULT_FILE)
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
            return Outcome("finished")
        skipped = job.optional and cause.startswith(("WeightsUnavailable", "DataMissing"))
        with suppress(OSError):  # a full disk may be the cause
            write_text(folder / (SKIPPED_FILE if skipped else FAILED_FILE), cause + "\n")
        return Outcome("skipped" if skipped else "failed", cause)


def execute_notebook(
    notebook: Path,
    parameters: Mapping[str, Any],
    output: Path,
    environment: Mapping[str, str] | None = None,
    processes: int = 1,
    pdf: bool = False,
    server: ForkServer | None = None,
) -> str:
    """The cause of the failure, or "" if the notebook ran to its end. With `pdf`, figures are kept as PDF too."""
    job = {"notebook": str(notebook), "output": str(output), "parameters": parameters, "pdf": pdf}
    job |= {"owner": os.getpid(), "marker": _MARKER}
    inline_plots = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    environment = {**os.environ, **inline_plots, **(environment or {})}
    status, printed = server.run(job, environment) if server else _in_new_process(job, environment, processes)
    if status == 0:
        return ""
    causes = (json.loads(line[len(_MARKER) :]) for line in printed.splitlines() if line.startswith(_MARKER))
    return next(causes, f"the process ended with status {status}: {printed.strip()[-500:]}")


def _in_new_process(job: dict[str, Any], environment: Mapping[str, str], processes: int) -> tuple[int, str]:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    ended = subprocess.run(
        [sys.executable, *(torchrun if processes > 1 else []), "-m", "wrlib.study.kernel", json.dumps(job)],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C is for the runner; this process ends when the runner has
    )
    return ended.returncode, ended.stdout + ended.stderr
