"""Execute one notebook with papermill: `python -m wrlib.study.kernel JOB`, where JOB is JSON.

This is a process of its own, so that torchrun can start one for each rank.
"""

import importlib
import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.provisioning import LocalProvisioner

# A Unix socket's path may have 103 bytes on macOS, and 30 are needed below the temporary folder.
LONGEST_TEMPORARY_FOLDER = 70
PDF_FIGURES = ["--InlineBackend.figure_formats=png", "--InlineBackend.figure_formats=pdf"]


class OwnKernel(AsyncKernelManager):
    """This environment's Python, whatever kernel the notebook names."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")

    def fork_kernel(self, arguments: list[str]) -> None:
        """Start the kernel as a copy of this process, with all that it has imported."""
        from ipykernel.kernelapp import IPKernelApp

        self.write_connection_file()
        if not (child := os.fork()):
            try:
                settings = ["-f", self.connection_file, "--HistoryManager.hist_file=:memory:", *arguments]
                IPKernelApp.launch_instance(settings, parent_handle=os.getppid())
            finally:
                os._exit(1)
        # The manager asks only whether the process has ended. It is left for `kill_descendants` to reap.
        ended = partial(os.waitid, os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self.provisioner = LocalProvisioner()
        self.provisioner.process = SimpleNamespace(poll=ended)  # type: ignore[assignment]


def import_papermill() -> ModuleType:
    # If it finds this grammar, nbformat's validator spends seconds on compiling it, and never uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    return importlib.import_module("papermill")


def execute(job: dict[str, Any], scratch: Path, fork: bool = False) -> None:
    # Parallel kernels would race for TCP ports.
    sockets = {"transport": "ipc", "ip": str(scratch / "socket")} if os.name == "posix" else {}
    manager = OwnKernel(connection_file=str(scratch / "kernel.json"), **sockets)
    arguments = PDF_FIGURES if job.get("pdf") else []
    if fork:
        manager.fork_kernel(arguments)
    for owner in [job["owner"], os.getppid()] if fork else [job["owner"]]:
        threading.Thread(target=follow, args=(owner,), daemon=True).start()
    first_rank = os.environ.get("RANK", "0") == "0"
    import_papermill().execute_notebook(
        job["notebook"],
        job["output"] if first_rank else None,
        job["parameters"],
        kernel_name="python3",
        language="python",
        progress_bar=False,
        request_save_on_cell_execute=False,
        start_timeout=600,
        km=manager,
        extra_arguments=arguments,
    )


def kill_descendants() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def follow(owner: int) -> None:
    """End when that process does, even if it was killed outright."""
    with suppress(psutil.Error):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.2)
    kill_descendants()
    os._exit(1)


def run(job: dict[str, Any], fork: bool = False) -> int:
    """The exit status. A failure's cause is printed after the job's marker."""
    too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(prefix="wrlib-", dir="/tmp" if too_long else None) as scratch:
        try:
            execute(job, Path(scratch), fork)
        except Exception as error:
            name, text = getattr(error, "ename", type(error).__name__), getattr(error, "evalue", error)
            print("\n" + job["marker"] + json.dumps(f"{name}: {text}"), flush=True)
            return 1
        finally:
            kill_descendants()
    return 0


def main() -> None:
    sys.exit(run(json.loads(sys.argv[1])))


if __name__ == "__main__":
    main()
