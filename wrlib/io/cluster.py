"""Run jobs on a SLURM cluster, through submitit."""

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
# In any other state, such as SUSPENDED or CONFIGURING, a job may yet run. submitit takes those two for ends.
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
QUEUE_SECONDS = 15  # between two questions to SLURM
MAX_TIMEOUTS = 100
WHOLE_NUMBERS = ("timeout_min", "cpus_per_task", "gpus_per_node", "array_parallelism", "signal_delay_s")


def check_names(settings: Iterable[str]) -> None:
    for name in settings:
        if name not in (*OWN_SETTINGS, *SBATCH_SETTINGS, "cluster"):
            raise ValueError(f"--slurm: the setting {not_among(name, (*OWN_SETTINGS, *SBATCH_SETTINGS))}")


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    check_names(settings)
    checked = {}
    for name, value in settings.items():
        try:
            kind = (
                pydantic.NonNegativeInt
                if name in WHOLE_NUMBERS
                else pydantic.PositiveFloat
                if name == "mem_gb"
                else None
            )
            checked[name] = converted(value, kind) if kind else plain(value, as_text=True)
        except ValueError as error:
            raise ValueError(f"--slurm: {name} = {value!r}: {error}") from None
    return checked


def map_on_slurm(
    work: Callable[[Job], Done], jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Done | ChildProcessError]]:
    """Yield each job as it ends, with its result or why it has none. `cluster=local` does without SLURM.

    If `work` has submitit's method `checkpoint`, a job that is preempted or times out is queued again.
    """
    check_names(settings := dict(settings))
    cluster = settings.pop("cluster", "slurm")
    named = {name if name in OWN_SETTINGS else f"slurm_{name}": value for name, value in settings.items()}
    try:
        executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(**{"name": "wrlib", **DEFAULTS, **named})
        running = list(zip(jobs, executor.map_array(work, jobs), strict=True))
    except RuntimeError as error:
        raise OSError(f"--slurm: the jobs could not be submitted: {error}") from None
    try:
        asked, suspects = time.monotonic(), set()
        while running:
            time.sleep(1)
            gone: set[str] = set()
            if time.monotonic() - asked >= QUEUE_SECONDS:
                # It must be so twice: a job may be just about to be queued again, or its result on its way.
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
    """The ids of the jobs that will not run again. The queue is asked first, since accounting is optional."""
    if not isinstance(jobs[0], submitit.SlurmJob):
        return {job.job_id for job in jobs if job.done()}
    states = _queue_states(jobs[0].job_id.partition("_")[0])
    if states is None:
        return {job.job_id for job in jobs if job.state.startswith(END_STATES)}
    return {job.job_id for job in jobs if states.get(job.job_id, "COMPLETED").startswith(END_STATES)}


def _queue_states(array: str) -> dict[str, str] | None:
    """The state of each job of the array that SLURM still knows, or None if it does not answer."""
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T", f"--jobs={array}"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if (
        answer.returncode and "Invalid job id" not in answer.stderr
    ):  # which it says of a job that it has forgotten
        return None
    return {words[0]: words[-1] for words in map(str.split, answer.stdout.splitlines()) if words}


def _result(submitted: Any, logs: Path) -> Any:
    submitted.done()  # which refreshes a network disk's listing
    if not submitted.paths.result_pickle.exists():  # `exception` would wait for accounting to report the end
        state = "" if submitted.state == "UNKNOWN" else f" ({submitted.state})"
        return ChildProcessError(f"the job {submitted.job_id} ended without a result{state}. See {logs}.")
    cause = submitted.exception()
    return ChildProcessError(f"{cause} See {logs}.") if cause else submitted.result()
