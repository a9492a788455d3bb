import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits

from ujax.core import validation
from ujax.generative import columns


def choose(x, likelihood):
    return jax.device_put(columns.choose(validation.dataset(x), likelihood))


def table(rng, rows=500):
    """Flags coded two ways, two skewed columns, a normal one, a constant and a share."""
    skewed = np.exp(1.5 * rng.normal(size=(2, rows)))
    flags = rng.random((2, rows)) < 0.3
    parts = flags[0], flags[1] + 1, 1e4 * skewed[0], -skewed[1], rng.normal(50, 3, rows)
    return np.float32(np.column_stack([*parts, np.full(rows, 7), rng.random(rows)]))


def test_each_column_of_a_mixed_table_gets_a_likelihood_that_suits_it(rng):
    x = table(rng)
    chosen = choose(x, "auto")
    values = np.asarray(chosen.values(x))
    assert chosen.binary.tolist() == [True, True] + [False] * 5
    np.testing.assert_array_equal(values[:, :2], x[:, :2] - [0, 1])
    assert abs(stats.skew(x[:, 2:4])).min() > 3 and abs(stats.skew(values[:, 2:4])).max() < 0.6
    np.testing.assert_allclose(values[:, 4], stats.zscore(x[:, 4]), atol=1e-3)
    np.testing.assert_allclose(chosen.restore(values), x, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("factor", [1e-5, 1e5])
def test_units_change_only_the_jacobian(rng, factor):
    x = table(rng)
    plain, scaled = (choose(rows, "auto") for rows in (x, x * factor))
    np.testing.assert_allclose(scaled.values(x * factor), plain.values(x), atol=1e-3)
    with jax.numpy_rank_promotion("allow"):
        shift = scaled.log_jacobian(x * factor) - plain.log_jacobian(x)
    np.testing.assert_allclose(shift, -4 * np.log(factor), rtol=1e-4)


@pytest.mark.parametrize("reach", [None, np.float32([4])])
def test_a_warped_columns_density_integrates_to_1(rng, reach):
    chosen = choose(table(rng), "auto")
    chosen = jax.tree.map(lambda leaf: leaf[..., 2:3], chosen).replace(reach=reach)
    x = np.sort(chosen.restore(np.linspace(-6, 6, 2001, dtype=np.float32)[:, None]), axis=0)
    with jax.numpy_rank_promotion("allow"):
        log_p = chosen.distribution(np.float32([0.3, 0])).log_prob(chosen.values(x))
        density = np.exp(log_p + chosen.log_jacobian(x))
    assert np.trapezoid(density, x[:, 0]) == pytest.approx(1, abs=1e-3)


def test_pixels_are_bernoulli_on_any_scale_and_binarised_without_bias(key):
    x = np.float32(load_digits().data[:500])
    chosen = choose(x, "auto")
    assert chosen.kind == "bernoulli"
    np.testing.assert_allclose(chosen.values(x), x / 16)
    draws = np.asarray(chosen.draw(key, np.tile(x[:1], (4000, 1))))
    assert set(np.unique(draws)) == {0, 1}
    np.testing.assert_allclose(draws.mean(0), x[0] / 16, atol=0.04)
    traced = jax.jit(lambda x: choose(x, "auto").values(x))(x)
    np.testing.assert_allclose(traced, x / 16)


def test_far_apart_clusters_and_ratings_are_not_pixels(rng):
    clusters = rng.normal(size=(500, 5)) + 10 * (np.arange(500) % 2)[:, None]
    for x in (clusters, rng.integers(1, 6, (500, 40))):
        assert not choose(np.float32(x), "auto").binary.any()


def test_a_value_outside_a_files_sample_still_decides_its_column(rng, streamed):
    x = np.float32(rng.random((5000, 3)) < 0.5)
    rows = validation.dataset(streamed(x))
    x[:, 1] = np.where(np.isin(np.arange(5000), rows.sample_indices(most=4096)), x[:, 1], 2)
    rows = validation.dataset(streamed(x))
    assert np.max(rows.sample(most=4096).x) == 1
    assert choose(rows, "auto").binary.tolist() == [True, False, True]


def test_flags_do_not_make_a_small_continuous_column_bernoulli(rng):
    x = np.float32(np.column_stack([rng.random((500, 6)) < 0.5, 1e-3 * rng.random(500)]))
    assert choose(x, "auto").binary.tolist() == [True] * 6 + [False]


@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
@pytest.mark.parametrize("stray", [1e9, -1e15])
def test_a_stray_cell_in_each_column_sets_no_scale_and_is_drawn_in(rng, likelihood, stray):
    x = table(rng)[:, [0, 1, 4, 6, 6]]
    x[25:, 4] = 0
    dirty = np.vstack([x, x[-5:]])
    np.fill_diagonal(dirty[-5:], stray)
    clean, chosen = choose(x, likelihood), choose(dirty, likelihood)
    np.testing.assert_allclose(chosen.values(x), clean.values(x), atol=0.15)
    assert np.abs(chosen.values(dirty)).max() < 50
    chosen.check(dirty)


def test_pixels_with_a_stray_cell_are_still_pixels():
    x = np.float32(load_digits().data[:500])
    x[7, 20] = 9999
    chosen = choose(x, "auto")
    np.testing.assert_allclose(chosen.values(x), np.minimum(x / 16, 1))
    chosen.check(x)
    with pytest.raises(ValueError, match="Rescale"):
        chosen.check(255 * x[:1])


def test_one_large_column_among_many_flags_is_no_stray(rng):
    x = np.float32(np.column_stack([rng.random((500, 99)) < 0.5, rng.normal(5e4, 1e4, 500)]))
    assert choose(x, "auto").binary.tolist() == [True] * 99 + [False]
