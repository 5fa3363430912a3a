"""Execute a study's runs, several at a time on this machine or as jobs on a SLURM cluster.

Each run is one notebook in a process of its own (see `kernel`). Its folder is locked meanwhile, so two runners
can share a study.
"""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from wrlib.io.files import write_text
from wrlib.study.forking import ForkServer
from wrlib.study.kernel import ERROR_MARKER, kill_descendants
from wrlib.study.private_paths import hide_paths
from wrlib.study.results import FAILED_FILE, NOTEBOOK_FILE, RESULT_FILE, REUSED_FILE, SKIPPED_FILE

# The notebook writes its result under this name. The file is renamed only once the executed notebook is saved too.
PENDING_FILE = "result.pending.json"
SKIPPED_ERRORS = "WeightsUnavailable", "DataMissing"  # these skip an optional run, and fail any other
KILL_WAIT_SECONDS = 600  # longer than SLURM waits between SIGTERM and SIGKILL
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


class Job(NamedTuple):
    notebook: Path
    parameters: dict[str, Any]
    folder: Path
    optional: bool = False  # if true, a run whose weights or data are missing is skipped, not failed
    processes: int = 1  # above 1, torchrun starts the processes, one for each GPU


class Outcome(NamedTuple):
    state: str  # "finished", "skipped" or "failed"
    cause: str = ""


def execute_run(
    job: Job,
    environment: Mapping[str, str] | None = None,
    wait: bool = True,
    server: ForkServer | None = None,
) -> Outcome:
    """Start or resume one run. Without `wait`, raise filelock.Timeout if another runner is executing it."""
    folder = job.folder
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock", blocking=wait):
        if (folder / RESULT_FILE).exists() and not (folder / REUSED_FILE).exists():
            return Outcome("finished")
        for name in (RESULT_FILE, REUSED_FILE, FAILED_FILE, SKIPPED_FILE, PENDING_FILE):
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
        skipped = job.optional and cause.startswith(SKIPPED_ERRORS)
        with suppress(OSError):  # a full disk may be the cause
            write_text(
                folder / (SKIPPED_FILE if skipped else FAILED_FILE), hide_paths(cause, parameters) + "\n"
            )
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
    """Return why the notebook failed, or "" if it ran to its end. With `pdf`, figures are kept as PDF too."""
    parameters = {
        name: str(value) if isinstance(value, Path) else value for name, value in parameters.items()
    }
    job = {"notebook": str(notebook), "output": str(output), "parameters": parameters, "pdf": pdf}
    job["runner"] = os.getpid()
    inline_plots = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    environment = {**os.environ, **inline_plots, **(environment or {})}
    status, printed = server.run(job, environment) if server else _in_new_process(job, environment, processes)
    if status == 0:
        return ""
    for line in printed.splitlines():
        if line.startswith(ERROR_MARKER):
            return json.loads(line.removeprefix(ERROR_MARKER))
    return f"the process ended with status {status}: {printed.strip()[-500:]}"


def _in_new_process(job: dict[str, Any], environment: Mapping[str, str], processes: int) -> tuple[int, str]:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
    ended = subprocess.run(
        [sys.executable, *(torchrun if processes > 1 else []), "-m", "wrlib.study.kernel", json.dumps(job)],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # Ctrl-C reaches only the runner, and this process then ends by itself
    )
    return ended.returncode, ended.stdout + ended.stderr


def worker_environments(
    workers: int, cores: int, gpus: Sequence[str], processes: int = 1
) -> list[dict[str, str]]:
    """Return the variables that give each worker its share of the cores and GPUs. Workers may share a GPU."""
    environments = []
    for worker in range(workers):
        threads = str(max(1, (cores + worker) // workers // processes))
        environment = dict.fromkeys(THREAD_VARIABLES, threads)
        if gpus:
            own = (gpus[(worker * processes + place) % len(gpus)] for place in range(processes))
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        environments.append(environment)
    return environments


def run_locally(jobs: Sequence[Job], workers: int) -> Iterator[tuple[Job, Outcome]]:
    """Execute `workers` runs at a time, and yield each as it ends."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count, processes = torch.cuda.device_count(), jobs[0].processes
    gpus = visible.split(",")[:count] if visible else [str(gpu) for gpu in range(count)]
    if any(str(job.parameters.get("device")).startswith("cuda:") for job in jobs):
        gpus = []  # $CUDA_VISIBLE_DEVICES would renumber the GPU that the user named
    if 0 < len(gpus) < processes:
        raise ValueError(f"--gpus-per-run is {processes}, but this machine has {len(gpus)}")
    forks = sys.platform == "linux" and not count and processes == 1 and len(jobs) > workers
    waiting: queue.SimpleQueue[tuple[Job, bool]] = queue.SimpleQueue()
    ended: queue.SimpleQueue[tuple[Job, Outcome]] = queue.SimpleQueue()
    for job in jobs:
        waiting.put((job, False))

    def work(environment: dict[str, str]) -> None:
        server = ForkServer() if forks else None
        while True:
            try:
                job, wait = waiting.get_nowait()
                ended.put((job, execute_run(job, environment, wait, server)))
            except queue.Empty:
                if server:
                    server.close()
                return
            except filelock.Timeout:  # another runner holds this run, so retry it last
                waiting.put((job, True))
            except Exception as error:
                ended.put((job, Outcome("failed", f"{type(error).__name__}: {error}")))

    # PyTorch's own count respects $OMP_NUM_THREADS and the cores that a cluster allots.
    for environment in worker_environments(min(workers, len(jobs)), torch.get_num_threads(), gpus, processes):
        threading.Thread(target=work, args=(environment,), daemon=True).start()
    for _ in jobs:
        yield ended.get()


class _SlurmTask:
    """Executes one run on a node. submitit calls `checkpoint` when the job is preempted or times out."""

    def __call__(self, job: Job) -> Outcome:
        # Preemption sends SIGTERM to the notebook too. That is no failure of the run, so wait to be requeued.
        ending = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: ending.set())
        outcome = execute_run(job)
        if outcome.state == "failed" and ending.wait(2):
            time.sleep(KILL_WAIT_SECONDS)
        return outcome

    def checkpoint(self, job: Job) -> Any:
        """Queue the job again. It will resume from the checkpoints in the run's folder."""
        import submitit

        kill_descendants()
        return submitit.helpers.DelayedSubmission(self, job)


def run_on_slurm(
    jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Outcome]]:
    """Submit the runs as one job array, and yield each as it ends."""
    from wrlib.io.cluster import map_on_slurm  # needs submitit, which is optional

    for job, ended in map_on_slurm(_SlurmTask(), jobs, settings, logs):
        yield job, Outcome("failed", str(ended)) if isinstance(ended, ChildProcessError) else ended
