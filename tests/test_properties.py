"""Seeded properties. Shapes are fixed, so that each compiles once, and the values vary."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from ujax import gmm, kmeans, nearest, sanger, som
from ujax.numerics import sequential
from ujax.numerics.sums import compensated_add, moments

examples = settings(max_examples=20, derandomize=True, database=None, deadline=None)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
scales = st.floats(-5, 5).map(lambda power: 10.0**power)
offsets = st.floats(-1000, 1000)
KEY = jax.random.key(0)


def clustered(rng, rows, features, gap=5.0):
    centres = gap * rng.normal(size=(4, features))
    return centres[np.arange(rows) % 4] + rng.normal(size=(rows, features))


@pytest.mark.parametrize("shape", [(50, 3, 4), (2000, 3, 40), (2000, 30, 40)])
@examples
@given(generators, scales, offsets, st.floats(0, 1e4))
def test_nearest_equals_float64(shape, rng, scale, offset, gap):
    rows, features, k = shape
    x = np.float32(scale * (offset + clustered(rng, rows + k, features, gap)))
    true, found = cdist(x[k:], x[:k], "sqeuclidean"), nearest(x[k:], x[:k])
    np.testing.assert_allclose(true[np.arange(rows), found.index], true.min(1), rtol=1e-5)
    np.testing.assert_allclose(found.distance, true.min(1), rtol=1e-5)


@examples
@given(generators, scales, offsets)
def test_the_search_for_one_row_equals_float64(rng, scale, offset):
    x = np.float32(scale * (offset + clustered(rng, 71, 5)))
    index, _ = sequential.smallest(sequential.squared_distances(x[1:].T, x[0]))
    true = cdist(x[:1], x[1:], "sqeuclidean")[0]
    assert true[index] == pytest.approx(true.min(), rel=1e-5)


@examples
@given(generators, scales, offsets)
def test_sums_equal_float64(rng, scale, offset):
    x, weight = np.float32(scale * (offset + clustered(rng, 200, 3))), np.float32(rng.random(200))
    mean, variance = moments(x, weight)
    true = np.average(np.float64(x), 0, weight)
    np.testing.assert_allclose(mean, true, rtol=1e-6, atol=1e-5 * scale)
    np.testing.assert_allclose(variance, np.average((x - true) ** 2, 0, weight), rtol=1e-4)
    total, residual = compensated_add(x[0], 0 * x[0], 1e-6 * x[1])
    assert np.array_equal(np.float64(total) + residual, np.float64(x[0]) + 1e-6 * x[1])


@pytest.mark.parametrize("rows", [40, 2**15 + 1])  # Direct differences, and the expansion.
@examples
@given(generators, scales, offsets, st.floats(0, 300))
def test_a_mixtures_density_equals_float64(rows, rng, scale, offset, gap):
    x = np.float32(scale * (offset + clustered(rng, rows, 4, gap)))
    roots = scale * (np.eye(4) + 0.2 * rng.normal(size=(4, 4, 4)))
    covariances = np.float32(roots @ roots.mT + 0.1 * scale**2 * np.eye(4))
    state = gmm.init(KEY, x[:40], 4, start=x[:4]).replace(covariances=covariances)
    parts = [multivariate_normal(*p).logpdf(x) for p in zip(x[:4], covariances, strict=True)]
    true = logsumexp(parts, 0) - np.log(4)
    np.testing.assert_allclose(gmm.log_prob(state, x), true, rtol=1e-4, atol=2e-3)


def one_step(name, start, x):
    """What a batch rule learns from x, in x's own units."""
    if name == "kmeans":
        return kmeans.update(kmeans.init(KEY, start, 4, start=start[:4]), x)[0].prototypes
    if name == "som":
        state = som.init(KEY, start, (2, 2), start=start[:4], learning_rate=None)
        return som.update(state, x)[0].prototypes
    if name == "gmm":
        return gmm.update(gmm.init(KEY, start, 4, start=start[:4]), x)[0].means
    state = sanger.update(sanger.init(KEY, start, 2), x)[0]
    return sanger.decode(state, sanger.encode(state, start[:4]))


@pytest.mark.parametrize("name", ["kmeans", "som", "gmm", "sanger"])
class TestBatchRules:
    @examples
    @given(generators)
    def test_row_order_changes_nothing(self, name, rng):
        x = np.float32(clustered(rng, 40, 4))
        shuffled = one_step(name, x, rng.permutation(x))
        np.testing.assert_allclose(shuffled, one_step(name, x, x), atol=2e-3)

    @examples
    @given(generators, scales, offsets)
    def test_the_result_shifts_and_scales_with_the_data(self, name, rng, scale, offset):
        x = np.float32(clustered(rng, 40, 4))
        moved = np.float32(scale * (offset + np.float64(x)))
        restored = np.float64(one_step(name, moved, moved)) / scale - offset
        np.testing.assert_allclose(restored, one_step(name, x, x), atol=5e-3)
