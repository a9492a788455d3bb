"""What must hold of `fit` by each of its algorithms."""

import jax
import numpy as np
import pandas as pd
import pytest

import ujax
from contract import assert_close
from ujax import oja, readout, sanger

# Columns, and options. 260 columns are too many for exact PCA.
WAYS = {
    "exact, in tiles": (6, {}),
    "exact": (40, {}),
    "iteration": (260, {"tol": 1e-4}),
    "mini-batches": (6, {"batch_size": 128, "epochs": 1}),
}
each_way = pytest.mark.parametrize(("columns", "options"), WAYS.values(), ids=WAYS)


def table(rng, columns, rows=400):
    x = rng.normal(size=(rows, columns)) * np.r_[9, 6, 4, np.full(columns - 3, 0.3)]
    return np.float32(x @ np.linalg.qr(rng.normal(size=(columns, columns)))[0] + 5)


def assert_is_pca(state, x, weight=None, tol=1e-4):
    """Against float64."""
    variances, axes = np.linalg.eigh(np.cov(np.float64(x).T, aweights=weight, bias=True))
    cosines = abs(np.sum(np.asarray(state.components) * axes.T[::-1][: state.k], axis=1))
    np.testing.assert_allclose(cosines, 1, atol=tol)
    top = variances[::-1][: state.k]
    np.testing.assert_allclose(
        sanger.explained_variance(state), top, rtol=5e-3 if tol == 1e-4 else 0.1
    )
    np.testing.assert_allclose(state.mean, np.average(np.float64(x), 0, weight), 1e-4, 1e-4)


@each_way
def test_changes_to_the_rows_change_the_fit_as_they_change_pca(key, rng, columns, options):
    x, weight = table(rng, columns), rng.uniform(0.2, 3, 400)
    far = x.copy()
    far[0, 1] += 1e4
    noisy = np.c_[x[:, :-1], rng.normal(size=400)]
    # Its variance is 3,500 times the next, which float32 mini-batches then blur by some per cent.
    for rows in (far, far[::-1]):
        tol = 1e-3 if "batch_size" in options else 1e-4
        assert_is_pca(sanger.fit(key, rows, 2, **options)[0], rows, tol=tol)
    for rows in (x[:, ::-1], x[:200].repeat(2, 0), noisy):
        assert_is_pca(sanger.fit(key, rows, 2, **options)[0], rows)
    for unit in (1e-6, 1e6):
        assert_is_pca(sanger.fit(key, x, 2, weight=unit * weight, **options)[0], x, weight)


@pytest.mark.parametrize("columns", [6, 40])
def test_a_far_row_that_the_sample_misses_is_found(key, rng, columns, streamed, monkeypatch):
    monkeypatch.setattr("ujax.hebbian.fitting._SMALL_CELLS", 0)
    x = table(rng, columns, 5000)
    x[1234, 2] = 1e4
    for rows in (x, streamed(x)):
        assert_is_pca(sanger.fit(key, rows, 2)[0], x)


def test_the_textbook_rule_does_not_depend_on_the_weights_unit(key, rng):
    x, weight = table(rng, 6), rng.uniform(0.2, 3, 400)
    small, large = (
        oja.fit(key, x, 2, weight=unit * weight, learning_rate=1e-3)[0] for unit in (1e-3, 1e3)
    )
    assert_close(small.components, large.components)


@pytest.mark.parametrize("rule", [oja, sanger])
@pytest.mark.parametrize("columns", [6, 260])
def test_a_traced_fit_is_the_concrete_one(key, rng, rule, columns):
    x = table(rng, columns)

    def fit(key, x):
        state, history = rule.fit(key, x, 3)
        return state.components, state.mean, state.step, history.steps, history.loss

    assert_close(jax.jit(fit)(key, x), fit(key, x), 1e-3)


def test_a_gradient_passes_through_a_fit_of_so_many_epochs(key, rng):
    x = table(rng, 6)
    slope = jax.grad(lambda x: sanger.explained_variance(sanger.fit(key, x, epochs=2)[0])[0])(x)
    centred = np.float64(x) - x.mean(0)
    axis = np.linalg.svd(centred, full_matrices=False)[2][0]
    np.testing.assert_allclose(slope, 2 * np.outer(centred @ axis, axis) / len(x), atol=1e-4)


def test_exact_pca_keeps_a_checkpoint_and_takes_a_mesh(key, rng, tmp_path, mesh):
    x = table(rng, 6)
    for options in ({"checkpoint": tmp_path / "run"}, {"mesh": mesh}):
        assert_is_pca(sanger.fit(key, x, 2, **options)[0], x)
    assert_is_pca(ujax.salvage(tmp_path / "run"), x)


def test_exact_pca_compiles_nothing_and_a_stream_goes_on_from_it(key, rng, no_compiles):
    x = table(rng, 7)
    sanger.fit(key, x[:9, :2])  # The key's bits.
    with no_compiles():
        state, history = sanger.fit(key, x[:300], 2)
        oja.fit(key, x, 3)
    assert history.converged and history.loss[-1] == state.residual_variance
    assert_is_pca(sanger.update(state, x[300:])[0], x)


@each_way
def test_new_row_counts_compile_nothing(key, rng, columns, options, no_compiles):
    x = table(rng, columns)

    def use(x):
        state, _ = sanger.fit(key, x, 2, **options)
        code = np.asarray(sanger.encode(state, x))
        sanger.decode(state, code), sanger.familiarity(state, x)
        readout.predict(readout.fit(key, code, np.arange(len(x)) % 3)[0], code)

    use(x)
    with no_compiles():
        use(x[:301]), use(x[:377])


def test_spare_is_a_size(key, rng):
    x = table(rng, 6)

    def count(spare):
        return sanger.init(key, x, spare=spare).sketch.variances.size

    assert ujax.sweep(count, spare=[1, 3], static=["spare"]).tolist() == [2, 4]
    with pytest.raises(ValueError, match="static"):
        ujax.sweep(count, spare=[1, 3])


def test_a_dataframes_columns_are_matched_by_name(key, rng):
    frame = pd.DataFrame(table(rng, 4), columns=list("abcd"))
    fits = {sanger: sanger.fit(key, frame, 2), readout: readout.fit(key, frame, frame.a > 5)}
    for rule, (state, _) in fits.items():
        assert_close(rule.encode(state, frame[list("dcab")]), rule.encode(state, frame.to_numpy()))
