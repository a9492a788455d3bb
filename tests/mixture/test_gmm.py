import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import ujax
from contract import assert_close, contract
from ujax import gmm, plot
from ujax.mixture.gmm.covariance import raise_to_floor
from ujax.plot.mixtures import ellipses

KINDS = ["full", "tied", "diag", "spherical"]
CENTRES = np.array([[0.0, 0.0], [6.0, 0.0], [0.0, 7.0]])

TestContract = contract(gmm, k=3, sweep={"memory": [0.0, 0.7], "ridge": [0.01, 0.1]}, ridge=0.01)


@pytest.fixture
def blobs(rng):
    """Three tilted clusters of unequal size, one after the other, and their labels."""
    y = np.repeat([0, 1, 2], [300, 200, 100])
    roots = np.array([[[1, 0], [0.8, 0.6]], [[0.5, 0], [-0.9, 1]], [[1.2, 0], [0, 0.4]]])
    return np.float32(CENTRES[y] + (roots[y] @ rng.normal(size=(600, 2, 1)))[:, :, 0]), y


def agreement(state, x, y):
    return adjusted_rand_score(y, np.asarray(gmm.predict(state, x)))


def peer(state, x, steps):
    """scikit-learn's float64 EM from the same parameters."""
    weights, means, covariances = map(np.float64, (state.weights, state.means, state.covariances))
    is_matrix = state.covariance in ("full", "tied")
    return GaussianMixture(
        len(means),
        covariance_type=state.covariance,
        weights_init=weights / weights.sum(),
        means_init=means,
        precisions_init=np.linalg.inv(covariances) if is_matrix else 1 / covariances,
        init_params="random",
        reg_covar=float(state.hyper.ridge),
        max_iter=steps,
        tol=0,
    ).fit(np.float64(x))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_em_follows_scikit_learn_and_never_falls(key, blobs, kind):
    x, _ = blobs
    for ridge in (0.0, 0.05):
        options = {"covariance": kind, "start": x[:3], "ridge": ridge, "stop": "parameters"}
        expected = peer(gmm.init(key, x, 3, **options), x, 25)
        state, history = gmm.fit(key, x, 3, max_steps=25, tol=0, **options)
        np.testing.assert_allclose(-history.loss, expected.lower_bounds_, atol=1e-5)
        assert ridge or np.diff(history.loss).max() < 1e-6
    np.testing.assert_allclose(state.covariances, expected.covariances_, atol=1e-3)
    np.testing.assert_allclose(gmm.log_prob(state, x), expected.score_samples(x), atol=1e-3)
    np.testing.assert_allclose(gmm.encode(state, x), expected.predict_proba(x), atol=1e-3)
    assert gmm.bic(state, x) == pytest.approx(expected.bic(x), abs=0.02)
    assert gmm.aic(state, x) == pytest.approx(expected.aic(x), abs=0.02)


def test_one_component_is_the_weighted_gaussian_fit(key, rng):
    x, weight = load_wine().data, rng.random(178) * 1e-6
    state, _ = gmm.fit(key, x, 1, weight=weight, start=x[:1])
    np.testing.assert_allclose(state.means[0], np.average(x, 0, weight), rtol=1e-5)
    expected, unit = np.cov(x.T, aweights=weight, bias=True), np.outer(x.std(0), x.std(0))
    np.testing.assert_allclose(state.covariances[0] / unit, expected / unit, atol=1e-5)


def test_update_is_the_m_step_of_the_e_step(key, blobs):
    x, y = blobs
    batch = ujax.Batch(x, np.where(np.arange(600) % 9, -1, y))
    state = gmm.init(key, x, 3, start=x[:3])
    by_parts, whole = (
        gmm.m_step(state, batch, gmm.e_step(state, batch)),
        gmm.update(state, batch)[0],
    )
    for name in ("weights", "means", "covariances"):
        assert_close(getattr(by_parts, name), getattr(whole, name))


def test_each_stop_ends_at_its_own_tolerance(key, blobs):
    _, loose = gmm.fit(key, blobs[0], 3, start=blobs[0][:3], tol=1e-3)
    assert loose.converged and np.abs(np.diff(loose.loss[: loose.steps]))[-1] <= 1e-3
    _, strict = gmm.fit(key, blobs[0], 3, start=blobs[0][:3], tol=1e-3, stop="parameters")
    shifts = np.asarray(strict.shift)[: int(strict.steps)]
    assert strict.converged and shifts[-1] <= 1e-3 < shifts[:-1].min()


def test_mini_batches_of_sorted_rows_reach_the_full_batch_fit(key, blobs):
    x, _ = blobs
    best = gmm.log_prob(gmm.fit(key, x, 3)[0], x).mean()
    assert gmm.log_prob(gmm.fit(key, x, 3, batch_size=32)[0], x).mean() > best - 0.01
    state, _ = ujax.train(gmm.update, gmm.init(key, x, 3), x, epochs=5, batch_size=1)
    assert gmm.log_prob(state, x).mean() > best - 0.01


def test_full_memory_over_a_stream_is_the_fit_to_all_of_it(key, blobs):
    x, _ = blobs
    state = gmm.init(key, x, 1, memory=1, start=x[:1])
    state, _ = jax.lax.scan(gmm.update, state, x.reshape(6, 100, 2))
    np.testing.assert_allclose(state.means[0], x.mean(0), atol=1e-5)
    np.testing.assert_allclose(state.covariances[0], np.cov(x.T, bias=True), rtol=1e-5)


def test_a_long_running_mean_does_not_stall(key):
    rows = np.float32([[0], [2]])
    state = gmm.init(key, rows, 1, memory=1, start=[1])
    state, _ = gmm.update(state, ujax.Batch(rows, weight=np.full(2, 2.0**23)))
    state, _ = jax.lax.scan(gmm.update, state, np.full((1000, 1, 1), 2.0, np.float32))
    assert state.counts[0] == 2**24 + 1000
    assert state.means[0, 0] - 1 == pytest.approx(5.96e-5, abs=2e-7)


def test_missing_cells_reach_the_closed_form_estimate(key, rng):
    """With holes in one column only, the likeliest Gaussian comes from a regression."""
    x = rng.multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], 600)
    seen = x[:, 0] < 1.5
    x[~seen, 1] = np.nan
    state, history = gmm.fit(key, x, 1, start=[[0, 0]], stop="parameters", tol=1e-6)
    slope, intercept = np.polyfit(*x[seen].T, 1)
    line = slope * x[:, 0] + intercept
    np.testing.assert_allclose(state.means[0], [x[:, 0].mean(), line.mean()], atol=1e-4)
    variance = (x[:, 1] - line)[seen].var() + line.var()
    assert state.covariances[0, 1, 1] == pytest.approx(variance, abs=1e-4)
    filled = np.asarray(gmm.impute(state, x))
    np.testing.assert_allclose(filled[:, 1], np.where(seen, x[:, 1], line), atol=1e-3)
    assert np.diff(history.loss).max() < 1e-6
    marginal = multivariate_normal.logpdf(0.5, x[:, 0].mean(), x[:, 0].var())
    found = gmm.log_prob(state, [[0.5, np.nan], [np.nan, np.nan]])
    np.testing.assert_allclose(found, [marginal, 0], atol=1e-4)


def test_iris_with_holes_gives_the_species_and_beats_column_means(key, rng):
    x, y = load_iris(return_X_y=True)
    holes = rng.random(x.shape) < 0.15
    masked = np.where(holes, np.nan, x)
    state, _ = gmm.fit(key, masked, 3)
    errors = [(fill - x)[holes].std() for fill in (gmm.impute(state, masked), x.mean(0))]
    assert errors[0] < errors[1] / 2 and agreement(state, masked, y) > 0.7


def test_known_labels_name_the_components_and_all_labels_give_class_moments(key, blobs):
    x, y = blobs[0], (blobs[1] + 1) % 3
    few = np.where((np.arange(600) % 100 == 0) & (y != 1), y, -1)
    assert np.mean(gmm.predict(gmm.fit(key, x, 3, y=few)[0], x) == y) > 0.99
    y = np.arange(600) % 3
    state, _ = gmm.fit(key, x, 3, y=y)
    np.testing.assert_allclose(state.covariances[2], np.cov(x[y == 2].T, bias=True), rtol=1e-4)


@pytest.mark.parametrize("kind", ["tied", "spherical"])
def test_samples_have_the_mixtures_moments(key, blobs, kind):
    state, _ = gmm.fit(key, blobs[0], 3, covariance=kind, start=CENTRES, stop="parameters")
    drawn = np.asarray(gmm.sample(state, key, 50_000))
    np.testing.assert_allclose(drawn.mean(0), blobs[0].mean(0), atol=0.06)
    assert drawn.var(0).sum() == pytest.approx(blobs[0].var(0).sum(), rel=0.02)
    assert kind == "spherical" or np.allclose(np.cov(drawn.T), np.cov(blobs[0].T), atol=0.2)


@pytest.mark.parametrize(("method", "kinds"), [("bic", ["spherical", "full"]), ("cv", "full")])
def test_select_k_finds_the_number_and_the_shape(key, blobs, method, kinds):
    x, y = blobs
    chosen = gmm.select_k(key, x, range(1, 6), covariance=kinds, method=method, start="k-means++")
    assert (chosen.k, chosen.covariance, chosen.state.means.shape) == (3, "full", (3, 2))
    assert chosen.curves["full"].shape == (5,) and agreement(chosen.state, x, y) > 0.98


def test_more_restarts_find_a_likelier_fit_and_keep_one_whole_run(key, blobs):
    x, options = blobs[0], {"max_steps": 2, "start": "sample"}
    singles = [gmm.fit(jax.random.key(i), x, 3, restarts=1, **options)[0] for i in range(9)]
    best, history = gmm.fit(key, x, 3, restarts=30, **options)
    assert gmm.bic(best, x) < np.quantile([gmm.bic(state, x) for state in singles], 0.25)
    assert best.step == history.steps == 2 and best.loss == history.loss[-1]


def test_fit_runs_under_a_sweep_and_gradients_pass_through_update(key, blobs):
    x, _ = blobs

    def loss(active):
        return gmm.fit(key, x, 3, active=active, start="k-means++", restarts=1)[1].loss[-1]

    np.testing.assert_allclose(ujax.sweep(loss, active=[1, 3]), [loss(1), loss(3)], atol=1e-4)
    state = gmm.init(key, x, 1, start=x[:1])
    gradient = jax.grad(lambda x: gmm.update(state, x)[0].covariances[0, 0, 0])(x)
    np.testing.assert_allclose(gradient[:, 0], 2 * (x[:, 0] - x[:, 0].mean()) / 600, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_variance_floor_is_neither_absolute_nor_a_share_of_the_whole(key, kind):
    for scale in (1.0, 1e-5):
        x = np.repeat(np.float32([-1, 1, 20000, 20002]), 50) * np.float32(scale)
        state, _ = gmm.fit(key, x, 2, covariance=kind, restarts=1)
        np.testing.assert_allclose(state.covariances, scale**2, rtol=2e-3 if scale < 1 else 1e-6)


@pytest.mark.parametrize("width", [2, 9, 40])
def test_the_floor_raises_just_the_eigenvalues_below_it(rng, width):
    axes = np.linalg.qr(rng.normal(size=(4, width, width)))[0]
    values = rng.choice([0, 0.3, 0.99, 1, 1.01, 2, 50, 1000], (4, 1, width))
    unit = 10.0 ** rng.integers(-3, 4, width)
    units = np.outer(unit, unit)
    wide = np.float32((axes * values) @ axes.mT * units)
    found = raise_to_floor("full", wide, np.float32(unit**2), np.zeros((4, width), np.float32))
    expected = (axes * values.clip(1)) @ axes.mT
    np.testing.assert_allclose(np.asarray(found) / units, expected, atol=2e-3)


def test_close_values_far_from_the_origin_stay_apart(key):
    values = np.float32([-30001, -30000, 30000, 30001])
    x = np.repeat(values, 50)
    state, _ = gmm.fit(key, x, 4, covariance="diag", start="k-means++")
    np.testing.assert_array_equal(np.sort(state.means[:, 0]), values)


def test_units_change_no_label_and_shift_the_density_by_the_jacobian(key, blobs):
    x = np.column_stack([blobs[0], np.full(600, 7.3)])
    state, _ = gmm.fit(key, x, 3)
    for unit in ([1e-5] * 3, [1e5] * 3, [1e5, 1e-5, 3.0]):
        scaled, _ = gmm.fit(key, x * unit, 3)
        assert agreement(scaled, x * unit, gmm.predict(state, x)) == 1
        shifted = gmm.log_prob(scaled, x * unit) + np.log(unit).sum()
        np.testing.assert_allclose(shifted, gmm.log_prob(state, x), atol=0.03)


def test_a_singular_covariance_gives_finite_scores(key, rng):
    x = 100 * rng.normal(size=(50, 60))
    x[:, 1] = x[:, 0]
    state, _ = gmm.fit(key, x[:40], 2, start=x[:2])
    scores = np.asarray(gmm.log_prob(state, x))
    assert np.isfinite(scores).all() and scores[:40].min() > scores[40:].max()


def test_the_likelihood_rises_while_components_collapse_on_tied_pixels(key):
    x = load_digits().data[:600, :24]
    state, history = gmm.fit(key, x, 5, start=x[:5])
    assert history.converged and history.steps > 5 and np.diff(history.loss).max() < 1e-3
    assert np.linalg.eigvalsh(np.float64(state.covariances)).min() > 0


def test_too_few_distinct_rows_end_at_once(key):
    x = np.repeat(CENTRES, 200, axis=0)
    state, history = gmm.fit(key, x, 5, start="k-means++")
    assert history.steps <= 3 and np.isfinite(gmm.log_prob(state, x)).all()
    np.testing.assert_allclose(state.means[gmm.predict(state, CENTRES)], CENTRES, atol=1e-5)


def test_a_large_table_with_a_small_far_cluster_and_a_point_mass(key, rng):
    """Enough rows for the sampled start and the fast kernel, with components too sharp for it."""
    x = np.float32(rng.normal(size=(100_000, 2)))
    x[:20] += 20_000
    x[20:10_000] = 9.5
    state, history = gmm.fit(key, x, 3)
    order = np.argsort(state.weights)
    np.testing.assert_allclose(state.weights[order], [0.0002, 0.0998, 0.9], rtol=1e-4)
    for j, rows in zip(order, (x[:20], x[20:10_000], x[10_000:]), strict=True):
        np.testing.assert_allclose(state.covariances[j], np.cov(rows.T, bias=True), atol=1e-4)
    assert history.converged


def test_a_component_with_no_rows_keeps_its_place(key):
    state, _ = gmm.fit(key, np.uint8([0, 1, 10, 11]), 3, start=[0.5, 10.5, 1000])
    np.testing.assert_allclose(state.means[:, 0], [0.5, 10.5, 1000])
    np.testing.assert_allclose(state.weights, [0.5, 0.5, 0], atol=1e-6)


def test_rows_of_weight_0_change_nothing_in_the_start(key, blobs):
    x, ones = blobs[0], np.ones(600)
    padded = gmm.init(key, np.r_[x, x[:9] + 1e6], 3, weight=np.r_[ones, np.zeros(9)])
    assert_close(padded, gmm.init(key, x, 3), tol=1e-6)


def test_read_outs_agree_at_any_batch_size_and_stay_ordered_far_out(key, blobs):
    x = np.tile(blobs[0], (2, 1)) + np.float32([500, 0])
    state, _ = gmm.fit(key, x[:600], 3)
    np.testing.assert_allclose(gmm.log_prob(state, x)[:7], gmm.log_prob(state, x[:7]), atol=1e-4)
    scores = np.asarray(gmm.log_prob(state, [[500, 0], [508, 8], [1e4, 1e4], [1e15, 1e15]]))
    assert np.isfinite(scores).all() and (np.diff(scores) < 0).all()


def test_new_data_of_one_shape_compiles_nothing(key, blobs, no_compiles):
    gmm.bic(gmm.fit(key, blobs[0], 3)[0], blobs[0])
    with no_compiles():
        gmm.bic(gmm.fit(key, blobs[0] * 2, 3)[0], blobs[0][:599])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[0.0, jnp.inf]] * 4}, "infinity at row 0, column 1"),
        ({"x": [[0.0, np.nan]] * 4}, "Column 1 of x has no values"),
        ({"x": 1.7e12 + np.arange(4) * 1e4}, "cannot resolve"),
        ({"k": 5}, "only 4 rows"),
        ({"covariance": "round"}, "covariance must be one of"),
        ({"start": np.zeros((3, 2))}, "start has shape"),
        ({"y": [0, 1, 2, -1]}, "only classes 0 to 1"),
        ({"weight": [1, 1, 1, -1]}, "weight must be"),
        ({"memory": 2}, "memory must be"),
        ({"restarts": 0}, "restarts must be"),
        ({"restarts": 10**9}, "restarts must be at most"),
    ],
)
def test_bad_input_is_named(key, changes, message):
    with pytest.raises(ValueError, match=message):
        gmm.fit(key, **{"x": np.arange(8.0).reshape(4, 2), "k": 2} | changes)


def test_ellipses_lie_at_their_radius(key, blobs):
    state, _ = gmm.fit(key, blobs[0], 3)
    picture, ax = plot.figure()
    ring = ellipses(state, ax, radius=2.0).lines[0].get_xydata() - state.means[:1]
    plt.close(picture)
    distances = np.sum(ring @ np.linalg.inv(state.covariances[0]) * ring, axis=1)
    np.testing.assert_allclose(distances, 4, rtol=1e-4)


def test_a_narrow_component_in_a_large_wide_table_keeps_its_variance(key, rng):
    narrow = rng.normal(size=6000)
    x = np.concatenate([rng.normal(1e5, 1e4, 24_000), narrow])
    state, _ = gmm.fit(key, x, 2, covariance="diag", start=[[1e5], [0]])
    assert state.covariances[1, 0] == pytest.approx(narrow.var(), rel=0.01)
