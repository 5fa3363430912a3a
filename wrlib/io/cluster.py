"""Run jobs on a SLURM cluster, through submitit. `wrlib run --slurm` and `wrlib index --slurm` use this."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from wrlib.io.plugins import not_among
from wrlib.io.settings import converted

try:
    import submitit
except ImportError:
    raise ValueError("--slurm needs submitit: install wrlib with its extra `slurm`") from None

Work = TypeVar("Work")
Done = TypeVar("Done")
DEFAULTS = {"name": "wrlib", "timeout_min": 240, "cpus_per_task": 2}
WHOLE = pydantic.NonNegativeInt
# The settings that --slurm accepts, with their types. submitit takes those in OWN_SETTINGS by these names, and the
# others with the prefix "slurm_".
OWN_SETTINGS = {
    "timeout_min": WHOLE,
    "mem_gb": pydantic.PositiveFloat,
    "cpus_per_task": WHOLE,
    "gpus_per_node": WHOLE,
    "name": str,
}
SETTINGS = OWN_SETTINGS | dict.fromkeys(("partition", "account", "qos", "constraint", "gres", "exclude"), str)
SETTINGS |= {"array_parallelism": WHOLE, "signal_delay_s": WHOLE, "cluster": str}
# A job in any other state may yet run. That includes SUSPENDED and CONFIGURING, which submitit treats as ended.
END_STATE = re.compile("BOOT_FAIL|CANCELLED|COMPLETED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|TIMEOUT")
QUEUE_SECONDS = 15  # the time between two calls of squeue
MAX_TIMEOUTS = 100  # how often a job that runs out of time is queued again


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the --slurm settings as numbers or text, or raise if a name or a value is wrong."""
    checked = {}
    for name, value in settings.items():
        if name not in SETTINGS:
            raise ValueError(f"--slurm: the setting {not_among(name, SETTINGS)}")
        try:
            checked[name] = converted(value, SETTINGS[name])
        except ValueError as error:
            raise ValueError(f"--slurm: {name} = {value!r}: {error}") from None
    return checked


def map_on_slurm(
    work: Callable[[Work], Done], jobs: Sequence[Work], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Work, Done | ChildProcessError]]:
    """Submit `work(job)` for each job, and yield each job as it ends, with its result or an error.

    If `work` has submitit's method `checkpoint`, a job that is preempted or times out is queued again. With the
    setting `cluster=local`, the jobs run as processes on this machine, without SLURM.
    """
    settings = checked_settings({**DEFAULTS, **settings})
    cluster = settings.pop("cluster", "slurm")
    named = {name if name in OWN_SETTINGS else f"slurm_{name}": value for name, value in settings.items()}
    # In SLURM 22.05 to 23.11, srun does not inherit --cpus-per-task from sbatch, and would use one core.
    named["slurm_setup"] = [f"export SRUN_CPUS_PER_TASK={named['cpus_per_task']}"]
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
    array = jobs[0].job_id.partition("_")[0]
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T", f"--jobs={array}"]
    with suppress(OSError, subprocess.TimeoutExpired):
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
        # "Invalid job id" is a valid answer: the whole array has ended and left the queue.
        if not answer.returncode or "Invalid job id" in answer.stderr:
            states = {words[0]: words[-1] for words in map(str.split, answer.stdout.splitlines()) if words}
            return {job.job_id for job in jobs if END_STATE.match(states.get(job.job_id, "COMPLETED"))}
    return {job.job_id for job in jobs if END_STATE.match(job.state)}


def _result(submitted: Any, logs: Path) -> Any:
    """Return an ended job's result, or a `ChildProcessError` that says why it has none."""
    submitted.done()  # as a side effect, this refreshes the folder listing on a network disk
    if not submitted.paths.result_pickle.exists():  # `exception()` would block until sacct reports the end
        state = "" if submitted.state == "UNKNOWN" else f" ({submitted.state})"
        return ChildProcessError(f"the job {submitted.job_id} ended without a result{state}. See {logs}.")
    cause = submitted.exception()
    return ChildProcessError(f"{cause} See {logs}.") if cause else submitted.result()
