"""Run jobs on a SLURM cluster, through submitit. A job that is preempted or times out is queued again."""

import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wrlib.io.choices import not_among
from wrlib.io.yaml_text import plain
from wrlib.study.execute import Job, Outcome, execute_run
from wrlib.study.kernel import kill_descendants
from wrlib.study.parameter_types import Positive, Whole
from wrlib.study.values import converted

try:
    import submitit
except ImportError:
    raise ValueError("--slurm needs submitit: install wrlib with its extra `slurm`") from None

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
WHOLE_NUMBERS = ("timeout_min", "cpus_per_task", "gpus_per_node", "array_parallelism", "signal_delay_s")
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
KILL_WAIT_SECONDS = 600  # longer than SLURM waits between SIGTERM and SIGKILL


class Resumable:
    def __call__(self, job: Job) -> Outcome:
        # Preemption sends SIGTERM to the notebook too. Its failure is no result: SLURM will start the job again.
        ending = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: ending.set())
        outcome = execute_run(job)
        if outcome.state == "failed" and ending.wait(2):
            time.sleep(KILL_WAIT_SECONDS)
        return outcome

    def checkpoint(self, job: Job) -> Any:
        """Called by submitit when the job is about to be killed. The run's folder already holds its state."""
        kill_descendants()
        return submitit.helpers.DelayedSubmission(self, job)


def checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    checked = {}
    for name, value in settings.items():
        if name not in (*OWN_SETTINGS, *SBATCH_SETTINGS, "cluster"):
            raise ValueError(f"--slurm: the setting {not_among(name, (*OWN_SETTINGS, *SBATCH_SETTINGS))}")
        try:
            kind = Whole if name in WHOLE_NUMBERS else Positive if name == "mem_gb" else None
            checked[name] = converted(value, kind) if kind else plain(value, as_text=True)
        except ValueError as error:
            raise ValueError(f"--slurm: {name} = {value!r}: {error}") from None
    return checked


def run_on_slurm(
    jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job as it ends. The setting `cluster=local` runs the same code without SLURM."""
    settings = checked_settings(settings)
    cluster = settings.pop("cluster", "slurm")
    named = {name if name in OWN_SETTINGS else f"slurm_{name}": value for name, value in settings.items()}
    try:
        executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(**{"name": "wrlib", **DEFAULTS, **named})
        running = list(zip(jobs, executor.map_array(Resumable(), jobs), strict=True))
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
                    yield job, _outcome(submitted, logs)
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


def _outcome(submitted: Any, logs: Path) -> Outcome:
    submitted.done()  # which refreshes a network disk's listing
    if not submitted.paths.result_pickle.exists():  # `exception` would wait for accounting to report the end
        state = "" if submitted.state == "UNKNOWN" else f" ({submitted.state})"
        return Outcome("failed", f"the job {submitted.job_id} ended without a result{state}. See {logs}.")
    cause = submitted.exception()
    return Outcome("failed", f"{cause} See {logs}.") if cause else submitted.result()
