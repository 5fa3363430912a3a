"""Run jobs on this machine, several at a time, each on its own share of the cores and GPUs."""

import os
import queue
import sys
import threading
from collections.abc import Iterator, Sequence

import filelock

from wrlib.study.execute import Job, Outcome, execute_run
from wrlib.study.forking import ForkServer


def shares(workers: int, cores: int, gpus: Sequence[str], processes: int = 1) -> list[dict[str, str]]:
    """The environment of each worker. With more workers than GPUs, the GPUs are dealt round."""
    environments = []
    for worker in range(workers):
        threads = str(max(1, (cores + worker) // workers // processes))
        environment = dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), threads
        )
        if gpus:
            own = (gpus[(worker * processes + place) % len(gpus)] for place in range(processes))
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        environments.append(environment)
    return environments


def run_locally(jobs: Sequence[Job], workers: int) -> Iterator[tuple[Job, Outcome]]:
    """Yield each job as it ends."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count, processes = torch.cuda.device_count(), jobs[0].processes
    gpus = visible.split(",")[:count] if visible else [str(gpu) for gpu in range(count)]
    if any(str(job.parameters.get("device")).startswith("cuda:") for job in jobs):
        gpus = []  # dealing the GPUs out would renumber them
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
            except filelock.Timeout:  # another runner has it: do the rest first, and then wait for it
                waiting.put((job, True))
            except Exception as error:
                ended.put((job, Outcome("failed", f"{type(error).__name__}: {error}")))

    # PyTorch's own count respects $OMP_NUM_THREADS and the cores that a cluster allots.
    for environment in shares(min(workers, len(jobs)), torch.get_num_threads(), gpus, processes):
        threading.Thread(target=work, args=(environment,), daemon=True).start()
    for _ in jobs:
        yield ended.get()
