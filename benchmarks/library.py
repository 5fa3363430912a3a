"""Time building, updating and searching an index of a whole library. Each step runs in a process of its own.

Usage: library.py INDEX PAGES...

INDEX is an index of real pages. Some are kept back, as queries and as new scans. The embeddings of the others are
mixed and perturbed into so many PAGES, whose files are empty. A million pages need 11 GB in the temporary folder,
and 10 GB of memory for the exact ranking.
"""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from timing import seconds
from torch.nn.functional import normalize

from wrlib.io.compute import choose_compute
from wrlib.search import store
from wrlib.search.adapting import update_adaptation
from wrlib.search.index import Index, open_index
from wrlib.search.indexing import update_index
from wrlib.search.queries import eligible_rows, find_matches, read_query
from wrlib.search.store import read_file_state

BOOK = 500  # invented pages in each subfolder
QUERIES, NEW_SCANS, TOP = 50, 20, 10
# An invented embedding is a real one, plus the difference of two others and a random direction with these weights.
OTHER_PAGES, NOISE = 0.5, 0.3


def split(real: Index) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the real pages that serve as queries, and the rows of the others."""
    rows = np.random.default_rng(0).permutation(len(real.pages))
    return rows[:QUERIES], rows[QUERIES:]


def build(real: Index, folder: Path, pages: int) -> str:
    torch.manual_seed(0)
    sources, scans = real.embeddings_of(split(real)[1].tolist()).float(), (folder / "scans").resolve()
    noise = normalize(torch.randn(5000, sources.shape[1]))
    store.create(folder / "index", scans, None)
    with store.open_database(folder / "index") as database:
        for book in range(pages // BOOK):
            (scans / str(book)).mkdir(parents=True)
            own, one, other = sources[torch.randint(len(sources), (3, BOOK))]
            rows = normalize(own + OTHER_PAGES * (one - other) + NOISE * noise[torch.randint(5000, (BOOK,))])
            for leaf, embedding in enumerate(rows.half().numpy()):
                (scan := scans / f"{book}/{leaf}.jpg").touch()
                row = b"%d/%d.jpg" % (book, leaf), *read_file_state(scan), embedding.tobytes()
                database.execute("INSERT INTO pages VALUES (?, 0, 1, ?, ?, '{}', 9000, ?)", row)
            database.commit()
    return f"{(folder / 'index' / store.DATABASE).stat().st_size / 1e9:.1f} GB on disk"


def adapt(real: Index, folder: Path, _: int) -> str:
    """Fit the adaptation and the codes. The invented pages have no scans, so they borrow real pages' parts."""
    with store.open_database(Path(sys.argv[1])) as database:
        parts = [np.frombuffer(blob, "<f2") for (blob,) in database.execute("SELECT parts FROM parts")]
    real.retriever.parts_of = lambda _, key: parts[int.from_bytes(key) % len(parts)]
    with store.open_database(folder / "index") as database:
        return f"{seconds(lambda: update_adaptation(database, real.retriever, folder / 'scans')):.0f} s"


def add(real: Index, folder: Path, _: int) -> str:
    (new := folder / "scans" / "new").mkdir()
    for row in split(real)[1][:NEW_SCANS]:
        shutil.copy(real.pages[row].path, new / f"{row}{real.pages[row].path.suffix}")
    alone = seconds(lambda: update_index(new, folder / "new"))
    added = seconds(lambda: update_index(folder / "scans", folder / "index"))
    return f"{NEW_SCANS} scans {added:.0f} s, and into an empty index {alone:.0f} s"


def search(real: Index, folder: Path, _: int) -> str:
    opened, rows = [], split(real)[0].tolist()
    loading = seconds(lambda: opened.append(open_index(folder / "index")))
    index, found, queries = opened[0], [], real.embeddings_of(rows).float().numpy()
    eligible = partial(eligible_rows, index, [], other_folders=False)
    ranking = [
        seconds(lambda own=own: found.append(list(index.nearest(own, TOP, eligible)))) for own in queries
    ]
    np.save(folder / "found.npy", found)
    read = [read_query(index, [real.pages[row]]) for row in rows[:9]]
    whole = median(seconds(partial(find_matches, index, query)) for query in read)
    return (
        f"loading {loading:.1f} s, ranking {median(ranking):.3f} s (at most {max(ranking):.3f}), "
        f"with expected strangers and the marks of copies {whole:.3f} s"
    )


def exact(real: Index, folder: Path, _: int) -> str:
    """Rank every page in memory, and count how many of the true best matches the shortlist had found."""
    large, queries = open_index(folder / "index"), real.embeddings_of(split(real)[0].tolist()).float().numpy()
    index = Index(**{field.name: getattr(large, field.name) for field in fields(Index)})
    index.lengths = torch.cat(
        [index.adaptation.lengths(rows.float()) for rows in index.embeddings.split(1024)]
    )
    ranking = median(seconds(partial(index.nearest, query, TOP)) for query in queries[:3])
    probes, offsets = map(torch.stack, zip(*map(index.adaptation.probe, queries), strict=True))
    products = torch.cat([rows.float() @ probes.T for rows in index.embeddings.split(4096)])
    best = ((products - offsets) / index.lengths[:, None]).topk(TOP, dim=0).indices.T.numpy()
    share = np.mean([np.isin(*pair) for pair in zip(best, np.load(folder / "found.npy"), strict=True)])
    return f"ranking in memory {ranking:.2f} s; the search had {share:.1%} of its top {TOP}"


def measure(step: str, folder: Path, pages: int) -> str:
    result = globals()[step](open_index(Path(sys.argv[1])), folder, pages)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{pages:,} pages, {step}: {result}; peak {peak / 2**20:.1f} GiB"


if __name__ == "__main__":
    print(choose_compute(), f"{os.cpu_count()} cores")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in map(int, sys.argv[2:]):
            with tempfile.TemporaryDirectory() as work:
                for name in ("build", "adapt", "add", "search", "exact"):
                    print(pool.submit(measure, name, Path(work), size).result(), flush=True)
