import flax.linen as nn
import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import ujax
from contract import assert_close
from ujax import m1m2, m2, tsvm
from ujax.networks import MLP

DIGITS = load_digits()
# The ten digits as classes 1 to 10, of 170 rows down to 17.
SIZES = np.geomspace(170, 17, 10).round().astype(int)
ROWS = np.concatenate([np.flatnonzero(DIGITS.target == c)[:n] for c, n in enumerate(SIZES)])
X, TRUTH = np.float32(DIGITS.data[ROWS]), DIGITS.target[ROWS] + 1


def few(truth, per_class, seed=0):
    rng, y = np.random.default_rng(seed), np.full(len(truth), -1)
    for c in np.unique(truth):
        y[rng.choice(np.flatnonzero(truth == c), per_class, replace=False)] = c
    return y


Y = few(TRUTH, 5)


def accuracy(state):
    return (m1m2.predict(state, X) == TRUTH).mean()


@pytest.fixture(scope="module")
def fitted():
    return m1m2.fit(jax.random.key(0), X, Y, monitor=accuracy)


def test_the_default_beats_labels_alone_on_unbalanced_classes_and_nears_their_prior(fitted, key):
    gains = []
    for seed in range(3):
        y, (state, history) = few(TRUTH, 5, seed), fitted
        if seed:
            state, history = m1m2.fit(key, X, y, m1=state.m1, monitor=accuracy)
        peers = (peer.fit(X[y >= 0] / 16, y[y >= 0]) for peer in (LogisticRegression(), SVC(C=10)))
        gains.append(accuracy(state) - max(peer.score(X / 16, TRUTH) for peer in peers))
        assert history.monitor[-1] == pytest.approx(float(accuracy(state)))
        shares = np.bincount(TRUTH)[1:] / len(TRUTH)
        assert abs(state.m2.prior[1:] - shares).sum() < abs(0.1 - shares).sum() / 2
    assert np.mean(gains) > 0
    assert not np.asarray(m1m2.predict_proba(state, X))[:, 0].any()


def test_generated_pixels_show_the_class_that_was_asked_for(fitted, key):
    state, judge = fitted[0], SVC().fit(X, TRUTH)
    analogies = m1m2.decode(state, m1m2.encode(state, X[TRUTH == 1]), 2)
    assert np.mean(judge.predict(analogies) == 2) > 0.8
    rows, y = m1m2.sample(state, key, 200)
    assert set(np.unique(rows)) == {0, 16} and np.mean(judge.predict(rows) == y) > 0.8
    with pytest.raises(ValueError, match="classes from 0 to 10"):
        m1m2.sample(state, key, 2, y=11)


def test_update_on_pixels_is_the_step_that_fit_takes_on_posteriors(fitted, tmp_path):
    ujax.save(tmp_path / "state", fitted[0])
    state = ujax.load(tmp_path / "state")
    after, info = m1m2.update(state, ujax.Batch(X, Y))
    rows = np.hstack(ujax.vae.posterior(state.m1, X))
    assert_close(after.m1, fitted[0].m1, tol=0)
    assert_close(
        info,
        m2.loss(state.m2, jax.random.fold_in(state.m2.key, state.step), ujax.Batch(rows, Y))[0],
    )


def test_a_mistake_in_m2s_options_is_found_before_m1_trains(key, tmp_path):
    with pytest.raises(ValueError, match="alpha"):
        m1m2.fit(key, X, Y, alpha=-1, checkpoint=tmp_path / "run")
    assert list(tmp_path.iterdir()) == []


def test_a_jitted_fit_takes_the_users_networks_and_patience(key):
    def fit(x):
        mine = {"classifier": nn.Dense(11), "decoder": MLP((), 6), "m1": {"latent": 3, "epochs": 1}}
        state, history = m1m2.fit(key, x, Y, monitor=accuracy, patience=2, epochs=4, **mine)
        return state.m2.params["classifier"]["params"]["kernel"], history.monitor

    kernel, monitor = jax.eval_shape(fit, X)
    assert kernel.shape == (3, 11) and monitor.shape == (4,)


def test_rate_alpha_beta_and_seed_sweep_through_fit():
    def run(seed, alpha, beta, learning_rate):
        options = {"alpha": alpha, "beta": beta, "learning_rate": learning_rate, "epochs": 2}
        key = jax.random.key(seed)
        return m1m2.fit(key, X, Y, hidden=(), latent=2, objective="paper", **options)[1].loss[-1]

    losses = ujax.sweep(run, seed=[0, 1], alpha=[0.1, 1], beta=[0.5, 1], learning_rate=[0.01, 0.1])
    assert len(np.unique(losses)) == 16
    assert losses[1, 0, 1, 0] == pytest.approx(float(run(1, 0.1, 1, 0.01)), rel=1e-4)


def test_a_transductive_svm_follows_the_moons_where_a_plain_one_cannot():
    x, truth = make_moons(400, noise=0.07, random_state=0)
    y = few(truth, 4)
    options = {"landmarks": 60, "width": 0.3, "batch_size": 100, "labelled": 8}

    def accuracies(weight):
        """Those of a dozen seeds, from the lowest loss to the highest."""
        keys = map(jax.random.key, range(12))
        runs = [tsvm.fit(key, x, y, unlabelled=weight, **options) for key in keys]
        runs.sort(key=lambda run: np.mean(run[1].loss[-20:]))
        return np.array([np.mean(tsvm.predict(state, x) == truth) for state, _ in runs])

    # The loss is not convex, so only some seeds find its minimum: the gap between the moons.
    plain, transductive = accuracies(0), accuracies(1)
    assert transductive[0] > 0.99 > plain.max() and transductive.mean() > plain.mean()
