"""How this folder was written. It runs against commit 3f0d931, from an empty folder:

PYTHONPATH=CHECKOUT_OF_3f0d931 python PATH/TO/make.py
"""

import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from wrlib.data.collections import read_collection
from wrlib.data.patches import PatchBank
from wrlib.data.synthetic import Style, random_text, render_page
from wrlib.data.writing import read_writing
from wrlib.models.dense import DenseNetwork
from wrlib.models.netvlad import NetVLAD
from wrlib.retrieval.dense import DenseRetriever, load_dense
from wrlib.retrieval.patch_embedding import PatchRetriever
from wrlib.training.checkpoints import MODEL_FILE
from wrlib.training.compute import choose_compute
from wrlib.training.prediction import save_network

from wrlib.models.classifiers import Classifier
from wrlib.models.patch_model import PatchModel
from wrlib.retrieval.evaluate import embed_pages, evaluate_folder
from wrlib.retrieval.whitening import fit_pca_whitening
from wrlib.search import find_matches, open_index, query_pages, read_query, update_index
from wrlib.study.grids import identify_runs, plan_runs
from wrlib.study.runner import run_study
from wrlib.study.study_files import read_study_file

HERE = Path(__file__).parent
torch.cpu._is_avx512_bf16_supported = lambda: False  # every answer is in single precision
torch.manual_seed(0)
cpu = choose_compute("cpu")

for writer, text in np.ndindex(4, 3):
    rng = np.random.default_rng([writer, text + 1])
    grey = render_page(Style.random(np.random.default_rng(writer)), random_text(rng), (208, 256), rng)
    folder = Path("pages", "test" if writer < 2 else "train")
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(grey // 32 * 32).save(folder / f"{writer}-{text}.png", optimize=True)
train, test = read_collection(Path("pages/train")), read_collection(Path("pages/test"))

dense = DenseRetriever(DenseNetwork(4, 8, 1).eval(), cpu)
dense.whitening = fit_pca_whitening(dense.embed([read_writing(page).ink for page in train]), 4)
dense.save(Path("models/dense", MODEL_FILE))
patch, bank = PatchModel(NetVLAD, features=8, width=2, clusters=3), PatchBank(train)
patch.initialise(bank.sample(256))
PatchRetriever(patch, cpu, 64, 2).fit_whitening(bank, 6).save(Path("models/patch", MODEL_FILE))
crop = Classifier("cnn3", 8).start_from("scratch", torch.full([3], 200.0), torch.full([3], 50.0))
save_network(Path("models/crop", MODEL_FILE), crop.half(), "crop")

Path("sift.yml").write_text(
    "grids: {main: {notebook: sift_vlad, data: pages, clusters: 3, exemplar_svm: true}}"
)
assert run_study("sift.yml", Path("study")) == 0
(run,) = Path("study/runs").iterdir()
for path in [*Path("study").iterdir(), *run.iterdir()]:
    if path.is_file() and path.name not in ("study.json", "result.json", MODEL_FILE):
        path.unlink()

Path("labels.csv").write_text("file,shelfmark\n" + "".join(f"{p.name},MS {p.writer}\n" for p in test))
shutil.copy("labels.csv", "pages/test")
update_index(Path("pages/test"), Path("index"), Path("models/dense"))
Path("pages/test/labels.csv").unlink()
index = open_index(Path("index"))
matches = find_matches(index, read_query(index, query_pages("pages/test/0-0.png"))).matches
with sqlite3.connect("index/index.sqlite", isolation_level=None) as database:
    database.execute("UPDATE about SET folder = ?", [b"pages/test"])  # in place of this machine's path
    database.execute("VACUUM")
Path("index/.lock").unlink(missing_ok=True)

methods = {kind: f"models/{kind}" for kind in ("dense", "patch", "crop")} | {"sift-vlad": run.as_posix()}
grids = HERE / "identities.yml"
answers = {
    "identities": [one.id for one in identify_runs(plan_runs(read_study_file(grids), grids, {}))],
    "matches": [[m.page.name, m.page.columns["shelfmark"], m.similarity] for m in matches],
    "methods": methods,
    "scores": {kind: evaluate_folder(Path("pages/test"), method) for kind, method in methods.items()},
}
arrays = {kind: embed_pages(test, method) for kind, method in methods.items()}
arrays["patch-refitted"] = embed_pages(test, methods["patch"], train[:4])
arrays["shipped"] = load_dense().embed([read_writing(test[0]).ink])[0]
np.savez_compressed(HERE / "embeddings.npz", **{name: rows.astype("f2") for name, rows in arrays.items()})
(HERE / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
for name in ("pages", "models", "study", "index"):
    shutil.copytree(name, HERE / name, dirs_exist_ok=True)
