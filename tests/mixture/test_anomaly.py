import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import ujax
from contract import assert_close
from ujax import anomaly
from ujax.mixture.anomaly import ladder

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


def flagged(make, repeat=lambda x: x, seeds=8):
    """The mean share of fresh rows that is flagged, after fits to `repeat(make(rng))`."""
    rates = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        state, _ = anomaly.fit(jax.random.key(seed), repeat(make(rng)))
        rates.append(np.mean(np.asarray(anomaly.predict(state, np.vstack([make(rng), make(rng)])))))
    return np.mean(rates)


@pytest.mark.parametrize("jitter", [0, 1e-6, 5e-3])
@pytest.mark.parametrize("copies", [5, 1 + np.arange(100) % 9], ids=["evenly", "unevenly"])
def test_copies_of_rows_raise_no_false_alarms(rng, copies, jitter):
    def repeat(x):
        x = np.repeat(x, copies, axis=0)
        return x + jitter * rng.normal(size=x.shape)

    assert 0.02 < flagged(lambda rng: rng.normal(size=(100, 4)), repeat) < 0.07


@pytest.mark.parametrize("copies", [1, 3])
def test_the_rate_holds_on_ratings_whose_fresh_rows_do_repeat(copies):
    def ratings(rng):
        return np.round(3 + rng.normal(size=(ROWS, 1)) + 0.5 * rng.normal(size=(ROWS, 4))).clip(
            1, 5
        )

    assert 0.03 < flagged(ratings, lambda x: np.repeat(x, copies, axis=0)) < 0.065


@pytest.mark.parametrize("unit", [1e-3, 1000])
def test_weights_are_copies_in_any_unit_and_the_order_of_rows_is_nothing(key, rng, unit):
    x, copies = normal_rows(rng), rng.integers(4, size=ROWS)
    rows = rng.permutation(np.repeat(np.arange(ROWS), copies))
    repeated, its_history = anomaly.fit(key, x[rows])
    state, history = anomaly.fit(key, np.where(copies[:, None], x, np.inf), weight=unit * copies)
    np.testing.assert_allclose(anomaly.score(state, x), anomaly.score(repeated, x), atol=0.05)
    np.testing.assert_allclose(np.asarray(history.scores)[rows], its_history.scores, atol=0.05)
    assert state.threshold == pytest.approx(float(repeated.threshold), abs=0.05)
    assert not np.asarray(history.outliers)[copies == 0].any()


@pytest.mark.parametrize("share", [0, 0.01, 0.05, 1])
def test_a_stray_cell_hides_no_lesser_anomaly_in_a_column_of_mostly_zeros(key, rng, share):
    x, new = normal_rows(rng), normal_rows(rng)
    x[:, 3] = rng.uniform(0, 3, ROWS) * (np.arange(ROWS) < share * ROWS)
    x[-1, 3], new[:, 3] = 999999, 200
    state, history = anomaly.fit(key, x)
    assert anomaly.predict(state, new).all() and history.outliers[-1]


def test_reordered_columns_and_one_of_noise_leave_the_ranking(key, state, rng):
    x, new = normal_rows(np.random.default_rng(1)), 1.3 * normal_rows(rng)

    def changed(x):
        return np.column_stack([x[:, ::-1], rng.normal(size=len(x))])

    scores = anomaly.score(anomaly.fit(key, changed(x))[0], changed(new))
    assert np.corrcoef(scores, anomaly.score(state, new))[0, 1] > 0.9


def test_a_frames_columns_are_matched_by_name(key, state):
    x = normal_rows(np.random.default_rng(1))
    frame = pd.DataFrame(x, columns=list("abcd"))
    named, _ = anomaly.fit(key, frame, contamination="auto")
    for read in (anomaly.score, anomaly.predict, anomaly.explain):
        np.testing.assert_array_equal(read(named, frame[list("dcab")]), read(state, x))


def test_a_sweep_loops_over_fits(rng):
    x = normal_rows(rng)

    def threshold(seed, rate):
        return anomaly.fit(jax.random.key(seed), x, contamination=rate)[0].threshold

    swept = ujax.sweep(threshold, seed=[0, 1], rate=[0.01, 0.1])
    np.testing.assert_allclose(swept, [[threshold(s, r) for r in (0.01, 0.1)] for s in (0, 1)])


def test_neither_a_mesh_nor_the_cores_change_the_fit(key, state, mesh, monkeypatch):
    monkeypatch.setenv("UJAX_CORES", "1")
    alone, _ = anomaly.fit(key, normal_rows(np.random.default_rng(1)), mesh=mesh)
    assert_close(alone, state, tol=0)


def test_rows_beyond_the_sample_are_scored_too(key, rng, monkeypatch):
    monkeypatch.setattr("ujax.mixture.anomaly.fitting._MOST_ROWS", 384)
    x = normal_rows(rng, 2000)
    x[::100, 1] += rng.uniform(10, 50, 20)
    state, history = anomaly.fit(key, x)
    assert history.outliers[::100].all() and history.outliers.sum() == pytest.approx(100, abs=2)
    assert 0.02 < np.mean(anomaly.predict(state, normal_rows(rng, 2000))) < 0.06


def test_new_row_counts_compile_nothing(key, rng, no_compiles):
    def use(rows):
        state, _ = anomaly.fit(key, x := normal_rows(rng, rows))
        anomaly.predict(state, x), anomaly.explain(state, x)

    use(480)
    with no_compiles():
        use(411)


def test_holes_raise_no_false_alarms_and_hide_no_plain_anomaly(state, rng):
    assert 0.01 < np.mean(anomaly.predict(state, with_holes(rng, normal_rows(rng, 4000)))) < 0.07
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


@pytest.mark.parametrize("holes", [False, True])
def test_training_rows_get_their_held_out_scores_and_so_their_share_of_flags(key, rng, holes):
    x = with_holes(rng, normal_rows(rng)) if holes else normal_rows(rng)
    state, history = anomaly.fit(key, x, contamination=0.1)
    is_unique = ~np.isnan(x[:, :3]).all(1)  # A row that shows only its count will come again.
    assert_close(np.asarray(anomaly.score(state, x))[is_unique], history.scores[is_unique])
    assert np.mean(anomaly.predict(state, x)) == pytest.approx(0.1, abs=0.005)


def test_traced_scores_are_the_same(state):
    x = np.float32(normal_rows(np.random.default_rng(1)))[:9]
    assert_close(jax.jit(anomaly.score)(state, x), anomaly.score(state, x))


@pytest.mark.parametrize("spread", [0, 0.1, 0.5])
def test_a_tight_cluster_of_outliers_among_the_training_rows_is_found(key, rng, spread):
    x = rng.normal(size=(ROWS, 4))
    x[:15] = 3 + spread * x[:15]
    assert anomaly.fit(key, x)[1].outliers[:15].all()


@pytest.mark.parametrize("size", [35, 50])
def test_a_far_cluster_larger_than_the_contamination_hides_no_anomaly(key, rng, size):
    x = rng.normal(size=(ROWS, 4)) + 10 * (np.arange(ROWS) < size)[:, None]
    state, _ = anomaly.fit(key, x)
    assert anomaly.predict(state, [[5, 5, 5, 5], [5, -5, 0, 0]]).all()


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
