import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from ujax import oja, sanger

X, LABELS = load_digits(return_X_y=True)


def test_read_outs_equal_scikit_learns(key):
    state, _ = sanger.fit(key, X, k=8, tol=1e-4)
    pca = PCA(8).fit(X)
    code = pca.transform(X)
    sign = np.sign(np.sum(state.components * pca.components_, axis=1))
    np.testing.assert_allclose(np.asarray(sanger.encode(state, X)) * sign, code, atol=0.01)
    rebuilt = pca.inverse_transform(code)
    np.testing.assert_allclose(sanger.decode(state, code * sign), rebuilt, atol=0.01)
    errors = np.sum((X - rebuilt) ** 2, axis=1)
    np.testing.assert_allclose(sanger.reconstruction_error(state, X), errors, rtol=1e-3)
    ratio = sanger.explained_variance_ratio(state)
    np.testing.assert_allclose(ratio, pca.explained_variance_ratio_, rtol=1e-4)
    distance = 2 * (pca.score_samples(pca.mean_[None]) - pca.score_samples(X))
    np.testing.assert_allclose(sanger.familiarity(state, X), 1 / (1 + distance / 64), rtol=1e-3)


def test_whitening_holds_on_a_steep_spectrum_and_decode_undoes_it(key, rng):
    x = rng.normal(size=(2000, 6)) * np.geomspace(30, 1e-3, 6) + 1
    state, _ = oja.fit(key, x, k=6, whiten=True)
    code = oja.encode(state, x)
    np.testing.assert_allclose(np.cov(code.T), np.eye(6), atol=0.02)
    np.testing.assert_array_equal(code, oja.whiten(state, x))
    np.testing.assert_allclose(oja.decode(state, code), x, atol=2e-4)


def test_whitening_under_a_learning_rate(key):
    # After the usual ten epochs, units from some starts are still turning.
    state, _ = oja.fit(key, X, k=4, learning_rate=2e-4, epochs=40)
    np.testing.assert_allclose(np.cov(oja.whiten(state, X).T), np.eye(4), atol=0.05)


@pytest.mark.parametrize(("k", "options"), [(1, {}), (2, {"learning_rate": 0.01})])
def test_familiarity_is_highest_at_the_mean_and_falls_in_every_direction(key, rng, k, options):
    x = rng.normal(size=(1000, 2)) * [2, 0.5] + 10
    state, _ = oja.fit(key, x, k=k, **options)
    assert 0.4 < np.median(oja.familiarity(state, x)) < 0.7
    for direction in ([1, 0], [0, 1], [-1, 1]):
        scores = oja.familiarity(state, x.mean(0) + np.outer([0, 1, 8, 1e4], direction))
        assert scores[0] > 0.999 and np.all(np.diff(scores) < 0) and scores[-1] > 0


@pytest.mark.parametrize(("k", "least"), [(1, 0.7), (16, 0.9)])
def test_seen_classes_are_more_familiar(key, k, least):
    state, _ = oja.fit(key, X[::2][LABELS[::2] < 5], k=16, active=k)
    assert roc_auc_score(LABELS[1::2] < 5, oja.familiarity(state, X[1::2])) > least


def test_decode_refuses_a_code_of_the_wrong_width(key):
    with pytest.raises(ValueError, match="made for 8"):
        sanger.decode(sanger.init(key, X, k=8), X)
