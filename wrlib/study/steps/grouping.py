"""Grouping measured against known hands, alone and with a reader's help, and at the size of a large archive."""

import hashlib
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from wrlib.io.files import cache_folder
from wrlib.io.outputs import write_csv
from wrlib.pages.scans import Page
from wrlib.search import Index, open_index, update_index
from wrlib.search.hands.grouping import Grouping, group_pages

PAGES_OF_A_HAND, NOISE = 5, 0.6  # in an invented archive; the noise makes them about as alike as real ones


def indexed(pages: Sequence[Page], device: str) -> tuple[Index, list[str]]:
    """An index of the pages' folder, which the cache keeps, and the writer of each of its rows."""
    folder = Path(os.path.commonpath([page.path.parent for page in pages])).resolve()
    update_index(folder, _place(folder), prune=True, upgrade=True, device=device)
    index = open_index(_place(folder), device=device)
    writers = {index.row_of(page): page.writer for page in pages}
    return index, [writers[row] for row in range(len(index.pages))]


def with_pages(index: Index, pages: Sequence[Page], scratch: Path, device: str) -> Index:
    """A copy of what `indexed` made, with `pages` put in among the others."""
    (scans := scratch / "scans").mkdir()
    for page in (*index.pages, *pages):
        shutil.copyfile(page.path, scans / page.path.name)
    shutil.copytree(_place(index.folder), scratch / "index")
    update_index(scans, scratch / "index", prune=True, device=device)
    return open_index(scratch / "index", device=device)


def _place(folder: Path) -> Path:
    return cache_folder() / "indexes" / hashlib.sha256(bytes(folder)).hexdigest()[:16]


def rand_index(writers: Sequence[str], hands: Sequence[str], without: Sequence[int] = ()) -> float:
    """The adjusted Rand index, `without` some rows. A page that is left alone is a group of its own."""
    groups = [hand or f"alone {row}" for row, hand in enumerate(hands)]
    return float(
        adjusted_rand_score(*(np.delete(np.array(names), list(without)) for names in (writers, groups)))
    )


def guided(index: Index, writers: Sequence[str], rows: Sequence[int], scratch: Path) -> Grouping:
    """The grouping once a reader has named the hands of these `rows`."""
    named = [{"file": index.pages[row].name, "hand": f"writer {writers[row]}"} for row in rows]
    write_csv(scratch / "decisions.csv", pd.DataFrame(named))
    return group_pages(index, labels=scratch / "decisions.csv")


def invented_archive(index: Index, pages: int, rng: np.random.Generator) -> Index:
    """Synthetic embeddings with no scans: each hand is a blend of real pages, and each page adds noise."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
    real = index.embeddings.float()
    embeddings = torch.empty(pages, real.shape[1], dtype=torch.float16)
    for own in embeddings.split(PAGES_OF_A_HAND):
        centre = F.normalize(torch.randn(1, len(real), generator=generator) @ real)
        own[:] = F.normalize(centre + NOISE * F.normalize(torch.randn(own.shape, generator=generator)))
    names = (f"{row}.jpg" for row in range(pages))
    return replace(index, pages=[Page(index.folder / name, 0, name) for name in names], embeddings=embeddings)


def cost_of_grouping(index: Index) -> tuple[float, int]:
    """Seconds, and the most bytes that this whole process held meanwhile."""
    process, peak, start = psutil.Process(), 0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(group_pages, index)
        while not job.done() or not peak:
            peak = max(peak, process.memory_info().rss)
            wait([job], 0.01)
        job.result()
    return time.perf_counter() - start, peak
