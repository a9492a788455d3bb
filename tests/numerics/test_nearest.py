import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ujax import nearest

SHAPES = [(7, 3, 1), (3001, 2, 100), (20001, 3, 9), (1500, 8, 300), (700, 64, 37), (300, 784, 20)]


def awkward_sets(rng, n, features):
    noise = rng.normal(size=(n, features))
    yield noise
    yield noise * 1e-5
    yield noise * 1e5 + 1e9
    yield noise + 3e4 * rng.choice([-1, 1], (n, 1))
    yield noise * 0.01 + rng.choice([-1.1, 1.1], (n, 1))
    yield noise * np.geomspace(1e-3, 1e4, features)
    yield rng.integers(3, size=(n, features))


@pytest.mark.parametrize(("n", "features", "k"), SHAPES)
def test_best_two_are_the_float64_ones(rng, n, features, k):
    for x in awkward_sets(rng, n + k, features):
        x, prototypes = np.float32(x[k:]), np.float32(x[:k])
        mask = np.arange(k) % 5 != 3
        true = np.where(mask, cdist(x, prototypes, "sqeuclidean"), np.inf)
        found = nearest(x, prototypes, mask, second=True)
        ranked = np.sort(np.pad(true, ((0, 0), (0, 1)), constant_values=np.inf))
        np.testing.assert_allclose(true[np.arange(n), found.index], ranked[:, 0], rtol=1e-5)
        np.testing.assert_allclose(found.distance, ranked[:, 0], rtol=1e-5)
        np.testing.assert_allclose(found.second_distance, ranked[:, 1], rtol=1e-5)
        assert k == 1 or np.all(found.index != found.second_index)


@pytest.mark.parametrize("features", [2, 20])
def test_ties_go_to_the_lowest_index(rng, features):
    x, prototypes = (np.float32(rng.integers(4, size=(n, features))) for n in (5000, 70))
    expected = cdist(x, prototypes, "sqeuclidean").argmin(1)
    np.testing.assert_array_equal(nearest(x, prototypes).index, expected)


@pytest.mark.parametrize("n", [5, 5000])
def test_bias_row_masks_and_missing_cells(rng, n):
    x, prototypes = (np.float32(rng.normal(size=(rows, 6)) + 100) for rows in (n, 40))
    x[rng.random(x.shape) < 0.3] = np.nan
    bias, mask = np.float32(rng.normal(size=40)), rng.random((n, 40)) < 0.7
    mask[0] = False
    true = np.nansum((x[:, None] - np.float64(prototypes)) ** 2, axis=2)
    expected = np.where(mask, true + bias, np.inf).argmin(1)
    found = nearest(x, prototypes, mask, bias=bias, missing=True)
    np.testing.assert_array_equal(found.index[1:], expected[1:])
    np.testing.assert_allclose(found.distance[1:], true[np.arange(n), expected][1:], rtol=1e-5)
    assert found.distance[0] == np.inf


def test_vmap_and_gradients(rng):
    x, books = np.float32(rng.normal(size=(3000, 12))), np.float32(rng.normal(size=(2, 20, 12)))
    gradients = jax.vmap(jax.grad(lambda w: nearest(x, w).distance.sum()))(books)
    for gradient, w in zip(gradients, books, strict=True):
        winner = cdist(x, w).argmin(1)
        expected = [2 * (w[i] - x[winner == i]).sum(0) for i in range(20)]
        np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("n", "features", "k"), [(100_000, 512, 1000), (1_000_000, 3, 2500)])
def test_never_holds_rows_by_prototypes(n, features, k):
    x, prototypes = (jax.ShapeDtypeStruct((rows, features), jnp.float32) for rows in (n, k))
    memory = nearest.lower(x, prototypes, second=True).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 100e6


def test_a_wrong_width_is_refused():
    with pytest.raises(ValueError, match="same number of columns"):
        nearest(np.zeros((4, 3)), np.zeros((2, 2)))


def test_a_bad_row_spoils_no_other(rng):
    x = np.float32(rng.normal(size=(4000, 16)))
    prototypes = x[-32:].copy()
    x[0, :2] = np.nan, np.inf
    expected = cdist(x[1:], prototypes).argmin(1)
    np.testing.assert_array_equal(nearest(x, prototypes).index[1:], expected)
