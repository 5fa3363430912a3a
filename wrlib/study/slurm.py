"""Run jobs on a SLURM cluster, through submitit. A job that is preempted or times out is queued again."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wrlib.io.choices import not_among
from wrlib.study.execute import Job, Outcome, execute_run
from wrlib.study.kernel import kill_descendants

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


def run_on_slurm(
    jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job as it ends. The setting `cluster=local` runs the same code without SLURM."""
    settings = {name: int(value) if str(value).isdecimal() else value for name, value in settings.items()}
    cluster = settings.pop("cluster", "slurm")
    for name in settings:
        if name not in (*OWN_SETTINGS, *SBATCH_SETTINGS):
            raise ValueError(f"--slurm: the setting {not_among(name, (*OWN_SETTINGS, *SBATCH_SETTINGS))}")
    named = {name if name in OWN_SETTINGS else f"slurm_{name}": value for name, value in settings.items()}
    try:
        executor = submitit.AutoExecutor(logs, cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(**{"name": "wrlib", **DEFAULTS, **named})
        running = list(zip(jobs, executor.map_array(Resumable(), jobs), strict=True))
    except RuntimeError as error:
        raise OSError(f"--slurm: the jobs could not be submitted: {error}") from None
    try:
        while running:
            time.sleep(1)
            for job, submitted in [pair for pair in running if pair[1].done()]:
                running.remove((job, submitted))
                cause = submitted.exception()
                yield job, Outcome("failed", f"{cause} See {logs}.") if cause else submitted.result()
    finally:
        for _, submitted in running:
            submitted.cancel(check=False)
