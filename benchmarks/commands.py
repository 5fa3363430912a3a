"""Time each command and public function that works on scans, against importing PyTorch.

Usage: commands.py FOLDER

FOLDER holds the pages of known writers, as `wrlib evaluate` reads them. `update_index` and `evaluate_folder` are timed
through their commands.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from timing import in_turns, seconds

import wrlib


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def main(folder: Path, scratch: Path) -> None:
    (importing,) = in_turns({"import": partial(python, "-c", "import torch")}, 3).values()
    print(f"{importing:7.2f} s  importing PyTorch")

    def timed(title: str, work: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        results = []
        took = seconds(lambda: results.append(work(*arguments, **keywords)))
        print(f"{took:7.2f} s {took / importing:6.1f}×  {title}", flush=True)
        return results[0]

    def call(name: str, *arguments: object, **keywords: object) -> Any:
        return timed(name, getattr(wrlib, name), *arguments, **keywords)

    pages = call("read_collection", folder)
    first, last, index, known = pages[0].path, pages[-1].path, scratch / "index", scratch / "known.csv"
    pd.DataFrame({"file": page.name, "writer": page.writer} for page in pages[::3]).to_csv(known, index=False)
    timed(f"index, {len(pages)} new pages", python, "-m", "wrlib", "index", folder, "--out", index)
    commands = {
        "index, nothing new": [folder, "--out", index],
        "search": [index, first],
        "compare": [first, last, "--index", index],
        "group": [index],
        "group --in-order": [index, "--in-order"],
        "attribute": [index, "--labels", known],
    }
    for number, (title, arguments) in enumerate(commands.items()):
        command = "-m", "wrlib", title.split()[0].rstrip(","), *arguments
        timed(title, python, *command)
        timed(f"{title}, with --html", python, *command, "--html", scratch / f"{number}.html")
    timed("evaluate", python, "-m", "wrlib", "evaluate", folder)

    call("read_scan", pages[0])
    dense = call("load_retriever", "dense")
    (gallery,) = call("adapt_to_gallery", dense, call("embed_collection", dense, pages))
    scores = call("score_collection", gallery)
    plain = call("retrieval_scores", gallery.embeddings, [page.writer for page in gallery.pages])
    call("compare_scores", scores, plain)
    opened = call("open_index", index)
    call("search_index", opened, first)
    call("compare_pages", first, last)
    call("group_pages", opened)
    call("attribute_pages", opened, known)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
