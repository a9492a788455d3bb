import jax
import numpy as np
import pytest

from ujax.numerics import sequential


@pytest.mark.parametrize(("features", "units"), [(1, 1), (3, 33), (64, 100), (70, 2000)])
def test_the_winner_is_that_of_float64(features, units, rng):
    w = (500 + rng.normal(size=(features, units))).astype(np.float32)
    x = (500 + rng.normal(size=(50, features))).astype(np.float32)
    x[:, 1::3] = np.nan
    index, distance = jax.jit(
        jax.vmap(lambda row: sequential.smallest(sequential.squared_distances(w, row, True)))
    )(x)
    exact = np.nansum((x[:, :, None].astype(float) - w) ** 2, axis=1)
    np.testing.assert_allclose(exact[np.arange(50), index], exact.min(1), rtol=1e-5)
    np.testing.assert_allclose(distance, exact.min(1), rtol=1e-5)


def test_ties_go_to_the_lowest_index_and_infinity_loses():
    distances = np.full(100, np.inf, np.float32)
    assert sequential.smallest(distances) == (0, np.inf)
    distances[[40, 41, 70]] = 0
    assert sequential.smallest(distances) == (40, 0)
