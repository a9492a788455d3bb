import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from ujax.core import validation
from ujax.generative import columns


def table(rng, rows=500):
    """Flags coded two ways, two skewed columns, a normal one, a constant and a share."""
    skewed = np.exp(1.5 * rng.normal(size=(2, rows)))
    flags = rng.random((2, rows)) < 0.3
    parts = flags[0], flags[1] + 1, 1e4 * skewed[0], -skewed[1], rng.normal(50, 3, rows)
    return np.float32(np.column_stack([*parts, np.full(rows, 7), rng.random(rows)]))


def test_each_column_of_a_mixed_table_gets_a_likelihood_that_suits_it(key, rng):
    x = table(rng)
    chosen = columns.choose(key, x, "auto")
    values = np.asarray(chosen.values(x))
    assert chosen.binary.tolist() == [True, True] + [False] * 5
    np.testing.assert_array_equal(values[:, :2], x[:, :2] - [0, 1])
    assert abs(stats.skew(x[:, 2:4])).min() > 3 and abs(stats.skew(values[:, 2:4])).max() < 0.6
    np.testing.assert_allclose(values[:, 4], stats.zscore(x[:, 4]), atol=1e-3)
    np.testing.assert_allclose(chosen.restore(values), x, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("factor", [1e-5, 1e5])
def test_units_change_only_the_jacobian(key, rng, factor):
    x = table(rng)
    plain, scaled = (columns.choose(key, rows, "auto") for rows in (x, x * factor))
    np.testing.assert_allclose(scaled.values(x * factor), plain.values(x), atol=1e-3)
    with jax.numpy_rank_promotion("allow"):
        shift = scaled.log_jacobian(x * factor) - plain.log_jacobian(x)
    np.testing.assert_allclose(shift, -4 * np.log(factor), rtol=1e-4)


def test_a_warped_columns_density_integrates_to_1(key, rng):
    chosen = columns.choose(key, table(rng), "auto")
    chosen = jax.tree.map(lambda leaf: leaf[2:3], chosen)
    x = np.sort(chosen.restore(np.linspace(-6, 6, 2001, dtype=np.float32)[:, None]), axis=0)
    with jax.numpy_rank_promotion("allow"):
        log_p = chosen.distribution(np.float32([0.3, 0])).log_prob(chosen.values(x))
        density = np.exp(log_p + chosen.log_jacobian(x))
    assert np.trapezoid(density, x[:, 0]) == pytest.approx(1, abs=1e-3)


def test_pixels_are_bernoulli_on_any_scale_and_binarised_without_bias(key):
    x = np.float32(load_digits().data[:500])
    chosen = columns.choose(key, x, "auto")
    assert chosen.kind == "bernoulli"
    np.testing.assert_allclose(chosen.values(x), x / 16)
    draws = np.asarray(chosen.draw(key, np.tile(x[:1], (4000, 1))))
    assert set(np.unique(draws)) == {0, 1}
    np.testing.assert_allclose(draws.mean(0), x[0] / 16, atol=0.04)
    traced = jax.jit(lambda x: columns.choose(key, x, "auto").values(x))(x)
    np.testing.assert_allclose(traced, x / 16)


def test_far_apart_clusters_and_ratings_are_not_pixels(key, rng):
    clusters = rng.normal(size=(500, 5)) + 10 * (np.arange(500) % 2)[:, None]
    for x in (clusters, rng.integers(1, 6, (500, 40))):
        assert not columns.choose(key, np.float32(x), "auto").binary.any()


def test_a_value_outside_a_files_sample_still_decides_its_column(key, rng, streamed):
    x = np.float32(rng.random((5000, 3)) < 0.5)
    x[1234, 1] = 2
    rows = validation.dataset(streamed(x)).x
    assert np.max(validation.sample(rows).x) == 1
    assert columns.choose(key, rows, "auto").binary.tolist() == [True, False, True]


def test_flags_do_not_make_a_small_continuous_column_bernoulli(key, rng):
    x = np.float32(np.column_stack([rng.random((500, 6)) < 0.5, 1e-3 * rng.random(500)]))
    assert columns.choose(key, x, "auto").binary.tolist() == [True] * 6 + [False]
