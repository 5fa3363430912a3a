"""The whole `wrlib index` command on a folder of scans, beside that of another checkout.

Usage: indexing.py FOLDER CHECKOUT
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import in_turns

from wrlib.io.compute import choose_compute
from wrlib.pages.collections import list_pages


def index(checkout: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as work:
        command = [sys.executable, "-m", "wrlib", "index", str(folder), "--out", "index"]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        subprocess.run(command, cwd=work, env=environment, check=True, capture_output=True)


def main() -> None:
    folder, other = (Path(argument).resolve() for argument in sys.argv[1:])
    checkouts = {"this checkout": Path(__file__).resolve().parents[1], "the other": other}
    times = in_turns({name: partial(index, path, folder) for name, path in checkouts.items()}, 1, warm_up=0)
    pages = len(list_pages(folder))
    print(choose_compute())
    for name, time in times.items():
        ratio = time / times["this checkout"]
        print(f"{name}: {time:.1f} s for {pages} pages, {ratio:.2f}× the time of this checkout")


if __name__ == "__main__":
    main()
