import jax
import numpy as np
import pytest
from scipy import stats

from ujax.numerics import scales

COLUMNS = {
    "Gaussian": lambda rng: rng.normal(1.7e12, 300, 1000),
    "mostly zeros": lambda rng: rng.uniform(0, 3, 1000) * (rng.random(1000) < 0.05),
    "nearly all zeros": lambda rng: rng.uniform(1, 3, 1000) * (rng.random(1000) < 0.01),
    "zeros to the last quantile": lambda rng: rng.uniform(0, 3, 1000) * (np.arange(1000) < 23),
    "a rare flag": lambda rng: 1.0 * (np.arange(1000) < 8),
    "a dozen cells": lambda rng: rng.uniform(size=12),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("stray", [np.nan, 1e15, -999999])
def test_the_scale_is_that_of_the_column_without_its_stray(name, stray, rng):
    clean = COLUMNS[name](rng)
    found = scales.centre_and_scale(np.append(clean, stray))
    assert found == pytest.approx((clean.mean(), clean.std()), rel=1e-6)


def test_a_constant_has_the_scale_one():
    assert scales.centre_and_scale(np.full(9, 0.1)) == (0.1, 1)


def test_an_amount_is_drawn_in_until_it_is_about_normal(rng):
    x = rng.lognormal(5, 1.2, (2000, 1))
    knees = [scales.knee(x[:, 0])]
    assert abs(stats.skew(scales.draw_in(x, knees)[:, 0])) < 0.4
    np.testing.assert_allclose(scales.draw_out(scales.draw_in(x, knees), knees), x)


def test_other_shapes_are_left_straight(rng):
    two_groups = rng.normal(5 + 10 * (rng.random(2000) < 0.15))
    for x in (rng.normal(size=2000), rng.uniform(size=2000), two_groups, rng.integers(5, size=99)):
        assert scales.knee(x) == np.inf


def test_weights_count_as_copies_in_any_unit_and_padding_not_at_all(rng):
    x, copies = rng.normal(size=(300, 2)), rng.integers(4, size=300)
    repeated = np.repeat(x, copies, axis=0)
    x[copies == 0] = 1e9
    quantiles = np.quantile(repeated, [0.1, 0.5], axis=0, method="inverted_cdf")
    for weight in (copies, copies / 7e4):
        np.testing.assert_allclose(scales.moments(x, weight), (repeated.mean(0), repeated.std(0)))
        np.testing.assert_array_equal(scales.quantiles(x, [0.1, 0.5], weight), quantiles)


def test_a_traced_table_is_measured_as_its_columns_are_on_the_host(rng):
    names = [name for name in COLUMNS if name not in ("Gaussian", "a dozen cells")]
    x = np.float32([*(COLUMNS[name](rng) for name in names), np.full(1000, 0.1)]).T
    x[500, :-1], x[501], weight = 999999, np.nan, np.float32(rng.uniform(1, 2, 1000))
    expected = np.transpose([scales.centre_and_scale(column, weight) for column in x.T])
    assert expected.max() <= 1
    np.testing.assert_allclose(jax.jit(scales.centre_and_scale)(x, weight), expected, rtol=1e-4)
    slope = jax.jit(jax.grad(lambda x: scales.centre_and_scale(x, weight)[1].sum()))(x)
    assert np.isfinite(slope).all() and not np.asarray(slope)[500].any()


def test_only_what_lies_beyond_the_reach_is_drawn_in():
    x = np.float32([-1000, -3, 0, 5, 7])
    drawn = jax.jit(scales.draw_in)(x, 2.0, 5.0)
    np.testing.assert_allclose(drawn, [-18.8055, -3, 0, 5, 6.7627], rtol=1e-4)
    np.testing.assert_allclose(scales.draw_out(drawn, 2, 5), x, rtol=1e-5)
