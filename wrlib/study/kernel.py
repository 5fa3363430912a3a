"""Execute one notebook with papermill: `python -m wrlib.study.kernel JOB`, where JOB is JSON.

This is a process of its own, so that torchrun can start one for each rank.
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec

# A Unix socket's path may have 103 bytes on macOS, and 30 are needed below the temporary folder.
LONGEST_TEMPORARY_FOLDER = 70
PDF_FIGURES = ["--InlineBackend.figure_formats=png", "--InlineBackend.figure_formats=pdf"]


class OwnKernel(AsyncKernelManager):
    """This environment's Python, whatever kernel the notebook names."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")


def execute(job: dict[str, Any], scratch: Path) -> None:
    def manager(**settings: Any) -> OwnKernel:
        if os.name == "posix":  # parallel kernels would race for TCP ports
            settings |= {"transport": "ipc", "ip": str(scratch / "socket")}
        return OwnKernel(connection_file=str(scratch / "kernel.json"), **settings)

    # If it finds this grammar, nbformat's validator spends seconds on compiling it, and never uses it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    import papermill

    first_rank = os.environ.get("RANK", "0") == "0"
    papermill.execute_notebook(
        job["notebook"],
        job["output"] if first_rank else None,
        job["parameters"],
        kernel_name="python3",
        language="python",
        progress_bar=False,
        request_save_on_cell_execute=False,
        start_timeout=600,
        km=manager(),
        extra_arguments=PDF_FIGURES if job.get("pdf") else [],
    )


def kill_descendants() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def follow(owner: int) -> None:
    """End when the runner does, even if it was killed outright."""
    with suppress(psutil.Error):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.2)
    kill_descendants()
    os._exit(1)


def main() -> None:
    job = json.loads(sys.argv[1])
    threading.Thread(target=follow, args=(job["owner"],), daemon=True).start()
    too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > LONGEST_TEMPORARY_FOLDER
    with tempfile.TemporaryDirectory(prefix="wrlib-", dir="/tmp" if too_long else None) as scratch:
        try:
            execute(job, Path(scratch))
        except Exception as error:
            name, text = getattr(error, "ename", type(error).__name__), getattr(error, "evalue", error)
            print(job["marker"] + json.dumps(f"{name}: {text}"), flush=True)
            sys.exit(1)
        finally:
            kill_descendants()


if __name__ == "__main__":
    main()
