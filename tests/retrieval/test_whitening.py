import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from tests.apple_gpu import apple_gpu
from wrlib.retrieval.whitening import Whitening, fit_pca_whitening, fit_within_writer_whitening


def correlated(rows, columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, columns)) @ rng.normal(size=(columns, columns)) + 3


@pytest.mark.parametrize("shape", [(60, 12), (20, 300)])
def test_pca_whitening_ranks_as_scikit_learn_does(shape):
    rows = correlated(*shape)
    ours = fit_pca_whitening(rows, 8)(rows)
    theirs = normalize(PCA(8, whiten=True, svd_solver="full").fit_transform(rows))
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-4)


def test_pca_keeps_only_the_directions_that_the_rows_span():
    rows = correlated(5, 40)
    assert fit_pca_whitening(rows, 32)(rows).shape == (5, 4)


@pytest.mark.parametrize("shape", [(60, 12), (20, 30)])
def test_within_writer_whitening_of_full_rank_is_the_inverse_root_of_the_covariance(shape):
    rows, writers = correlated(*shape), np.arange(shape[0]) % 4
    residuals = rows - np.stack([rows[writers == writer].mean(0) for writer in writers])
    variances, vectors = np.linalg.eigh(residuals.T @ residuals / len(rows))
    expected = (rows - rows.mean(0)) @ vectors / np.sqrt(variances + 0.5 * variances.mean()) @ vectors.T
    whitening = fit_within_writer_whitening(rows, writers, rank=100, ridge=0.5)
    np.testing.assert_allclose(whitening(rows), normalize(expected), atol=1e-4)


def test_tensors_restore_the_whitening():
    rows = correlated(20, 6)
    for whitening in fit_pca_whitening(rows, 3), fit_within_writer_whitening(rows, ["a", "b"] * 10, 3, 1):
        np.testing.assert_array_equal(Whitening.from_tensors(whitening.tensors())(rows), whitening(rows))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(np.ones((4, 3)), "do not vary"), (np.ones((1, 3)), "two or more"), (np.full((4, 3), np.nan), "finite")],
)
def test_useless_descriptors_are_refused(rows, cause):
    with pytest.raises(ValueError, match=cause):
        fit_pca_whitening(rows, 2)


@pytest.mark.parametrize(
    "fit",
    [
        lambda rows: fit_pca_whitening(rows, 3),
        lambda rows: fit_within_writer_whitening(rows, ["a", "b"] * 10, 3, 1),
    ],
)
def test_a_whitening_is_fitted_and_applied_on_an_apple_gpu(fit):
    rows = correlated(20, 6)
    with apple_gpu():
        on_gpu = torch.as_tensor(rows).float().to("mps")
        whitening = fit(on_gpu)
        assert whitening.apply(on_gpu).device.type == "mps"
        whitened = whitening(rows)  # these are float64
    np.testing.assert_allclose(whitened, fit(rows)(rows), atol=1e-5)
