import jax
import numpy as np
import pytest

from ujax.hebbian.eigen import principal

jitted = jax.jit(principal)


@pytest.mark.parametrize("features", [20, 3000])
@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_spread_of_1e10_in_variance_survives_float32(rng, features, scale, mixed):
    axes = np.linalg.qr(rng.normal(size=(features, 12)))[0].T
    spread = scale * np.geomspace(1, 1e-5, 12)
    mixing = np.linalg.qr(rng.normal(size=(12, 12)))[0] if mixed else np.eye(12)
    found, variances = map(np.asarray, jitted(np.float32(mixing * spread @ axes)))
    np.testing.assert_allclose(variances, spread**2, rtol=0.03)
    assert abs(np.sum(found * axes, axis=1)).min() > 0.999
    np.testing.assert_allclose(found @ found.T, np.eye(12), atol=1e-5)


@pytest.mark.parametrize("features", [20, 3000])
def test_dependent_and_zero_rows_leave_the_rest_right(rng, features):
    factor = np.float32(rng.normal(size=(12, 2)) @ rng.normal(size=(2, features)))
    factor[9:] = 0
    found, variances = map(np.asarray, jitted(factor))
    expected = np.linalg.svd(np.float64(factor), compute_uv=False) ** 2
    np.testing.assert_allclose(variances, expected, rtol=1e-5, atol=1e-12 * expected[0])
    np.testing.assert_allclose(found[:9] @ found[:9].T, np.eye(9), atol=1e-5)
