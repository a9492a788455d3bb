"""What every fit by gradients does with awkward rows. One shape serves, so each compiles once."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import ujax
from contract import assert_close
from ujax import m1m2, m2, vae

KEY, ROWS = jax.random.key(0), 200
TRUTH = np.arange(ROWS) % 3
X = np.random.default_rng(0).normal(size=(ROWS, 4)) + 8 * np.eye(3, 4)[TRUTH]
X[:, 3] = 0
Y = np.where(np.arange(ROWS) < 30, TRUTH, -1)
SMALL = {"hidden": 16, "latent": 2, "learning_rate": 0.03}
OPTIONS = {
    "vae": SMALL,
    "m2": SMALL,
    "m1m2": SMALL,
    "probe": {"hidden": (), "learning_rate": 0.1},
    "tsvm": {"landmarks": 40},
    "experts": {"k": 2, "restarts": 1},
}
every_fit = pytest.mark.parametrize("name", OPTIONS)


def fit(name, x, y=Y, **options):
    options = {"epochs": 100, "batch_size": 50} | options
    if name == "probe":
        options["m1"] = fit("vae", x, weight=options.get("weight"))
    labelled = {} if name == "vae" else {"y": y}
    return getattr(ujax, name).fit(KEY, x, **labelled, **OPTIONS[name] | options)[0]


@functools.cache
def plain_fit(name):
    return fit(name, X)


def answers(name, state, x=X):
    if name == "vae":
        return np.asarray(vae.decode(state, vae.encode(state, x)))
    rule = getattr(ujax, name)
    return np.asarray((rule.decision_function if name == "tsvm" else rule.predict_proba)(state, x))


def accuracy(name, state, x=X, columns=slice(3)):
    """A row's cluster is also the column in which it is largest."""
    found = answers(name, state, x)
    return np.mean((found[:, columns] if name == "vae" else found).argmax(1) == TRUTH)


@every_fit
@pytest.mark.parametrize("stray", [9999, -1e15])
@pytest.mark.parametrize("row", [0, -1], ids=["labelled", "unlabelled"])
def test_a_stray_cell_spoils_no_other_row(name, stray, row):
    x = X.copy()
    x[row, 1] = stray
    assert accuracy(name, fit(name, x)) > 0.97


@every_fit
def test_repeated_or_reordered_rows_and_columns_and_a_noise_column_do_no_harm(name, rng):
    rows = rng.permutation(np.arange(ROWS + 50) % ROWS)
    assert accuracy(name, fit(name, X[rows], Y[rows])) > 0.97
    x = np.column_stack([rng.normal(size=ROWS), X[:, 2::-1]])
    assert accuracy(name, fit(name, x), x, columns=[3, 2, 1]) > 0.97


@every_fit
def test_weights_have_no_unit_and_0_leaves_a_row_out(name, rng):
    weight = rng.integers(1, 4, ROWS)
    x, y = np.vstack([X, np.full((9, 4), np.nan)]), np.append(Y, [0] * 9)
    padded = fit(name, x, y, weight=np.append(1024 * weight, [0] * 9))
    assert_close(answers(name, padded), answers(name, fit(name, X, weight=weight)), tol=1e-3)


@every_fit
def test_new_row_counts_compile_nothing(name, no_compiles):
    def use(rows):
        state, x = fit(name, X[:rows], Y[:rows]), X[:rows]
        answers(name, state, x)
        if name == "vae":
            vae.encode(state, x, KEY), vae.live(state, x), vae.elbo(state, x)
            vae.log_prob(state, x, samples=rows), vae.sample(state, KEY, rows)
        if rule := {"m2": m2, "m1m2": m1m2}.get(name):
            rule.decode(state, rule.encode(state, x), 1)
            rule.sample(state, KEY, rows), rule.sample(state, KEY, rows, TRUTH[:rows])

    use(ROWS)
    with no_compiles():
        use(141)


@pytest.mark.exhaustive
@every_fit
def test_a_frames_columns_are_matched_by_name(name):
    frame = pd.DataFrame(X, columns=list("abcd"))
    state = fit(name, frame)
    assert_close(answers(name, state, frame[list("dcab")]), answers(name, plain_fit(name)))
    with pytest.raises(ValueError, match="same names"):
        answers(name, state, frame.rename(columns={"a": "z"}))


@pytest.mark.exhaustive
@every_fit
def test_a_traced_fit_equals_a_concrete_one(name):
    weight = np.float32(1 + np.arange(ROWS) % 2)
    traced = jax.jit(lambda x, weight: fit(name, x, weight=weight, epochs=3))(X, weight)
    concrete = fit(name, X, weight=weight, epochs=3)
    assert_close(answers(name, traced), answers(name, concrete), tol=5e-3)
