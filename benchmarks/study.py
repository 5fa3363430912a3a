"""The demonstration of `make study`, beside that of an earlier commit. Each starts with an empty cache.

Usage: study.py COMMIT
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from timing import seconds

from wrlib.io.compute import choose_compute

ROOT = Path(__file__).resolve().parents[1]


def run_demo(code: Path, scratch: Path) -> None:
    command = [
        sys.executable,
        "-m",
        "wrlib",
        "run",
        "params/demo.yml",
        "--jobs",
        "2",
        "--out",
        scratch / "study",
    ]
    environment = os.environ | {"PYTHONPATH": str(code), "XDG_CACHE_HOME": str(scratch / "cache")}
    subprocess.run(command, cwd=code, env=environment, check=True, capture_output=True)


def main() -> None:
    (commit,) = sys.argv[1:]
    print(choose_compute())
    with tempfile.TemporaryDirectory() as name:
        scratch, taken = Path(name), []
        subprocess.run(["git", "archive", "--output", scratch / "code.tar", commit], cwd=ROOT, check=True)
        with tarfile.open(scratch / "code.tar") as archive:
            archive.extractall(scratch / "code", filter="data")
        for label, code in {commit: scratch / "code", "now": ROOT}.items():
            own = scratch / str(len(taken))
            taken.append(seconds(partial(run_demo, code, own)))
            finished = len(list(own.glob("study/runs/*/result.json")))
            print(f"{label}: {finished} runs and their report in {taken[-1]:.0f} s", flush=True)
    print(f"{taken[0] / taken[1]:.2f}× as fast")


if __name__ == "__main__":
    main()
