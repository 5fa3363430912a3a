"""Start each run as a fork of a server process that has already imported PyTorch.

This saves about 15% of the CPU time of the demo's runs. Forking is safe only on Linux, and only while no GPU
has been used. The server is `python -m wrlib.study.forking`: it reads one job from each line of its input,
and answers with the run's exit status.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from wrlib.io.startup import quick_imports

# wrlib's modules are not preloaded, since they read each run's environment when they are imported.
# PyTorch's optimisers import `_dynamo`.
PRELOADED = ["torch._dynamo", "cv2", "seaborn", "sklearn.preprocessing", "ipykernel.kernelapp", "papermill"]


class ForkServer:
    """The runner's handle on one server, which is started with the first job, and again if it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def run(self, job: dict[str, Any], environment: Mapping[str, str]) -> tuple[int, str]:
        """Execute the job as `python -m wrlib.study.kernel` would. Return the exit status and the output."""
        with tempfile.NamedTemporaryFile(prefix="wrlib-") as log:
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "wrlib.study.forking"],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    start_new_session=True,
                )
            assert self._process.stdin and self._process.stdout
            print(json.dumps([job, dict(environment), log.name]), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
            status = int(answer) if answer else self._process.wait()
            return status, Path(log.name).read_text(encoding="utf-8", errors="replace")

    def close(self) -> None:
        if self._process:
            with suppress(OSError):
                self._process.communicate()


def serve() -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # as in a new kernel, a user's files must not hide the standard library
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # keep what libraries print out of the answers
    with quick_imports():
        import numpy as np
        import torch

        from wrlib.study import kernel

        kernel.skip_slow_grammar()
        for name in PRELOADED:
            importlib.import_module(name)
    for request in sys.stdin:
        job, environment, log = json.loads(request)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers, flush=True)
            continue
        answers.close()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
        os.dup2(1, 2)
        os.environ.update(environment)
        np.random.seed()  # otherwise all runs would draw the same unseeded numbers
        torch.seed()
        os._exit(kernel.run(job, fork=True))
    os._exit(0)  # tearing PyTorch down takes a second


if __name__ == "__main__":
    serve()
