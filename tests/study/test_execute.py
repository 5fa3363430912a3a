"""Sharing out a machine, and waiting for SLURM, whose commands are replaced by scripts."""

import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit

from wrlib.io import cluster
from wrlib.io.settings import parse_settings
from wrlib.study.execute import Job, Outcome, run_on_slurm, worker_environments

FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
SILENT = "exit 1"


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """Run one job, with these scripts as squeue and sacct. Its result appears when it is polled the tenth time."""

    def run(squeue, sacct):
        scripts = {
            "sbatch": "echo Submitted batch job 7",
            "squeue": squeue,
            "sacct": sacct,
            "scancel": "",
            "srun": "",
        }
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        looks = []

        def sleep(_):
            looks.append(1)
            if len(looks) == 10:
                (tmp_path / "logs/7_0_result.pkl").write_bytes(pickle.dumps(("success", Outcome("finished"))))

        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setattr(submitit.SlurmJob, "watcher", type(submitit.SlurmJob.watcher)())
        monkeypatch.setattr(cluster, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: 60 * len(looks)))
        ((_, ended),) = run_on_slurm([Job(Path("n.ipynb"), {}, tmp_path / "run")], {}, tmp_path / "logs")
        return ended

    return run


def accounted(state):
    return f"echo 'JobID|State|NodeList'; echo '7|{state}|node'"


@pytest.mark.parametrize("state", ["SUSPENDED", "CONFIGURING"])
@pytest.mark.parametrize("answers", [True, False])
def test_a_job_that_may_yet_run_is_waited_for(outcome, state, answers):
    assert outcome(f"echo 7 {state}" if answers else SILENT, accounted(state)) == Outcome("finished")


@pytest.mark.parametrize(
    ("squeue", "sacct"),
    [(FORGOTTEN, SILENT), ("", SILENT), ("echo 7 CANCELLED", SILENT), (SILENT, accounted("CANCELLED by 0"))],
)
def test_a_killed_job_fails_with_or_without_accounting(outcome, squeue, sacct):
    assert "ended without a result" in outcome(squeue, sacct).cause


def test_an_accounts_name_keeps_its_zeros():
    given = parse_settings(["account=007", "timeout_min=060"])
    assert cluster.checked_settings(given) == {"account": "007", "timeout_min": 60}


def test_workers_share_out_cores_and_gpus():
    environments = worker_environments(3, 8, ["4", "5"])
    assert [(e["OMP_NUM_THREADS"], e["CUDA_VISIBLE_DEVICES"]) for e in environments] == [
        ("2", "4"),
        ("3", "5"),
        ("3", "4"),
    ]
