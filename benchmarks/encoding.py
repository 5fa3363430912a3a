"""The dense retriever from files to embeddings, beside OpenCV's SIFT alone; and pages indexed a second.

Neither keeps a cache. A further argument names a folder of whole scans to index.
"""

import sys
import tempfile
from pathlib import Path

import cv2
from timing import in_turns, seconds

from wrlib.io.compute import choose_compute
from wrlib.io.download import data_root
from wrlib.io.parallel import parallel_map
from wrlib.pages.collections import list_pages
from wrlib.pages.scans import Page
from wrlib.retrieval.evaluate import embed_pages
from wrlib.sampling.patches import create_sift
from wrlib.search import update_index


def sift(page: Page) -> int:
    return len(create_sift().detectAndCompute(cv2.imread(str(page.path), cv2.IMREAD_GRAYSCALE), None)[0])


def main() -> None:
    pages = list_pages(data_root() / "hands/binary/test")
    rivals = {
        "dense": lambda: embed_pages(pages),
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
