"""How this folder was written. It runs against commit 1c52950, from an empty folder:

PYTHONPATH=CHECKOUT_OF_1c52950 python PATH/TO/make.py
"""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from wrlib.models.dense import DenseNetwork
from wrlib.retrieval.dense import SHIPPED, load_dense
from wrlib.retrieval.whole_page import WholePageRetriever

import wrlib
from wrlib.datasets.synthetic.handwriting import Style, random_text, render_page
from wrlib.io.compute import choose_compute
from wrlib.retrieval.whitening import fit_pca_whitening
from wrlib.study.runner import run_study

HERE = Path(__file__).parent
torch.cpu._is_avx512_bf16_supported = lambda: False  # every answer is in single precision
os.environ["WRLIB_INT8"] = "0"
torch.manual_seed(0)
cpu = choose_compute("cpu")

# An index adapts to its pages from 20 pages up, so there are 24.
for writer, text in np.ndindex(8, 3):
    rng = np.random.default_rng([writer, text + 1])
    grey = render_page(Style.random(np.random.default_rng(writer)), random_text(rng), (208, 256), rng)
    Path("pages", str(writer)).mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey // 32 * 32).save(f"pages/{writer}/{text}.png", optimize=True)
pages = wrlib.read_collection("pages")

# The index's model has the shipped finder and a tiny network, which keeps the folder small.
shipped = load_dense(SHIPPED, cpu)
small = WholePageRetriever(DenseNetwork(4, 8, 1).eval(), cpu, passes=3, finder=shipped.finder)
small.whitening = fit_pca_whitening(np.stack([small.embed_page(page) for page in pages]), 16)
small.save(Path("model/model.safetensors"))
Path("pages/labels.csv").write_text(
    "file,writer,shelfmark\n" + "".join(f"{p.name},{p.writer},MS {p.writer}\n" for p in pages)
)
wrlib.update_index("pages", "index", Path("model"))
index = wrlib.open_index("index")
matches = wrlib.search_index(index, "pages/0/0.png").matches
hands = wrlib.group_pages(index).hands
with sqlite3.connect("index/index.sqlite", isolation_level=None) as database:
    database.execute("UPDATE about SET folder = ?, labels = NULL", [b"pages"])  # not this machine's paths
    database.execute("VACUUM")
Path("index/.lock").unlink(missing_ok=True)

Path("pinned.yml").write_text(
    """
title: A study written by 1c52950
shared: {width: 2, features: 8, whitening: 8}
grids:
  main: {notebook: aggregator_loss, aggregator: [mean, netvlad], clusters: 3}
  sift_vlad: {notebook: sift_vlad, clusters: 3}
  controls: {notebook: controls}
  patch_count: {notebook: patch_count}
  dense: {notebook: dense, width: 4, channels: 8, whitening_rank: 8}
  digits: {notebook: classification}
summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations, summary_causes,
  summary_dense, summary_pretraining]
"""
)
assert run_study("pinned.yml", Path("study")) == 0
shutil.rmtree("study/report_files")
for path in [*Path("study").rglob("*")]:
    if path.is_file() and path.suffix not in (".json", ".csv", ".safetensors", ".npz"):
        path.unlink()
models = [path.parent for path in sorted(Path("study").rglob("model.safetensors"))]
methods = ["dense", *(path.as_posix() for path in models if not path.name.startswith("classification"))]

answers = {
    "matches": [[m.page.name, m.page.columns["shelfmark"], m.similarity] for m in matches],
    "hands": list(hands),
    "runs": {run.id: run.scores for run in wrlib.open_study("study").results},
    "scores": {method: wrlib.evaluate_folder("pages", method) for method in methods},
}
arrays = {
    method: wrlib.embed_collection(wrlib.load_retriever(method), pages[:2]).embeddings for method in methods
}
np.savez_compressed(
    HERE / "embeddings.npz", **{Path(name).name: rows.astype("f2") for name, rows in arrays.items()}
)
(HERE / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
for name in ("pages", "study", "index"):
    shutil.copytree(name, HERE / name, dirs_exist_ok=True)
