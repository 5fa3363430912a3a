"""Run jobs on a SLURM cluster, through submitit. `wrlib run --slurm` and `wrlib index --slurm` use this."""

import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from wrlib.io.plugins import not_among
from wrlib.io.settings import converted, plain

try:
    import submitit
except ImportError:
    raise ValueError("--slurm needs submitit: install wrlib with its extra `slurm`") from None

Job = TypeVar("Job")
Done = TypeVar("Done")
DEFAULTS = {"timeout_min": 240, "cpus_per_task": 2}
# The settings that --slurm accepts. submitit takes the first as they are, and the second with the prefix "slurm_".
OWN_SETTINGS = ("timeout_min", "mem_gb", "cpus_per_task", "gpus_per_node", "name")
SBATCH_SETTINGS = (
    "partition",
    "account",
    "qos",
    "constraint",
    "gres",
    "exclude",
    "array_parallelism",
    "signal_delay_s",
)
# A job in any other state may yet run. That includes SUSPENDED and CONFIGURING, which submitit treats as ended.
END_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "TIMEOUT",
)
QUEUE_SECONDS = 15  # the time between two calls of squeue
MAX_TIMEOUTS = 100  # how often a job that runs out of time is queued again
WHOLE_NUMBERS = ("timeout_min", "cpus_per_task", "gpus_per_node", "array_parallelism", "signal_delay_s")
NUMBER_TYPES = dict.fromkeys(WHOLE_NUMBERS, pydantic.NonNegativeInt) | {"mem_gb": pydantic.PositiveFloat}


def _check_names(settings: Iterable[str]) -> None:
    for name in settings:
        if name not in (*OWN_SETTINGS, *SBATCH_SETTINGS, "cluster"):
            raise ValueError(f"--slurm: the setting {not_among(name, (*OWN_SETTINGS, *SBATCH_SETTINGS))}")


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the --slurm settings as numbers or text, or raise if a name or a value is wrong."""
    _check_names(settings)
    checked = {}
    for name, value in settings.items():
        try:
            kind = NUMBER_TYPES.get(name)
            checked[name] = converted(value, kind) if kind else plain(value, as_text=True)
        except ValueError as error:
            raise ValueError(f"--slurm: {name} = {value!r}: {error}") from None
    return checked


def map_on_slurm(
    work: Callable[[Job], Done], jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Done | ChildProcessError]]:
    """Submit `work(job)` for each job, and yield each job as it ends, with its result or an error.

    If `work` has submitit's method `checkpoint`, a job that is preempted or times out is queued again. With the
    setting `cluster=local`, the jobs run as processes on this machine, without SLURM.
    """
    _check_names(settings := dict(settings))
    cluster = settings.pop("cluster", "slurm")
    named = {name if name in OWN_SETTINGS else f"slurm_{name}": value for name, value in settings.items()}
    named = {"name": "wrlib", **DEFAULTS, **named}
    # In SLURM 22.05 to 23.11, srun does not inherit --cpus-per-task from sbatch, and would use one core.
    named["slurm_setup"] = [f"export SRUN_CPUS_PER_TASK={int(named['cpus_per_task'])}"]
    try:
        executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(**named)
        running = list(zip(jobs, executor.map_array(work, jobs), strict=True))
    except RuntimeError as error:
        raise OSError(f"--slurm: the jobs could not be submitted: {error}") from None
    try:
        asked, suspects = time.monotonic(), set()
        while running:
            time.sleep(1)
            gone: set[str] = set()
            if time.monotonic() - asked >= QUEUE_SECONDS:
                # Give a job up only if it is seen as ended twice in a row. It may be about to be queued again,
                # or its result file may not yet be visible on this node.
                ended = _ended([submitted for _, submitted in running])
                asked, suspects, gone = time.monotonic(), ended, ended & suspects
            for job, submitted in list(running):
                if submitted.job_id in gone or submitted.paths.result_pickle.exists():
                    running.remove((job, submitted))
                    yield job, _result(submitted, logs)
    finally:
        for _, submitted in running:
            submitted.cancel(check=False)


def _ended(jobs: Sequence[Any]) -> set[str]:
    """Return the ids of the jobs that have ended. squeue is asked first, since not every cluster has sacct."""
    if not isinstance(jobs[0], submitit.SlurmJob):
        return {job.job_id for job in jobs if job.done()}
    states = _queue_states(jobs[0].job_id.partition("_")[0])
    if states is None:
        return {job.job_id for job in jobs if job.state.startswith(END_STATES)}
    return {job.job_id for job in jobs if states.get(job.job_id, "COMPLETED").startswith(END_STATES)}


def _queue_states(array: str) -> dict[str, str] | None:
    """Return the state of each job of the array that squeue still lists, or None if squeue does not answer."""
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T", f"--jobs={array}"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return None
    # "Invalid job id" is a valid answer: the whole array has ended and left the queue.
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return None
    return {words[0]: words[-1] for words in map(str.split, answer.stdout.splitlines()) if words}


def _result(submitted: Any, logs: Path) -> Any:
    """Return an ended job's result, or a `ChildProcessError` that says why it has none."""
    submitted.done()  # as a side effect, this refreshes the folder listing on a network disk
    if not submitted.paths.result_pickle.exists():  # `exception` would wait for accounting to report the end
        state = "" if submitted.state == "UNKNOWN" else f" ({submitted.state})"
        return ChildProcessError(f"the job {submitted.job_id} ended without a result{state}. See {logs}.")
    cause = submitted.exception()
    return ChildProcessError(f"{cause} See {logs}.") if cause else submitted.result()
