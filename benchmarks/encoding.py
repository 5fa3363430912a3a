"""Time the dense retriever from files to embeddings against OpenCV's SIFT, and measure the speed of indexing.

Neither method uses a cache. Any arguments are further folders of whole scans to index.
"""

import sys
import tempfile
from pathlib import Path

import cv2
from timing import in_turns, seconds

from wrlib.datasets.storage import data_root
from wrlib.dense import load_dense
from wrlib.io.compute import choose_compute
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import list_pages
from wrlib.pages.scans import Page
from wrlib.retrieval.retriever import embed_collection
from wrlib.sampling.patches import create_sift
from wrlib.search.indexing import update_index


def sift(page: Page) -> int:
    return len(create_sift().detectAndCompute(cv2.imread(str(page.path), cv2.IMREAD_GRAYSCALE), None)[0])


def main() -> None:
    pages = list_pages(data_root() / "hands/binary/test")
    rivals = {
        "dense": lambda: embed_collection(load_dense().including_print(), pages, strict=True),
        "SIFT, with OpenCV's own threads": lambda: list(map(sift, pages)),
        "SIFT, a page for each core": lambda: list(parallel_map(sift, pages, most_workers=None)),
    }
    times = in_turns(rivals, rounds=1, warm_up=0)
    print(choose_compute())
    for name, time in times.items():
        print(f"{name}: {time:.1f} s for {len(pages)} crops, {time / times['dense']:.1f}× the time of dense")
    for folder in (data_root() / "hands/grey/test", *map(Path, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as index:
            time = seconds(lambda: update_index(folder, Path(index)))  # noqa: B023 (called at once)
        print(f"indexing {folder}: {len(list_pages(folder)) / time:.1f} pages/s")


if __name__ == "__main__":
    main()
