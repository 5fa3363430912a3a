"""What is submitted to SLURM, whose commands are replaced by scripts. tests/study/test_slurm.py covers the waiting."""

import os

import pytest

from wrlib.io.cluster import map_on_slurm


@pytest.mark.parametrize(("settings", "cores"), [({}, "2"), ({"cpus_per_task": 8}, "8")])
def test_srun_is_told_how_many_cores_the_job_has(tmp_path, monkeypatch, settings, cores):
    # This sbatch runs the batch script at once, and then fails, so that nothing waits for a result.
    scripts = {"sbatch": 'bash "$1"; exit 1', "srun": f"echo $SRUN_CPUS_PER_TASK > '{tmp_path}/cores'"}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(OSError, match="could not be submitted"):
        list(map_on_slurm(abs, [1], settings, tmp_path / "logs"))
    assert (tmp_path / "cores").read_text().strip() == cores
