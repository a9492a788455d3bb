import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LinearRegression

import ujax
from contract import contract
from ujax import readout

TestSolved = contract(readout, labelled=True, sweep={"ridge": [0.01, 0.1], "memory": [0.5, 1.0]})
TestWithRate = contract(
    readout, labelled=True, learning_rate=0.01, sweep={"learning_rate": [0.01, 0.02]}
)


def test_one_row_is_the_delta_rule(key):
    x, y = np.array([[1.0, 2.0], [3.0, -1.0]]), np.array([2.0, 1.0])
    state = readout.init(key, x, y, learning_rate=0.1)
    state, _ = readout.update(state, ujax.Batch(x[:1], y[:1]))
    state, info = readout.update(state, ujax.Batch(x[1:], y[1:]))
    # The first step gives w = (0.2, 0.4) and b = 0.2, so the second error is 0.6.
    np.testing.assert_allclose(state.weights, [[0.38, 0.34]], rtol=1e-6)
    np.testing.assert_allclose([state.bias[0], info.loss], [0.26, 0.36], rtol=1e-6)


@pytest.mark.parametrize("loop", [{}, {"batch_size": 1, "epochs": 1}])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-5, 0), (1e5, 0), (1, 1e4)])
def test_the_default_is_least_squares_in_any_units(key, scale, offset, loop):
    x, y = load_wine(return_X_y=True)
    expected = LinearRegression().fit(x, np.eye(3)[y]).predict(x)
    x = np.c_[scale * x + offset * x.std(0), np.full(len(x), 0.1)]
    state, _ = readout.fit(key, x, y, **loop)
    np.testing.assert_allclose(readout.encode(state, x), expected, atol=3e-3)
    np.testing.assert_array_equal(readout.predict(state, x), expected.argmax(1))


@pytest.mark.parametrize(("shape", "options"), [((), {}), ((2,), {"learning_rate": 0.2})])
def test_regression_skips_nan_targets(key, rng, shape, options):
    x = rng.normal(size=(200, 3))
    y = x @ rng.normal(size=(3, *shape)) + 4
    partly = y.copy()
    partly[::3] = np.nan
    state, history = readout.fit(key, x, partly, **options)
    np.testing.assert_allclose(readout.predict(state, x), y, atol=2e-3)
    assert history.loss[-1] < 1e-5


def test_only_classes_that_were_seen_are_predicted(key):
    x = np.array([[1.0, 0], [0, 1], [1, 1], [9, 9]])
    state, _ = readout.fit(key, x, [1, 2, 3, -1], learning_rate=0.5, epochs=200)
    assert readout.predict(state, x[:3]).tolist() == [1, 2, 3]
    state, _ = readout.fit(key, x, [1, 2, 3, -1], learning_rate=0.1, epochs=1)
    assert readout.predict(state, -x[3:])[0] > 0


@pytest.mark.parametrize("rows", [20, 1797])
def test_dependent_columns_are_fine_with_no_ridge(key, rows):
    x, y = (part[:rows] for part in load_digits(return_X_y=True))
    x = np.tile(x, 8)
    assert np.mean(readout.predict(readout.fit(key, x, y, ridge=0)[0], x) == y) > 0.94


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "y must hold"),
        ([0, 1, -2], {}, "y holds -2"),
        ([0.0, 1, np.inf], {}, "y holds infinity"),
        ([np.nan] * 3, {}, "y has NaN in every row"),
        ([0, 1, 1], {"learning_rate": 1e6}, "diverged.*learning_rate"),
    ],
)
def test_bad_input_is_named(key, y, options, message):
    with pytest.raises(ValueError, match=message):
        readout.fit(key, np.eye(3), y, **options)


def test_update_needs_targets_like_the_first(key):
    state = readout.init(key, np.eye(3), np.eye(3))
    with pytest.raises(ValueError, match="Batch"):
        readout.update(state, np.eye(3))
    with pytest.raises(ValueError, match="y has shape"):
        readout.update(state, ujax.Batch(np.eye(3), np.ones(3)))


def test_a_flag_beside_a_huge_column_and_labels_as_a_column(key, rng):
    flag = np.arange(200) % 2
    x = np.stack([1e7 * rng.normal(size=200), flag], axis=1)
    state, _ = readout.fit(key, x, flag[:, None])
    np.testing.assert_array_equal(readout.predict(state, x), flag)


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1}])
def test_weights_in_any_unit_give_weighted_least_squares(key, rng, options):
    x, weight = rng.normal(size=(200, 3)), rng.uniform(0.1, 3, 200)
    y = x @ [1, 2, 3] + (weight > 1)
    expected = LinearRegression().fit(x, y, weight).predict(x)
    for unit in (1e-6, 1e6):
        state, _ = readout.fit(key, x, y, weight=unit * weight, batch_size=None, **options)
        np.testing.assert_allclose(readout.predict(state, x), expected, atol=2e-3)


def test_labels_are_read_as_everywhere(key, rng):
    x = rng.normal(size=(200, 3))
    y, hidden = (x[:, 0] > 0).astype(int), np.arange(200) % 2 == 0
    expected = readout.fit(key, x[~hidden], y[~hidden])[0].weights
    masked = np.ma.masked_array(np.where(hidden, 1 - y, y), hidden)
    for labels in (masked, pd.Series(y, dtype="Int64").mask(hidden)):
        np.testing.assert_allclose(readout.fit(key, x, labels)[0].weights, expected, atol=1e-6)
    with pytest.raises(ValueError, match="-1 means unlabelled"):
        readout.fit(key, x, 2 * y - 1)
    with pytest.raises(ValueError, match=r"of y spans only.*Subtract"):
        readout.fit(key, x, 1.7e12 + 1e4 * x[:, 0])


@pytest.mark.parametrize("far", [1e3, 1e6])
@pytest.mark.parametrize("rows", [200, 2000])
def test_a_far_row_on_the_plane_changes_nothing(key, rng, far, rows):
    x = rng.normal(size=(rows, 4))
    x[7, :3] = far
    y = x @ [1, -2, 3, 1] + 0.1 * rng.normal(size=rows)
    expected = LinearRegression(tol=0).fit(x, y).predict(x[8:])
    for fit in (readout.fit, jax.jit(readout.fit)):
        np.testing.assert_allclose(readout.predict(fit(key, x, y)[0], x[8:]), expected, atol=0.05)
