import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import linalg, special, stats
from sklearn.decomposition import FactorAnalysis

import ujax
from contract import assert_close, plain
from ujax import probe, vae
from ujax.networks import softplus

RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(400, 2))
X = np.float32(FACTORS @ RNG.normal(size=(2, 12)) + 0.3 * RNG.normal(size=(400, 12)))
BITS = np.float32(X > 0)


@pytest.fixture(scope="module")
def linear():
    """A linear Gaussian model with two latents to spare."""
    options = {"latent": 4, "hidden": (), "likelihood": "gaussian", "learning_rate": 0.01}
    return vae.fit(jax.random.key(0), X, epochs=3000, batch_size=100, weight_decay=0, **options)[0]


def test_the_loop_refuses_rows_outside_the_support(key):
    state = vae.init(key, BITS, latent=2, hidden=4)
    with pytest.raises(ValueError, match="divide 0-255"):
        ujax.train(vae.update, state, 255 * BITS)


def test_softplus_and_its_slope_match_float64():
    x = np.linspace(-120, 120, 2401)
    value, slope = jax.vmap(jax.value_and_grad(softplus))(np.float32(x))
    np.testing.assert_allclose(value, np.logaddexp(0, x), rtol=1e-6, atol=2e-7)
    np.testing.assert_allclose(slope, special.expit(x), atol=1e-6)


def test_the_elbo_and_log_prob_match_quadrature(key):
    state = vae.init(key, BITS, latent=1, hidden=4)
    x, z = BITS[:3], np.linspace(-6, 6, 2001)
    p = np.float64(vae.decode(state, z[:, None])).clip(max=1 - 1e-7)
    log_p_x = x @ np.log(p).T + (1 - x) @ np.log1p(-p).T
    log_q, log_prior = stats.norm(*vae.posterior(state, x)).logpdf(z), stats.norm.logpdf(z)
    exact_elbo = np.trapezoid(np.exp(log_q) * (log_p_x + log_prior - log_q), z)
    exact_log_p = np.log(np.trapezoid(np.exp(log_p_x + log_prior), z))

    repeated = np.repeat(x, 50_000, axis=0)
    np.testing.assert_allclose(
        vae.elbo(state, repeated).reshape(3, -1).mean(1), exact_elbo, atol=0.03
    )
    np.testing.assert_allclose(vae.log_prob(state, x, samples=20_000), exact_log_p, atol=0.05)
    info = vae.update(state, repeated)[1]
    assert info.loss == pytest.approx(-exact_elbo.mean(), abs=0.03)


def test_a_linear_model_reaches_factor_analysis(linear):
    # The spare latents gain a little by fitting the sample's noise.
    two, four = (FactorAnalysis(factors).fit(X).score(X) for factors in (2, 4))
    assert two - 0.05 < vae.log_prob(linear, X).mean() < four + 0.05
    assert vae.live(linear, X, threshold=0.8).sum() == 2


def test_samples_have_the_datas_moments(linear, key):
    rows = np.asarray(vae.sample(linear, key, 20_000))
    # The ratio of the variances along every direction, those of noise alone among them.
    np.testing.assert_allclose(linalg.eigvalsh(np.cov(rows.T), np.cov(X.T)), 1, atol=0.25)
    np.testing.assert_allclose((rows.mean(0) - X.mean(0)) / X.std(0), 0, atol=0.05)
    mean, scale = vae.posterior(linear, X)
    assert np.std((vae.encode(linear, X, key) - mean) / scale) == pytest.approx(1, abs=0.06)


def test_draws_share_no_noise_and_do_not_depend_on_the_blocks(linear, key, streamed):
    repeated = np.repeat(X[:1], 600, axis=0)
    draws = vae.encode(linear, streamed(repeated), key)
    assert len(np.unique(draws, axis=0)) == 600
    assert_close(jax.jit(vae.encode)(linear, repeated, key), draws)


def test_a_stray_row_brings_no_latent_to_life(linear):
    x = np.vstack([X, 1e9 * X[:1]])
    assert_close(vae.live(linear, x, threshold=0.8), vae.live(linear, X, threshold=0.8))


def test_saturated_logits_and_constant_columns_stay_finite(key):
    x = BITS.copy()
    x[:, 0], x[:, 1] = 0, 1
    state = vae.init(key, x, latent=1, hidden=4)
    state.params["decoder"]["params"]["Dense_1"]["bias"] = jnp.tile(jnp.array([120.0, -120.0]), 6)
    state, info = vae.update(state, x)
    assert info.loss > 240 and all(np.isfinite(leaf).all() for leaf in plain((state, info)))


def test_data_outside_the_support_says_to_rescale(key):
    with pytest.raises(ValueError, match=r"0 to 255 in column 0.*Rescale"):
        vae.fit(key, np.uint8(255 * BITS), likelihood="bernoulli")
    with pytest.raises(ValueError, match="Rescale"):
        vae.encode(vae.init(key, BITS, latent=1, hidden=4), 255 * BITS)


def test_the_users_networks_and_optimiser_are_the_ones_used(key, tmp_path):
    def init(learning_rate):
        networks = {"encoder": nn.Dense(2), "decoder": nn.Dense(12), "optimizer": optax.sgd}
        return vae.init(
            key, BITS, latent=1, learning_rate=learning_rate, weight_decay=0, **networks
        )

    start = init(0.1)
    step_key = jax.random.fold_in(start.key, 0)

    def loss(params):
        reconstruction, kl = vae.terms(start.replace(params=params), step_key, BITS)
        return (kl - reconstruction).mean()

    state, slope = vae.update(start, BITS)[0], jax.jit(jax.grad(loss))(start.params)
    assert_close(state.params, jax.tree.map(lambda w, g: w - 0.1 * g, start.params, slope))
    ujax.save(tmp_path / "state", state)
    assert_close(ujax.load(tmp_path / "state", like=init(0.5)), state, tol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": nn.Dense(3), "latent": 2}, "encoder must return one array with 4"),
        ({"encoder": "mlp"}, "encoder must be a Flax"),
        ({"optimizer": optax.adam(1e-3)}, "function of the learning rate"),
        ({"likelihood": "poisson"}, "likelihood must be one of"),
        ({"hidden": (8, 0)}, "hidden must be"),
        ({"beta": -1}, "beta must be"),
    ],
)
def test_bad_options_are_named(key, options, message):
    with pytest.raises(ValueError, match=message):
        vae.fit(key, BITS, **options)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_probe_regresses_from_few_labels_and_a_stray_one(linear, key, fine_tune):
    target = 100 + 20 * FACTORS
    y = np.where(np.arange(400)[:, None] < 40, target, np.nan)
    y[0, 0] = 1e9
    state, _ = probe.fit(key, X, y, m1=linear, hidden=(), fine_tune=fine_tune, learning_rate=0.01)
    assert np.sqrt(np.mean((probe.predict(state, X) - target) ** 2)) < 5
    encoder = (state.frozen | state.params)["encoder"]
    same = map(np.array_equal, plain(encoder), plain(linear.params["encoder"]))
    assert all(same) != fine_tune


def test_a_probe_predicts_the_callers_classes(linear, key):
    truth = np.where(FACTORS[:, 0] > 0, 3, 1)
    state, _ = probe.fit(key, X, np.where(np.arange(400) < 40, truth, -1), m1=linear, hidden=())
    assert np.mean(probe.predict(state, X) == truth) > 0.9
    assert not np.asarray(probe.predict_proba(state, X))[:, [0, 2]].any()
