"""Execute a study's runs on a SLURM cluster. A run that is preempted or times out is queued again."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wrlib.io.cluster import checked_settings, map_on_slurm, submitit
from wrlib.study.execute import Job, Outcome, execute_run
from wrlib.study.kernel import kill_descendants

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
    """Yield each run as it ends."""
    for job, ended in map_on_slurm(Resumable(), jobs, checked_settings(settings), logs):
        yield job, Outcome("failed", str(ended)) if isinstance(ended, ChildProcessError) else ended
