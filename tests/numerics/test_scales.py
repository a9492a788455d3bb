import numpy as np
import pytest
from scipy import stats

from ujax.numerics import scales

COLUMNS = {
    "Gaussian": lambda rng: rng.normal(1.7e12, 300, 1000),
    "mostly zeros": lambda rng: rng.uniform(0, 3, 1000) * (rng.random(1000) < 0.05),
    "nearly all zeros": lambda rng: rng.uniform(1, 3, 1000) * (rng.random(1000) < 0.01),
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
