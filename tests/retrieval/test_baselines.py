import hashlib

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from wrlib.pages.ink import read_ink
from wrlib.pages.scans import Page
from wrlib.retrieval.methods import load_retriever, takes_setting
from wrlib.retrieval.retriever import embed_collection, fit_retriever
from wrlib.retrieval.scoring import score_collection
from wrlib.retrieval.sift_vlad import ExemplarSvms, root_sift, vlad


@pytest.mark.parametrize("dimensions", [20, 300])
def test_exemplar_svms_are_scikit_learns(dimensions):
    rows = normalize(np.random.default_rng(0).normal(0.3, 1, (64, dimensions)))
    for page, ours in zip(rows[:4], ExemplarSvms(rows[4:])(rows[:4]), strict=True):
        svm = LinearSVC(C=1000, class_weight="balanced", tol=1e-8, max_iter=10**5)
        theirs = svm.fit(np.vstack([page, rows[4:]]), [1] + [0] * 60).coef_
        assert ours == pytest.approx(normalize(theirs)[0], abs=1e-3)


def test_generalised_max_pooling_is_a_ridge_regression_for_each_centre():
    rng = np.random.default_rng(0)
    points, centres = rng.random((80, 6), np.float32), rng.random((3, 6), np.float32)
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
    residuals = [points[nearest == number] - centre for number, centre in enumerate(centres)]
    weights = np.concatenate([Ridge(fit_intercept=False).fit(r, np.ones(len(r))).coef_ for r in residuals])
    assert vlad(points, centres) == pytest.approx(weights / np.linalg.norm(weights), abs=1e-4)


def test_chance_scores_the_share_of_matches_among_the_other_pages(bank):
    _, sizes = np.unique([page.writer for page in bank.pages], return_counts=True)
    expected = np.average((sizes - 1) / (sizes.sum() - 1), weights=sizes * (sizes > 1))
    assert score_collection(embed_collection(load_retriever("chance"), bank.pages)).top1 == pytest.approx(
        expected
    )


def test_size_and_density_ranks_by_the_distance_of_z_scores(bank):
    retriever, pages = load_retriever("size-and-density"), bank.pages[:8]
    fit_retriever(retriever, pages)
    features = np.log([[*ink.shape, ink.mean()] for ink in map(read_ink, pages)])
    expected = pdist(features / features.std(0).clip(min=0.01))
    angles = np.sqrt(2 * pdist(embed_collection(retriever, pages).embeddings, "cosine"))
    assert 1000 * angles == pytest.approx(expected, abs=1e-3)


def test_only_a_method_with_a_seed_takes_one():
    methods = "sift-vlad", "chance", "dense", load_retriever("sift-vlad")
    assert [takes_setting(method, "seed") for method in methods] == [True, False, False, False]


def test_sift_vlad_keeps_its_scale_and_exemplar_svms_in_its_model_file(bank, tmp_path):
    retriever = load_retriever("sift-vlad", clusters=3, scale=0.75)
    retriever.fit(bank.pages[:4])
    plain = retriever.embed_page(bank.pages[5])
    retriever.fit_exemplar_svms(bank.pages[:4])
    retriever.save(tmp_path / "model.safetensors")
    reloaded = load_retriever(tmp_path).embed_page(bank.pages[5])
    assert reloaded == pytest.approx(retriever.embed_page(bank.pages[5]), abs=1e-6)
    assert reloaded != pytest.approx(plain, abs=1e-3)


def test_sift_hashes_a_file_of_several_pages_once(bank, tmp_path, monkeypatch):
    first, *rest = (Image.open(page.path) for page in bank.pages[:3])
    first.save(path := tmp_path / "book.tif", save_all=True, append_images=rest)
    hashed, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: hashed.append(file) or digest(file, kind))
    for frame in range(3):
        list(root_sift([Page(path, frame)]))
    assert len(hashed) == 1
