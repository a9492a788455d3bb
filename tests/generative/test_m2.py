import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from scipy.stats import entropy

import ujax
from contract import assert_close, plain
from ujax import m1m2, m2, tsvm
from ujax.core import validation
from ujax.core.batch import padded
from ujax.generative import columns, consistency, labels
from ujax.generative.likelihoods import SharedNoiseNormal

X = np.float32(np.random.default_rng(0).random((10, 6)) < 0.5)
Y = np.array([0, 1, 2] + [-1] * 7)
PRIOR = np.array([0.6, 0.3, 0.1])


@pytest.fixture(autouse=True)
def _broadcast_as_numpyro_does():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(scope="module")
def state():
    options = {"hidden": 5, "latent": 2, "alpha": 0.7, "beta": 0.4, "prior": 10 * PRIOR}
    return m2.init(jax.random.key(0), X, Y, objective="paper", **options)


@pytest.fixture
def fixed_noise(monkeypatch):
    """z is one and the same number of scales from its mean, in every row and class."""
    monkeypatch.setattr(SharedNoiseNormal, "sample", lambda q, *_, **__: q.loc + 0.8 * q.scale)


def loss_and_gradient(state):
    def loss(params, key, batch):
        return m2.loss.__wrapped__(state.replace(params=params), key, batch)[0].loss

    return lambda key, batch: jax.value_and_grad(loss)(state.params, key, batch)


def test_loss_and_gradient_equal_a_loop_over_classes(state, key, fixed_noise):
    x, y = X[2:6], Y[2:6]

    def by_hand(params):
        now = state.replace(params=params)
        bounds = []
        for c in range(3):
            q = m2.q_z(now, x, jnp.full(4, c))
            logits = m2.p_x(now, q.loc + 0.8 * q.scale, jnp.full(4, c)).base_dist.logits
            log_p = x * jax.nn.log_sigmoid(logits) + (1 - x) * jax.nn.log_sigmoid(-logits)
            kl = (q.loc**2 + q.scale**2 - 1) / 2 - jnp.log(q.scale)
            bounds.append(-log_p.sum(1) + 0.4 * kl.sum(1) - np.log(PRIOR[c]))
        bounds, log_q = jnp.stack(bounds, axis=1), m2.log_q_y(now, x)
        unlabelled = (jnp.exp(log_q) * (bounds + log_q))[1:].sum()
        return (bounds[0, 2] + unlabelled) / 4 - 0.7 * log_q[0, 2]

    expected = jax.jit(jax.value_and_grad(by_hand))(state.params)
    assert_close(jax.jit(loss_and_gradient(state))(key, ujax.Batch(x, y)), expected, tol=1e-5)


def test_mini_batches_average_to_the_full_loss_and_gradient(state, key, fixed_noise):
    rows, weights = labels.Mixed(labelled=2)(key, ujax.Batch(X, jnp.asarray(Y)), batch_size=3)
    assert (Y[rows[0]] >= 0).tolist() == [False, False, True, True, True]
    # The sampler gives the labelled rows their share of the weight, however many a batch has.
    np.testing.assert_allclose((weights * (Y[rows] >= 0)).sum(1) / weights.sum(1), 0.3)

    pairs = itertools.product(
        *(itertools.combinations(part, 2) for part in (range(3), range(3, 10)))
    )
    weight = np.zeros((64, 10), np.float32)
    for row, (labelled, unlabelled) in zip(weight, pairs, strict=False):
        row[list(labelled)], row[list(unlabelled)] = 3 / 2, 7 / 2
    weight[63] = 1
    results = jax.jit(jax.vmap(lambda w: loss_and_gradient(state)(key, ujax.Batch(X, Y, w))))(
        weight
    )
    means = jax.tree.map(lambda leaf: np.asarray(leaf)[:63].mean(0), results)
    assert_close(means, jax.tree.map(lambda leaf: np.asarray(leaf)[63], results), tol=1e-5)


@pytest.mark.parametrize("known", [3, 25, 40])
def test_the_sampler_sees_every_row_and_weighs_them_alike(key, known):
    y = jnp.where(jnp.arange(40) < known, 0, -1)
    sample = jax.vmap(lambda key: labels.Mixed(labelled=3)(key, ujax.Batch(y[:, None], y), 7))
    rows, weights = map(np.asarray, jax.jit(sample)(jax.random.split(key, 500)))
    assert set(rows[0].flat) == set(range(40)) and (rows < known).sum(-1).min() >= 3
    np.testing.assert_allclose(np.bincount(rows.ravel(), weights.ravel()) / 500, 1, atol=0.06)


@pytest.mark.parametrize("batch_size", [3, 10, 16])
def test_padding_changes_none_of_the_samplers_draws(key, batch_size):
    sample, batch = jax.jit(labels.Mixed(labelled=2), static_argnums=2), ujax.Batch(X, Y)
    rows, weights = map(np.asarray, sample(key, batch, min(batch_size, 10)))
    more_rows, more_weights = map(np.asarray, sample(key, padded(batch), batch_size, 10))
    steps, width = rows.shape
    np.testing.assert_array_equal(more_rows[:steps, :width], rows)
    np.testing.assert_allclose(more_weights[:steps, :width], weights, rtol=1e-6)
    assert not more_weights[:steps, width:].any()


def test_the_prior_follows_the_labels_weights(key):
    weight = 1e-3 * np.array([4, 1, 1] + [9] * 7)
    state = m2.init(key, X, Y, weight=weight, hidden=5, latent=2, objective="paper")
    np.testing.assert_allclose(state.prior, [0.5, 0.25, 0.25])  # Smoothed by one mean label each.


@pytest.mark.parametrize("count", [2, 3])
def test_summing_fewer_classes_is_unbiased_in_value_and_gradient(key, rng, count):
    logits, f = np.float32(rng.normal(size=(2, 5)))

    def estimate(logits):
        classes, weights = labels.summands(
            key, jnp.tile(jax.nn.log_softmax(logits), (40_000, 1)), count
        )
        return (weights * (100 + jnp.asarray(f)[classes])).sum(0).mean() - 100

    q = np.exp(logits) / np.exp(logits).sum()
    assert_close(jax.jit(jax.value_and_grad(estimate))(logits), (q @ f, q * (f - q @ f)), tol=0.01)


def test_labels_drawn_evenly_from_uneven_classes_are_noticed(rng):
    truth = rng.permutation(np.repeat([0, 1, 3], [700, 200, 100]))
    x = np.float32(6 * np.eye(4)[truth] + rng.normal(size=(1000, 4)))
    likelihood = columns.choose(validation.dataset(x), "gaussian")

    def mismatch(counts):
        y = np.full(1000, -1)
        for c, count in zip([0, 1, 3], counts, strict=True):
            y[np.flatnonzero(truth == c)[:count]] = c
        return labels.mismatch(likelihood, ujax.Batch(x, y), 4)

    assert mismatch([21, 6, 3]) == 0 and mismatch([10, 10, 10]) == 1


def test_model_and_guide_are_plain_numpyro(state, key):
    draws = Predictive(m2.model, num_samples=1)(key, state, rows=5000)
    assert draws["x"].shape == (1, 5000, 6) and draws["z"].shape == (1, 5000, 2)
    np.testing.assert_allclose(np.bincount(draws["y"][0]) / 5000, PRIOR, atol=0.02)
    sites = handlers.trace(handlers.seed(m2.guide, key)).get_trace(state, X)
    assert isinstance(sites["y"]["fn"], dist.CategoricalLogits)
    np.testing.assert_allclose(sites["y"]["fn"].probs, m2.predict_proba(state, X), rtol=1e-5)


@pytest.mark.parametrize("fit", [m2.fit, m1m2.fit, tsvm.fit])
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(10, -1), "no labelled rows"),
        (Y[:9], "x has 10 rows"),
        (Y + 0.5, "Classes are integers"),
        (Y - 1, "Classes are integers"),
        (np.minimum(Y, 0), "only class 0"),
        (np.where(Y < 0, -1, 1), "only -1 and 1"),
        (np.eye(10), "one class a row"),
        (None, "one class a row"),
    ],
)
def test_bad_labels_are_refused(key, fit, y, message):
    with pytest.raises(ValueError, match=message):
        fit(key, X, y)


@pytest.mark.parametrize("fit", [m2.fit, m1m2.fit])
def test_data_outside_the_support_says_to_rescale(key, fit):
    with pytest.raises(ValueError, match=r"0 to 255 in column 0.*Rescale"):
        fit(key, 255 * X, Y, likelihood="bernoulli")


def test_labels_that_wrapped_around_or_exceed_the_state_are_refused(key, state):
    with pytest.raises(ValueError, match="what -1 becomes in uint8"):
        m2.fit(key, X, Y.astype(np.uint8))
    with pytest.raises(ValueError, match="y holds 3, but there are only classes 0 to 2"):
        ujax.train(m2.update, state, ujax.Batch(X, Y + 1))


def test_the_consistency_term_matches_a_worked_case():
    q, perturbed = np.array([[0.9, 0.1], [0.5, 0.5]]), np.array([[0.6, 0.4], [0.5, 0.5]])
    share, prior = np.array([0.25, 0.75]), np.array([0.8, 0.2])
    change, imbalance = 0.25 * entropy(q[0], perturbed[0]), entropy([0.6, 0.4], prior)
    expected = 4 * change + share @ entropy(q, axis=1) + 4 * imbalance
    found = consistency.penalty(*map(jnp.asarray, (np.log(q), np.log(perturbed), share, prior)))
    assert found == pytest.approx(expected, rel=1e-5)


def test_the_push_is_across_a_linear_border(key):
    normal, x = jnp.array([0.6, 0.8]), jnp.array([[1.0, 0.0]])

    def log_q(x):
        return jax.nn.log_softmax(jnp.outer(x @ normal, jnp.array([1.0, -1.0])))

    move = consistency.perturb(log_q, key, x, x, log_q(x), jnp.array([0.5])) - x
    assert abs(move[0] @ normal) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("objective", ["paper", "consistency"])
def test_saturated_logits_stay_finite(state, objective):
    state = state.replace(objective=objective)
    params = jax.tree.map(lambda leaf: leaf, state.params)
    params["decoder"]["params"]["Dense_2"]["bias"] = jnp.tile(jnp.array([120.0, -120.0]), 3)
    params["classifier"]["params"]["Dense_1"]["bias"] = jnp.array([120.0, -120.0, 0.0])
    after, info = m2.update(state.replace(params=params), ujax.Batch(X, Y))
    assert info.bound > 120 and all(np.isfinite(leaf).all() for leaf in plain((after, info)))


@pytest.mark.parametrize("prior", [[1, 1], [1, 0, 1], [1, -1, 1], [1, np.nan, 1]])
def test_a_prior_must_cover_the_labels(key, prior):
    with pytest.raises(ValueError, match="prior"):
        m2.init(key, X, Y, prior=prior)


def test_decoding_a_new_row_count_compiles_nothing(state, no_compiles):
    first = m2.decode(state, X[:9, :2], 1)
    with no_compiles():
        np.testing.assert_array_equal(np.asarray(m2.decode(state, X[:, :2], [1] * 10))[:9], first)
