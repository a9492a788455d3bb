import jax
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import ujax
from ujax import anomaly
from ujax.mixture import ladder

ROWS = 500


def normal_rows(rng, rows=ROWS):
    """Two clusters in which column 1 follows column 0, beside a skewed and a tied column."""
    first = rng.normal(size=rows) + 8 * rng.integers(2, size=rows)
    second = first + 0.5 * rng.normal(size=rows)
    return np.column_stack([first, second, rng.lognormal(size=rows), rng.poisson(1, rows)])


def with_holes(rng, x):
    return np.where(rng.random(x.shape) < 0.2, np.nan, x)


@pytest.fixture(scope="module")
def state():
    return anomaly.fit(jax.random.key(0), normal_rows(np.random.default_rng(1)))[0]


@pytest.mark.parametrize("holes", [False, True])
def test_the_contamination_rate_holds_on_fresh_rows(rng, holes):
    rates = []
    for seed in range(8):
        x = normal_rows(rng, 2 * ROWS)
        x = with_holes(rng, x) if holes else x
        state, history = anomaly.fit(jax.random.key(seed), x[:ROWS], contamination=0.1)
        rates.append(np.mean(np.asarray(anomaly.predict(state, x[ROWS:]))))
        assert history.outliers.mean() == pytest.approx(0.1, abs=0.005)
    assert np.mean(rates) == pytest.approx(0.1, abs=0.02)


def test_holes_raise_no_false_alarms_and_hide_no_plain_anomaly(state, rng):
    assert 0.01 < np.mean(anomaly.predict(state, with_holes(rng, normal_rows(rng)))) < 0.07
    rows = [[np.nan] * 4, [0, 8, np.nan, np.nan], [np.nan, 40, np.nan, 1]]
    assert anomaly.predict(state, rows).tolist() == [False, True, True]


def test_scores_are_finite_and_rise_outwards_and_in_the_gap(state):
    rows = [[v, v, 1, 1] for v in (0, 4, 30, 1e4, 1e15)]
    scores = np.asarray(anomaly.score(state, rows))
    assert np.isfinite(scores).all() and (np.diff(scores) > 0).all()


def test_explain_points_at_the_columns_at_fault(state):
    rows = [[0, 0, 60, 1], [8, 8, np.nan, 15], [0, 8, 1, 1], [60, 60, 1, 1]]
    blame = np.asarray(anomaly.explain(state, rows))
    assert blame[:2].argmax(1).tolist() == [2, 3] and blame[1, 2] == 0
    assert (blame[2:, :2].min(1) > 3 * np.abs(blame[2:, 2:]).max(1)).all()


def test_a_ladders_surprises_equal_brute_force(rng):
    roots = rng.normal(size=(3, 3, 3))
    covariances, means, weights = (
        roots @ roots.mT + np.eye(3),
        rng.normal(size=(3, 3)),
        [1, 0.3, 0.7],
    )
    row = np.array([0.5, np.nan, -1.0])

    def log_p(at):
        parts = zip(weights, means[:, at], covariances[:, at][:, :, at], strict=True)
        joint = [np.log(w) + multivariate_normal.logpdf(row[at], m, c) for w, m, c in parts]
        return (joint[0] + logsumexp(joint[1:])) / 2

    ladders = ladder.Ladder(*(np.float32([a]) for a in (np.divide(weights, 2), means, covariances)))
    found = jax.jit(ladder.surprises)(ladders, np.float32([row]))[0]
    both, first, last = log_p([0, 2]), log_p([0]), log_p([2])
    np.testing.assert_allclose(found[:, ::2], [[last - both, first - both], [-first, -last]], 1e-5)


def test_outliers_among_the_training_rows_are_found(key, rng):
    x = normal_rows(rng)
    x[:10, :2] = rng.uniform(15, 60, (10, 2)) * rng.choice([-1, 1], (10, 2))
    state, history = anomaly.fit(key, x)
    assert history.outliers[:10].all() and anomaly.predict(state, x)[:10].all()


def test_units_change_no_score(key, state):
    x, unit = normal_rows(np.random.default_rng(1)), np.array([1e-5, 1e5, 3.0, 1.0])
    scaled, _ = anomaly.fit(key, x * unit)
    np.testing.assert_allclose(anomaly.score(scaled, x * unit), anomaly.score(state, x), atol=0.01)


def test_ties_and_constant_columns_flag_only_new_values(key, rng):
    x = np.column_stack([rng.integers(2, size=(ROWS, 2)), np.zeros(ROWS), np.full(ROWS, 2024)])
    state, _ = anomaly.fit(key, x)
    rows = [[0, 1, 0, 2024], [0, 5, 0, 2024], [0, 1, 1, 2024], [0, 1, 0, 2025]]
    assert anomaly.predict(state, rows).tolist() == [False, True, True, True]
    assert np.mean(anomaly.predict(state, x)) <= 0.05


def test_fewer_rows_than_columns_still_tell_tumours_apart(key):
    x, benign = load_breast_cancer(return_X_y=True)
    train = np.flatnonzero(benign)[:25]
    scores = anomaly.score(anomaly.fit(key, x[train])[0], np.delete(x, train, axis=0))
    assert roc_auc_score(1 - np.delete(benign, train), scores) > 0.9


def test_a_saved_detector_scores_the_same(state, rng, tmp_path):
    x = normal_rows(rng)
    ujax.save(tmp_path / "detector", state)
    loaded = ujax.load(tmp_path / "detector")
    np.testing.assert_array_equal(anomaly.score(loaded, x), anomaly.score(state, x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[0.0, np.inf]] * 9}, "infinity"),
        ({"x": [[0.0, np.nan]] * 9}, "Column 1 of x has no values"),
        ({"x": np.eye(3)}, "at least 4"),
        ({"contamination": 5}, "contamination must be"),
        ({"ridge": 0}, "ridge must be"),
    ],
)
def test_bad_input_is_named(key, changes, message):
    with pytest.raises(ValueError, match=message):
        anomaly.fit(key, **{"x": np.eye(9)} | changes)
