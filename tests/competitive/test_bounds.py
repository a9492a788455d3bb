import numpy as np
import pytest
from scipy.spatial.distance import cdist

import ujax
from ujax import kmeans
from ujax.competitive.kmeans import bounds


def lloyd_step(x, weight, centres):
    winner = cdist(x, centres).argmin(1)
    return [np.average(x[winner == i], 0, weight[winner == i]) for i in range(len(centres))]


@pytest.mark.parametrize(("features", "k"), [(2, 30), (12, 300), (400, 45)])
def test_every_step_is_lloyds_in_float64(key, rng, monkeypatch, features, k):
    monkeypatch.setattr("ujax.core.passes.BLOCK_NANOSECONDS", 1)
    monkeypatch.setattr(bounds, "_SHARE_NANOSECONDS", 1e5)
    x = np.float32(rng.standard_t(5, (10_007, 2)) @ rng.normal(size=(2, features)) + 50)
    weight = rng.lognormal(0, 1, len(x))
    start = x[:k].copy()
    options = {"start": start, "weight": weight, "max_steps": 25}
    _, history = kmeans.fit(key, x, k, monitor=lambda state: state.prototypes, **options)
    path = np.concatenate([start[None], history.monitor])
    for step in (0, 1, 5, 12, 24):
        np.testing.assert_allclose(path[step + 1], lloyd_step(x, weight, path[step]), atol=1e-4)
        loss = np.average(cdist(x, path[step], "sqeuclidean").min(1), weights=weight)
        assert history.loss[step] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_far_starts_and_masks_end_where_repeated_updates_do(key, rng, monkeypatch, metric):
    monkeypatch.setattr("ujax.core.passes.BLOCK_NANOSECONDS", 1)
    x = np.float32(rng.normal(0, 0.1, (30_000, 3)) + rng.integers(2, size=(30_000, 3)) - 0.5)
    start = 1e5 * np.float32(np.indices((2, 2, 2)).reshape(3, -1).T - 0.5)
    options = {"start": np.concatenate([start, x[:1]]), "active": 8, "metric": metric}
    state, history = kmeans.fit(key, x, 9, **options)
    expected, plain = ujax.converge(kmeans.update, kmeans.init(key, x, 9, **options), x, tol=0)
    np.testing.assert_allclose(state.prototypes, expected.prototypes, atol=1e-5)
    assert history.converged and history.loss[-1] == pytest.approx(float(plain.loss[-1]), rel=1e-4)


def test_sums_do_not_cancel_when_a_far_row_leaves_a_cluster(key, rng, monkeypatch):
    monkeypatch.setattr("ujax.core.passes.BLOCK_NANOSECONDS", 1)
    x = np.float32(rng.normal(size=(30_000, 3)) + 8 * rng.integers(2, size=(30_000, 1)))
    x[:2, 0] = 1e10, 3e10
    start = np.float32([[0, 0, 0], [8, 8, 8], [4e10, 0, 0]])
    history = kmeans.fit(key, x, 3, start=start, max_steps=5)[1]
    plain = ujax.converge(kmeans.update, kmeans.init(key, x, 3, start=start), x, max_steps=5, tol=0)
    np.testing.assert_allclose(history.loss, plain[1].loss, rtol=1e-3)
