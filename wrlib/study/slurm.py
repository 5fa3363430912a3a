"""Execute a study's runs on a SLURM cluster. A run that is preempted or times out is queued again."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wrlib.io.cluster import (  # noqa: F401 (released programs find the constants here)
    DEFAULTS,
    MAX_TIMEOUTS,
    OWN_SETTINGS,
    SBATCH_SETTINGS,
    check_names,
    map_on_slurm,
    submitit,
)
from wrlib.io.yaml_text import plain
from wrlib.study.execute import Job, Outcome, execute_run
from wrlib.study.kernel import kill_descendants
from wrlib.study.parameter_types import Positive, Whole
from wrlib.study.values import converted

WHOLE_NUMBERS = ("timeout_min", "cpus_per_task", "gpus_per_node", "array_parallelism", "signal_delay_s")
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
    check_names(settings)
    checked = {}
    for name, value in settings.items():
        try:
            kind = Whole if name in WHOLE_NUMBERS else Positive if name == "mem_gb" else None
            checked[name] = converted(value, kind) if kind else plain(value, as_text=True)
        except ValueError as error:
            raise ValueError(f"--slurm: {name} = {value!r}: {error}") from None
    return checked


def run_on_slurm(
    jobs: Sequence[Job], settings: Mapping[str, Any], logs: Path
) -> Iterator[tuple[Job, Outcome]]:
    """Yield each run as it ends."""
    for job, ended in map_on_slurm(Resumable(), jobs, checked_settings(settings), logs):
        yield job, Outcome("failed", str(ended)) if isinstance(ended, ChildProcessError) else ended
