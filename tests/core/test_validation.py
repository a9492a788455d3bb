from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse

import ujax
from ujax import kmeans, wta

X = np.float32(np.arange(12).reshape(6, 2))


def with_cell(value):
    x = np.float64(X)
    x[4, 1] = value
    return x


BAD_ROWS = [
    (with_cell(np.nan), "x holds NaN at row 4, column 1"),
    (with_cell(-np.inf), "x holds infinity at row 4, column 1"),
    (with_cell(1e30), "too large.*Rescale"),
    (np.ma.masked_equal(X, 9), "NaN at row 4, column 1"),
    (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1.0, 2.0]}), "NaN at row 1, column 0"),
    (list(np.ma.masked_equal(X, 9)), "NaN at row 4, column 1"),
    (X[:0], "x has no rows"),
    (X[:, :0], "x has (no|0) columns"),
    (X.reshape(3, 2, 2), r"x has shape.*reshape"),
    (BCOO.fromdense(X), "todense"),
    (pd.DataFrame({"a": X[:, 0], "b": pd.date_range("2020", periods=6)}), "column 'b'.*dates"),
    (pd.DataFrame({"a": X[:, 0], "b": pd.to_timedelta(X[:, 1], "D")}), "column 'b'.*dates"),
    (pl.DataFrame({"a": [1.0, 2.0], "b": [date(2020, 1, 1)] * 2}), "column 'b'.*dates"),
    (pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(pd.date_range("2020", periods=6))}), "dates"),
    ([[1.0, np.datetime64("2020")]] * 3, "dates"),
    ([[1, 2], [3]], "x must hold real numbers"),
    (pd.DataFrame({"a": ["u", "v"], "b": [1, 2]}), "x must hold real numbers"),
    (X + 1j, "x must hold real numbers"),
    (sparse.csr_array(X), "toarray"),
]


@pytest.mark.parametrize("rule", [kmeans, wta])
@pytest.mark.parametrize(("x", "message"), BAD_ROWS)
def test_bad_rows_are_refused_everywhere(key, rule, x, message):
    state = rule.init(key, X, 2)
    for call in (
        lambda: rule.fit(key, x, 2),
        lambda: rule.predict(state, x),
        lambda: ujax.train(rule.update, state, x),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (kmeans, {"k": 7}, "k is 7, but x has only 6 rows"),
        (wta, {"k": 7}, "k is 7, but x has only 6 rows"),
        (kmeans, {"k": 0}, "k must be a whole number"),
        (kmeans, {"k": 2.5}, "k must be a whole number"),
        (kmeans, {"weight": [1, 1, 1, 1, 1, -1]}, "weight must be finite and at least 0"),
        (kmeans, {"weight": np.zeros(6)}, "one row above 0"),
        (kmeans, {"weight": [1, 1]}, "weight has shape"),
        (kmeans, {"metric": "manhattan"}, "metric must be one of 'euclidean', 'cosine'"),
        (kmeans, {"start": X[:3]}, r"start has shape \(3, 2\)"),
        (kmeans, {"start": with_cell(np.nan)[4:]}, "start holds NaN"),
        (kmeans, {"active": 3}, "active must be .* at most 2"),
        (kmeans, {"tol": -1}, "tol must be"),
        (kmeans, {"epochs": 3, "max_steps": 4}, "not both"),
        (kmeans, {"weight": np.full(6, 1e30)}, "Divide them all"),
        (kmeans, {"batch_size": 3, "tol": 0.1}, "use epochs"),
        (wta, {"learning_rate": -0.1}, "learning_rate must be .* at least 0"),
        (wta, {"learning_rate": [0.1, 0.2]}, "ujax.sweep"),
        (wta, {"leak": ujax.decay(2, 1, 5)}, "leak must be .* at most 1"),
        (wta, {"reserve": 2}, "reserve must be"),
        (wta, {"batch_size": 0}, "batch_size must be"),
        (wta, {"key": 0}, r"jax.random.key\(0\)"),
    ],
)
def test_bad_options(key, rule, options, message):
    with pytest.raises(ValueError, match=message):
        rule.fit(**{"key": key, "x": X, "k": 2} | options)


@pytest.mark.parametrize("rule", [kmeans, wta])
def test_a_wrong_width_or_rank(key, rule):
    state = rule.init(key, X, 2)
    for call in (rule.predict, rule.update):
        with pytest.raises(ValueError, match="x has 3 columns, but the state was made for 2"):
            call(state, X.reshape(4, 3))
        with pytest.raises(ValueError, match=r"x.reshape\(-1, 2\)"):
            call(state, X[0])


def test_rounding_noise_in_a_constant_column_is_not_a_lost_cast(key):
    x = np.stack([np.arange(4), [0.3, 0.1 + 0.2] * 2], axis=1)
    assert kmeans.init(key, x, 2).prototypes[0, 1] == np.float32(0.3)


def test_read_outs_join_their_chunks_in_order(key, rng):
    x = np.float32(rng.normal(size=150_001))
    state = kmeans.init(key, x, 2, start=[-1, 1])
    np.testing.assert_array_equal(kmeans.predict(state, x), x > 0)
