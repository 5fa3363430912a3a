"""What commit 3f0d931 wrote still opens, and gives the answers that it gave then (see 3f0d931/make.py)."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import normalize

from wrlib.dense.retriever import load_dense
from wrlib.dense.writing import read_writing
from wrlib.io.compute import choose_compute
from wrlib.pages.collections import read_collection
from wrlib.retrieval.evaluate import embed_pages, evaluate_folder
from wrlib.search import find_matches, open_index, query_pages, read_query, update_index
from wrlib.study.grids import identify_runs, plan_runs
from wrlib.study.results import open_study
from wrlib.study.study_files import read_study_file

RELEASE = Path(__file__).parent / "3f0d931"
ANSWERS = json.loads((RELEASE / "answers.json").read_bytes())
EMBEDDINGS = dict(np.load(RELEASE / "embeddings.npz"))
TRAIN, TEST = Path("pages/train"), Path("pages/test")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def least_cosine(rows, pinned):
    return (normalize(rows) * normalize(np.atleast_2d(EMBEDDINGS[pinned]).astype(float))).sum(1).min()


@pytest.mark.parametrize(("precision", "least"), [("fp32", 0.999), ("bf16", 0.99)])
def test_the_released_dense_model_embeds_a_page_as_it_did(precision, least):
    model, page = load_dense(compute=choose_compute("cpu", precision)), read_collection(TEST)[0]
    for embedding in (model.embed_page(page), model.embed([read_writing(page).ink])[0]):
        assert least_cosine([embedding], "shipped") > least


@pytest.mark.parametrize("kind", ANSWERS["methods"])
def test_a_model_embeds_and_scores_as_it_did(kind):
    method, expected = ANSWERS["methods"][kind], ANSWERS["scores"][kind]
    assert least_cosine(embed_pages(read_collection(TEST), method), kind) > 0.999
    scores = evaluate_folder(TEST, method)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_patch_model_fits_its_whitening_again_as_it_did():
    rows = embed_pages(read_collection(TEST), "models/patch", read_collection(TRAIN)[:4])
    pinned = EMBEDDINGS["patch-refitted"].astype(float)
    assert rows @ rows.T == pytest.approx(pinned @ pinned.T, abs=0.01)  # a principal direction has no sign


def test_runs_keep_their_identities():
    path = Path("identities.yml")
    runs = identify_runs(plan_runs(read_study_file(path), path, {}))
    assert [run.id for run in runs] == ANSWERS["identities"]


def test_a_study_opens_with_its_run():
    (run,) = open_study("study").results
    assert (run.id, run.parameters["clusters"]) == ("sift_vlad-3101cd3010e5", 3)
    assert ANSWERS["scores"]["sift-vlad"].items() <= run.scores.items()


def test_an_index_answers_as_it_did_and_encodes_nothing_again():
    def matches():
        index = open_index(Path("index"))
        return find_matches(index, read_query(index, query_pages(TEST / "0-0.png"))).matches

    names, shelfmarks, similarities = zip(*ANSWERS["matches"], strict=True)
    assert tuple(match.page.columns["shelfmark"] for match in matches()) == shelfmarks
    assert update_index(TEST, Path("index")).encoded == 0
    found = matches()
    assert tuple(match.page.name for match in found) == names
    assert [match.similarity for match in found] == pytest.approx(similarities, abs=0.01)
