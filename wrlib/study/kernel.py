"""Execute one notebook with papermill: `python -m wrlib.study.kernel JOB`, where JOB is JSON.

This is a process of its own, so that torchrun can start one for each GPU. It starts a Jupyter kernel as its
child, and kills that kernel when the notebook or the runner ends.
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.provisioning import LocalProvisioner

ERROR_MARKER = "wrlib-error: "  # starts the line of output that tells the runner why the notebook failed
# A Unix socket's path may have 103 bytes on macOS, and the kernel's sockets add about 30 to the temporary folder's
# path.
LONGEST_TEMPORARY_FOLDER = 70
PDF_FIGURES = ["--InlineBackend.figure_formats=png", "--InlineBackend.figure_formats=pdf"]


class OwnKernel(AsyncKernelManager):
    """Starts the kernel with the Python that runs wrlib, whichever kernel the notebook names."""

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
        # All that the manager needs of the process is `poll`. WNOWAIT keeps the child's pid from being reused.
        ended = partial(os.waitid, os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self.provisioner = LocalProvisioner()
        self.provisioner.process = SimpleNamespace(poll=ended)  # type: ignore[assignment]


def skip_slow_grammar() -> None:
    """Keep jsonschema from importing rfc3987_syntax, which takes seconds to load and which nbformat never uses."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def execute(job: dict[str, Any], scratch: Path, fork: bool = False) -> None:
    skip_slow_grammar()
    import papermill

    # Parallel kernels would race for TCP ports.
    sockets = {"transport": "ipc", "ip": str(scratch / "socket")} if os.name == "posix" else {}
    manager = OwnKernel(connection_file=str(scratch / "kernel.json"), **sockets)
    arguments = PDF_FIGURES if job.get("pdf") else []
    if fork:
        manager.fork_kernel(arguments)
    for pid in [job["runner"], os.getppid()] if fork else [job["runner"]]:
        threading.Thread(target=exit_with, args=(pid,), daemon=True).start()
    first_rank = os.environ.get("RANK", "0") == "0"
    # papermill reads braces in a path as fields to fill in.
    notebook, output = (job[key].replace("{", "{{").replace("}", "}}") for key in ("notebook", "output"))
    papermill.execute_notebook(
        notebook,
        output if first_rank else None,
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


def exit_with(pid: int) -> None:
    """Wait until the process `pid` has ended, even by `kill -9`, and then end this one and its kernel."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.2)
    kill_descendants()
    os._exit(1)


def run(job: dict[str, Any], fork: bool = False) -> int:
    """Execute the job, and return the exit status. If it fails, print the cause after ERROR_MARKER."""
    too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(prefix="wrlib-", dir="/tmp" if too_long else None) as scratch:
        try:
            execute(job, Path(scratch), fork)
        except Exception as error:
            name, text = getattr(error, "ename", type(error).__name__), getattr(error, "evalue", error)
            print("\n" + ERROR_MARKER + json.dumps(f"{name}: {text}"), flush=True)
            return 1
        finally:
            kill_descendants()
    return 0


if __name__ == "__main__":
    sys.exit(run(json.loads(sys.argv[1])))
