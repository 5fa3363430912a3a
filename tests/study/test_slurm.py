"""Waiting for SLURM, whose commands are replaced by scripts."""

import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit

from wrlib.io import cluster
from wrlib.study import slurm
from wrlib.study.execute import Job, Outcome

FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
SILENT = "exit 1"


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """Of one job, with these commands. It delivers its result on the tenth look, unless it is given up first."""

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
        ((_, ended),) = slurm.run_on_slurm(
            [Job(Path("n.ipynb"), {}, tmp_path / "run")], {}, tmp_path / "logs"
        )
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
    from wrlib.io.settings import parse_settings

    given = parse_settings(["account=007", "timeout_min=060"])
    assert slurm.checked_settings(given) == {"account": "007", "timeout_min": 60}
