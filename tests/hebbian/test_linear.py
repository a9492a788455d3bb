import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import ujax
from contract import assert_close, contract
from ujax import hebb, oja, sanger

DIGITS = load_digits().data

TestOja = contract(oja, k=3, sweep={"memory": [0.5, 1.0]})
TestSanger = contract(sanger, k=3, spare=1, sweep={"memory": [0.5, 1.0]})
TestHebb = contract(hebb, k=3, sweep={"learning_rate": [0.01, 0.02]})


def exact(x):
    _, spread, axes = np.linalg.svd(x - x.mean(0), full_matrices=False)
    return spread**2 / len(x), axes


def captured(state, x):
    """The variance in the span of the components, as a share of the most that is possible."""
    basis = np.linalg.qr(np.asarray(state.components, float).T)[0]
    return np.var(x @ basis, axis=0).sum() / exact(x)[0][: state.k].sum()


def cosines(state, x):
    """With the eigenvectors whose eigenvalues are 10% from both neighbours."""
    variances, axes = exact(x)
    apart = np.r_[True, variances[:-1] >= 1.1 * variances[1:], True]
    cosine = abs(np.sum(np.asarray(state.components) * axes[: state.k], axis=1))
    return cosine[(apart[:-1] & apart[1:])[: state.k]]


def spectrum(rng, spreads, rows=1500):
    rotation = np.linalg.qr(rng.normal(size=(len(spreads), len(spreads))))[0]
    return (rng.normal(size=(rows, len(spreads))) * spreads) @ rotation


def steep(rng):
    """Eleven variances spanning 2e9, on axes that mix every column."""
    return spectrum(rng, np.geomspace(1, 2e9**-0.5, 11))


@pytest.mark.parametrize(
    ("rule", "last", "center"),
    [(hebb, lambda i: 0, False), (oja, lambda i: 3, False), (sanger, lambda i: i + 1, True)],
)
def test_one_row_is_the_textbook_step(key, rng, rule, last, center):
    x = rng.normal(size=(20, 5)) + 1
    state = rule.init(key, x, k=3, learning_rate=0.1, center=center)
    w, row = np.asarray(state.components, float), x[0] - center * x.mean(0)
    y = w @ row
    step = [0.1 * y[i] * (row - sum(y[j] * w[j] for j in range(last(i)))) for i in range(3)]
    np.testing.assert_allclose(rule.update(state, x[:1])[0].components, w + step, atol=1e-6)
    np.testing.assert_allclose(rule.delta(w, row[None], np.ones(1), 0.1), step, atol=1e-6)


def test_the_tuned_step_is_ojas_with_the_inverse_output_covariance_for_a_rate(key, rng):
    x = spectrum(rng, [3, 2, 1.5, 1, 1, 0.5], rows=200)
    x -= x.mean(0)
    state = oja.init(key, x, k=2, spare=0)
    w = np.asarray(state.components, float)
    y = x @ w.T
    expected = w + np.linalg.solve(y.T @ y, y.T @ (x - y @ w))
    moved = oja.update(state, x)[0].components
    np.testing.assert_allclose(expected @ moved.T @ moved, expected, atol=1e-3)


@pytest.mark.parametrize("rule", [oja, sanger])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-5, 0), (1e5, 0), (1, 1e4)])
def test_default_fit_finds_the_digits_components_in_any_units(key, rule, scale, offset):
    state, history = rule.fit(key, scale * DIGITS + offset * DIGITS.std(0), k=16)
    assert history.converged and captured(state, DIGITS) > 0.9999
    np.testing.assert_allclose(state.components @ state.components.T, np.eye(16), atol=1e-5)
    if rule is sanger:
        assert cosines(state, DIGITS).min() > 0.999


@pytest.mark.parametrize("scale", [1, 1e-5, 1e5])
@pytest.mark.parametrize("loop", [{}, {"batch_size": 1, "epochs": 1}])
def test_a_steep_spectrum_gives_every_axis_and_variance(key, rng, scale, loop):
    x = scale * steep(rng)
    state, _ = sanger.fit(key, x, k=11, **loop)
    assert len(cosines(state, x)) == 11 and cosines(state, x).min() > 0.999
    np.testing.assert_allclose(sanger.explained_variance(state), exact(x)[0], rtol=0.03)


def test_an_axis_just_above_a_flat_floor_is_found(key, rng):
    x = np.linalg.qr(rng.normal(size=(500, 120)))[0] * np.r_[30, 1.06, np.ones(118)]
    state, _ = sanger.fit(key, x, k=2)
    assert len(cosines(state, x)) == 2 and cosines(state, x).min() > 0.99


@pytest.mark.parametrize("size", [1, 32])
def test_one_pass_over_a_stream_sorted_by_class_is_enough(key, size):
    x = DIGITS[np.argsort(load_digits().target, kind="stable")][: 1797 // size * size]
    batches = x.reshape(-1, size, 64)
    state, _ = jax.lax.scan(sanger.update, sanger.init(key, batches[0], k=8), batches)
    assert captured(state, x) > 0.99
    np.testing.assert_allclose(state.mean, x.mean(0), atol=1e-4)
    np.testing.assert_allclose(state.total_variance, x.var(0).sum(), rtol=0.01)


def test_large_data_is_streamed_first_and_then_needs_few_passes(key, rng):
    x = (rng.normal(size=(4400, 2000)) / np.arange(1, 2001) ** 0.5).astype(np.float32)
    state, history = sanger.fit(key, x, k=4)
    pca = PCA(4, random_state=0).fit(x)
    assert history.steps <= 2 < state.step and state.running.count == len(x)
    assert abs(np.sum(state.components * pca.components_, axis=1)).min() > 0.999


def test_nothing_is_as_large_as_features_by_features(key):
    x = np.zeros((64, 20_000), np.float32)
    compiled = sanger.update.lower(sanger.init(key, x, k=16), x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 20_000**2 / 20


@pytest.mark.parametrize("rule", [oja, sanger])
def test_a_learning_rate_converges_too(key, rng, rule):
    x = spectrum(rng, [1, 0.7, 0.4, 0.2, 0.1]) + 5
    state, _ = rule.fit(key, x, k=3, learning_rate=ujax.decay(0.5, 0.02, 470))
    assert captured(state, x) > 0.999
    assert (cosines(state, x).min() > 0.99) == (rule is sanger)
    variances = np.var(rule.encode(state, x), axis=0)
    np.testing.assert_allclose(rule.explained_variance(state), variances, rtol=0.05)


def test_plain_hebb_turns_to_the_first_axis_and_grows(key, rng):
    x = spectrum(rng, [1, 0.5, 0.2])
    state, _ = ujax.train(hebb.update, hebb.init(key, x, learning_rate=0.1), x, epochs=4)
    length = np.linalg.norm(state.components)
    assert length > 1e5 and cosines(state, x)[0] / length > 0.99


def test_ojas_basis_holds_still_while_sangers_axes_trade_places(key, rng):
    phases = [rng.normal(size=(400, 4)) * spread for spread in ([2, 1, 0, 0], [1, 2, 0, 0])]

    def overlap(rule):
        before, _ = rule.fit(key, phases[0], k=2, memory=0.0)
        return abs(np.sum(rule.update(before, phases[1])[0].components * before.components, 1))

    assert overlap(oja).min() > 0.999 and overlap(sanger).max() < 0.2


def test_memory_below_1_follows_a_drift(key, rng):
    phases = [rng.normal(size=(100, 20, 3)) * spread for spread in ([3, 1, 1], [1, 1, 2])]
    batches = np.concatenate([phases[0], phases[1] + 4])
    state, _ = jax.lax.scan(oja.update, oja.init(key, batches[0], memory=0.9), batches)
    assert abs(state.components[0, 2]) > 0.98
    np.testing.assert_allclose(state.mean, 4, atol=0.4)


def test_the_mean_and_count_do_not_stall(key):
    ones = np.ones((1, 1), np.float32)
    state, _ = oja.update(oja.init(key, ones), ujax.Batch(ones, weight=np.array([2.0**24])))
    state, _ = jax.lax.scan(oja.update, state, np.full((1000, 1, 1), 2.0))
    assert state.running.count == 2**24 + 1000
    assert float(state.mean[0]) - 1 == pytest.approx(5.96e-5, rel=0.01)


def test_weights_act_as_repeats_in_fit(key, rng):
    x, repeats = spectrum(rng, [3, 2, 1], rows=60), rng.integers(0, 4, 60)
    state, _ = sanger.fit(key, np.where(repeats[:, None], x, np.nan), k=2, weight=repeats)
    assert cosines(state, np.repeat(x, repeats, axis=0)).min() > 0.99999


@pytest.mark.parametrize("rule", [oja, hebb])
def test_a_batch_of_only_padding_changes_nothing(key, rng, rule):
    x = np.float32(rng.normal(size=(48, 5)))
    state = rule.init(key, x, k=3, memory=0.5)
    state, _ = rule.update(state, ujax.Batch(x[:16], weight=np.ones(16, np.float32)))
    later, info = rule.update(state, ujax.Batch(x[:16] * np.nan, weight=np.zeros(16, np.float32)))
    assert_close(later.replace(step=state.step), state)
    assert info.loss == 0


@pytest.mark.parametrize(("rule", "constants"), [(oja, 3), (sanger, 997)])
@pytest.mark.parametrize("rows", [1, 3, 35])
def test_constant_columns_and_batches_smaller_than_k_are_fine(key, rng, rule, constants, rows):
    x = np.c_[np.full((48, constants), 7.0), rng.normal(size=(48, 3))]
    state = rule.init(key, x[:16], k=5, whiten=True)
    for part in np.split(np.arange(48), 3):
        state, _ = rule.update(state, ujax.Batch(x[part], weight=1.0 * (part < rows)))
    w, x = np.asarray(state.components), x[:rows]
    np.testing.assert_allclose(rule.decode(state, rule.encode(state, x)), x, atol=0.01)
    np.testing.assert_allclose(w @ w.T, np.eye(5), atol=1e-5)
    assert np.isfinite(rule.familiarity(state, x + 1)).all()


def test_gradients_through_training_equal_finite_differences(key, rng):
    x = spectrum(rng, [2, 1.5, 1, 0.7, 0.5, 0.2], rows=32)
    direction = rng.normal(size=x.shape)
    with jax.enable_x64():
        start = oja.init(key, x, k=3, active=2, spare=1)

        @jax.jit
        @jax.value_and_grad
        def score(amount):
            state, _ = jax.lax.scan(oja.update, start, (x + amount * direction).reshape(4, 8, 6))
            return jnp.sum(state.components**3) + state.residual_variance

        slope = (score(1e-6)[0] - score(-1e-6)[0]) / 2e-6
        np.testing.assert_allclose(score(0.0)[1], slope, rtol=1e-4)


def test_k_can_be_swept_through_fit(key):
    def run(active):
        return sanger.explained_variance(sanger.fit(key, DIGITS, k=6, active=active)[0]).sum()

    expected = np.cumsum(exact(DIGITS)[0])[[0, 2, 5]]
    np.testing.assert_allclose(ujax.sweep(run, active=[1, 3, 6]), expected, rtol=1e-3)


def test_new_data_of_one_shape_causes_no_compile(key, no_compiles):
    sanger.fit(key, DIGITS, k=16)
    with no_compiles():
        sanger.fit(key, DIGITS[::-1] + 1, k=16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 65}, "k is 65, but x has only 64 columns"),
        ({"k": 0}, "k must be"),
        ({"learning_rate": -1}, "learning_rate must be"),
        ({"memory": 2}, "memory must be"),
        ({"spare": -1}, "spare must be"),
        ({"learning_rate": 1.0}, "diverged.*learning_rate"),
        ({"learning_rate": 1.1 / 179, "batch_size": None, "epochs": 200}, "oscillate"),
    ],
)
def test_bad_options_are_named(key, options, message):
    with pytest.raises(ValueError, match=message):
        oja.fit(key, DIGITS, **options)


def test_a_rate_just_inside_the_edge_is_accepted(key):
    state, _ = oja.fit(key, DIGITS, learning_rate=0.9 / 179, batch_size=None, epochs=200)
    assert abs(exact(DIGITS)[1][0] @ state.components[0]) == pytest.approx(1, abs=1e-3)
