"""Time `wrlib index` against OpenCV's SIFT on the same scans, and `wrlib search` against importing PyTorch.

Usage: indexing.py INDEX FOLDER...

The folders are copied into one folder, which is indexed into INDEX. INDEX must not exist yet.
"""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
from timing import in_turns, seconds

from wrlib.io.compute import choose_compute
from wrlib.pages.collections import list_files


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def sift(path: Path) -> None:
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    _, binary = cv2.threshold(grey, 0, 255, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    cv2.SIFT.create().detectAndCompute(binary, None)


def main() -> None:
    index, *folders = map(Path, sys.argv[1:])
    scans = index.with_name(f"{index.name}-scans")
    for folder in folders:
        shutil.copytree(folder, scans / folder.name)
    files = [scans / name for name in list_files(scans)]
    print(choose_compute())
    ours = seconds(partial(python, "-m", "wrlib", "index", scans, "--out", index))
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        theirs = seconds(lambda: list(pool.map(sift, files)))
    print(f"{len(files)} scans: index {ours:.0f} s, SIFT {theirs:.0f} s, {theirs / ours:.2f}× as fast")

    rivals = {
        "search": partial(python, "-m", "wrlib", "search", index, files[len(files) // 2]),
        "import": partial(python, "-c", "import torch"),
    }
    search, importing = in_turns(rivals, 5).values()
    print(f"search {search:.2f} s, import torch {importing:.2f} s, {search / importing:.2f}× its time")


if __name__ == "__main__":
    main()
