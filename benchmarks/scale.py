"""Measure time and peak memory on synthetic input of the usual size and ten times it, each case in a new process."""

import hashlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from timing import seconds


def scoring(pages: int, _: Path) -> str:
    from wrlib.metrics import retrieval_scores
    from wrlib.metrics.scaling import scaling_curves
    from wrlib.retrieval.scoring import rerank_by_graph

    rng, writers = np.random.default_rng(0), np.arange(pages) // 5
    rows = rng.standard_normal((pages // 5, 512), np.float32)[writers] + 2 * rng.standard_normal(
        (pages, 512), np.float32
    )
    plain = seconds(lambda: retrieval_scores(rows, writers))
    reranked = seconds(lambda: retrieval_scores(rerank_by_graph(rows), writers))
    curves = (
        f", scaling curves {seconds(lambda: scaling_curves(rows, writers)):.1f} s" if pages <= 3600 else ""
    )
    return f"scoring {plain:.1f} s, re-ranking and scoring {reranked:.1f} s{curves}"


def reindexing(pages: int, folder: Path) -> str:
    """Update an index whose files were all renamed. The files are tiny, so only the bookkeeping is timed."""
    from wrlib.search import store
    from wrlib.search.indexing import update_index

    (folder / "scans").mkdir()
    store.create(folder / "index", (folder / "scans").resolve(), None)
    with store.open_database(folder / "index") as database:
        for n in range(pages):
            (folder / "scans" / f"{n}.png").write_bytes(content := b"%d" % n)
            row = b"old-%d" % n, hashlib.sha256(content).hexdigest(), np.ones(512, "<f2").tobytes()
            database.execute("INSERT INTO pages VALUES (?, 0, 1, '', ?, '{}', 9000, ?)", row)
    labels = "file,writer\n" + "".join(f"{n}.png,{n // 5}\n" for n in range(pages))
    (folder / "scans" / "labels.csv").write_text(labels)
    renamed, unchanged = (seconds(lambda: update_index(folder / "scans", folder / "index")) for _ in range(2))
    return f"all files renamed {renamed:.0f} s, nothing changed {unchanged:.0f} s"


def training(pages: int, folder: Path) -> str:
    """Train on pages of 1,000 × 1,400 pixels. They are all alike, so keypoints are found once and cached for each."""
    os.environ["XDG_CACHE_HOME"] = str(folder)
    from wrlib.datasets.synthetic import handwriting
    from wrlib.io.compute import choose_compute
    from wrlib.models.aggregators import Transformer
    from wrlib.models.patch_model import PatchModel
    from wrlib.pages.scans import Page
    from wrlib.sampling import patches
    from wrlib.training.loop import train
    from wrlib.training.patch_tasks import PatchTask

    rng = np.random.default_rng(0)
    grey = handwriting.render_page(
        handwriting.Style.random(rng), handwriting.random_text(rng), (1400, 1000), rng
    )
    Image.fromarray(grey).save(folder / "page.png")
    extracted = patches._extract(Page(folder / "page.png"))
    patches._extract = lambda _: {name: array.copy() for name, array in extracted.items()}
    collection, banks = [Page(folder / "page.png", n, writer=str(n // 3)) for n in range(pages)], []
    loading = seconds(lambda: banks.append(patches.PatchBank(collection)))
    task = PatchTask(PatchModel(Transformer), banks[0], "infonce", 16, 32)
    step = train(task, choose_compute("cpu"), steps=12, learning_rate=0.001)["seconds"].median()
    return f"filling the cache {loading:.0f} s, a step {step:.2f} s"


def fine_tuning(pages: int, folder: Path) -> str:
    """Run `wrlib run fine-tune` for a few steps. The scans, of 1,000 × 1,400 pixels, are links to one file."""
    from wrlib.datasets.synthetic import handwriting

    rng, scans = np.random.default_rng(0), folder / "scans"
    style, text = handwriting.Style.random(rng), handwriting.random_text(rng)
    Image.fromarray(handwriting.render_page(style, text, (1400, 1000), rng)).save(folder / "page.png")
    scans.mkdir()
    for number in range(pages):
        os.link(folder / "page.png", scans / f"{number}.png")
    settings = [f"--set={setting}" for setting in (f"data={scans}", "labels=false", "steps=20")]
    command = [sys.executable, "-m", "wrlib", "run", "fine-tune", "--out", str(folder / "run"), *settings]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    process, peak = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children(True))))
        time.sleep(0.1)
    assert process.returncode == 0
    return f"the command and its notebook's kernel need {peak / 2**30:.1f} GiB together"


def segmentation(rows: int, folder: Path) -> str:
    from wrlib.metrics.segmentation import mean_iu
    from wrlib.models.segmenters import Segmenter
    from wrlib.pages.label_images import save_label_image
    from wrlib.retrieval.prediction import label_page

    page, labels = np.random.default_rng(0).integers(256, size=(rows, rows * 3 // 4, 3), dtype=np.uint8), []
    took = seconds(lambda: labels.append(label_page(Segmenter("cnn5"), page)))
    save_label_image(folder / "labels.png", labels[0])
    mean_iu(labels[0], labels[0])
    return f"labelling {page.shape[1]} × {rows} pixels with cnn5 {took:.0f} s"


CASES = {
    scoring: (3600, 36_000),
    reindexing: (10_000, 100_000),
    training: (1200, 12_000),
    fine_tuning: (10_000,),
    segmentation: (6496,),
}


def measure(name: str, size: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        times = globals()[name](size, Path(folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{name}, {size:,}: {times}; peak {peak / 2**20:.1f} GiB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case, sizes in CASES.items():
            for size in sizes if case.__name__ in sys.argv[1:] or not sys.argv[1:] else ():
                print(pool.submit(measure, case.__name__, size).result(), flush=True)
