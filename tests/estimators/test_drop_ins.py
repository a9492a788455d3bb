"""KMeans, GaussianMixture and Sanger beside scikit-learn's own."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn import cluster, decomposition, mixture
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ujax import kmeans
from ujax.sklearn import GaussianMixture, KMeans, Sanger, shifts

X = load_iris().data + np.random.default_rng(0).normal(0, 0.01, (150, 4))  # No ties.
WEIGHT = np.random.default_rng(1).integers(0, 4, 150)


def assert_same(ours, theirs, attributes, methods=(), tolerance=1e-4):
    pairs = [(name, getattr(ours, name), getattr(theirs, name)) for name in attributes]
    pairs += [(name, getattr(ours, name)(X), getattr(theirs, name)(X)) for name in methods]
    for name, got, expected in pairs:
        assert np.shape(got) == np.shape(expected), name
        assert np.asarray(got).dtype == np.asarray(expected).dtype, name
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.02}, {"max_iter": 2}])
def test_kmeans_takes_scikit_learns_steps(options, weight):
    ours, theirs = (
        model(3, init=X[[3, 4, 5]], **options).fit(X, sample_weight=weight)
        for model in (KMeans, cluster.KMeans)
    )
    attributes = "cluster_centers_", "labels_", "inertia_", "n_iter_", "n_features_in_"
    assert_same(ours, theirs, attributes, ("predict", "transform", "score"))


@pytest.mark.parametrize(
    "models", [(KMeans, cluster.KMeans), (GaussianMixture, mixture.GaussianMixture)]
)
def test_every_argument_of_scikit_learns_is_taken_with_its_default(models):
    ours, theirs = (model().get_params() for model in models)
    assert {name for name in theirs if ours[name] != theirs[name]} <= {"reg_covar"}


def test_kmeans_calls_a_callable_start():
    def first_rows(x, k, random_state):
        return x[3 : 3 + k].copy()  # scikit-learn would write its centres into a view.

    ours, theirs = (m(3, init=first_rows, n_init=1).fit(X + 1e6) for m in (KMeans, cluster.KMeans))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=0, atol=1e-4)


def test_each_of_n_init_calls_a_callable_start_and_the_best_is_kept():
    rows = np.float64([0, 1, 10, 11, 20, 21])[:, None]
    starts = iter([[0, 1, 15], [0, 10, 20], [5, 20, 21]])
    model = KMeans(3, init=lambda x, k, random_state: np.c_[next(starts)], n_init=3).fit(rows)
    assert model.inertia_ == 1.5 and next(starts, None) is None


def test_a_stream_gives_each_centre_the_mean_of_all_its_rows():
    rows = X + 100 * (np.arange(150) % 3)[:, None]
    model = KMeans(3, init=rows[:3]).partial_fit(rows[:30])
    for part in (slice(30, 31), slice(31, 150)):
        model.partial_fit(rows[part])
    np.testing.assert_allclose(model.cluster_centers_, rows.reshape(50, 3, 4).mean(0), rtol=1e-6)


def test_rows_of_weight_zero_change_neither_the_shift_nor_the_fit():
    rows = np.r_[X + 1.7e12, np.zeros((200, 4))]
    weighted = KMeans(3, random_state=0).fit(rows, sample_weight=np.arange(350) < 150)
    alone = KMeans(3, random_state=0).fit(rows[:150])
    np.testing.assert_array_equal(weighted.cluster_centers_, alone.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(
        cluster.KMeans(3, n_init=10, random_state=0).fit(X).inertia_, rel=1e-3
    )


def test_a_search_over_folds_and_sizes_compiles_no_more_fits(no_compiles):
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    for k in (2, 3, 4):
        pipeline.set_params(kmeans__n_clusters=k).fit(X).score(X[:9])
    search = GridSearchCV(
        pipeline, {"kmeans__n_clusters": [2, 3, 4]}, cv=KFold(4), error_score="raise"
    )
    with no_compiles():
        search.fit(np.random.default_rng(0).permutation(np.r_[X, X[:37]]))
    assert search.best_params_ == {"kmeans__n_clusters": 4}
    assert search.best_estimator_[-1].state_.prototypes.shape == (4, 4)


def test_a_memory_map_and_a_mesh_reach_the_rule(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.resize(X, (400_000, 4)))
    rows, seen = np.load(tmp_path / "x.npy", mmap_mode="r"), {}
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))

    def spy(key, data, k, **options):
        seen.update(options, x=data.held)
        raise InterruptedError

    monkeypatch.setattr(kmeans, "fit", spy)
    with pytest.raises(InterruptedError):
        clone(KMeans(3, mesh=mesh)).fit(rows)
    assert np.shares_memory(seen["x"], rows)
    assert seen["mesh"] == mesh
    assert pickle.loads(pickle.dumps(KMeans(mesh=mesh))).mesh is None


@pytest.mark.parametrize(
    ("column", "is_shifted"),
    [
        (np.arange(1000), False),
        (np.full(1000, 255), False),
        (np.r_[np.full(600, 1e4), np.zeros(400)] + np.arange(1000) * 1e-3, False),
        (np.full(1000, 1_700_000_000_000), True),
        (1.7e12 + np.arange(1000), True),
        (np.r_[0, np.nan, 1.7e12 + np.arange(1000)], True),
    ],
)
def test_only_a_column_that_the_cast_would_blur_is_shifted(column, is_shifted):
    assert shifts.choose(column[:, None], None).any() == is_shifted


def test_float32_stays_float32_and_masked_cells_are_refused():
    model = KMeans(3, init=X[:3]).fit(X.astype(np.float32))
    assert model.cluster_centers_.dtype == model.transform(X.astype(np.float32)).dtype == np.float32
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.ma.masked_greater(X, 7))


SLOW = pytest.mark.exhaustive


@pytest.mark.parametrize(
    "kind", ["full", *(pytest.param(kind, marks=SLOW) for kind in ("tied", "diag", "spherical"))]
)
def test_a_mixture_takes_scikit_learns_steps(kind):
    precisions = {
        "full": np.tile(np.eye(4), (3, 1, 1)),
        "tied": np.eye(4),
        "diag": np.ones((3, 4)),
        "spherical": np.ones(3),
    }
    start = {
        "means_init": X[[0, 60, 120]],
        "weights_init": [0.2, 0.3, 0.5],
        "precisions_init": 2 * precisions[kind],
    }
    options = {"covariance_type": kind, "reg_covar": 1e-3, "random_state": 0, **start}
    ours, theirs = (m(3, **options).fit(X) for m in (GaussianMixture, mixture.GaussianMixture))
    attributes = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]
    attributes += ["converged_", "n_iter_", "lower_bound_"]
    methods = "predict", "predict_proba", "score_samples", "score", "bic", "aic"
    assert_same(ours, theirs, attributes, methods, tolerance=2e-3)

    rows, components = ours.sample(30_000)
    np.testing.assert_allclose(np.bincount(components) / 30_000, ours.weights_, atol=0.02)
    one = mixture.GaussianMixture(covariance_type=kind).fit(rows[components == 0])
    np.testing.assert_allclose(one.means_[0], ours.means_[0], atol=0.03)
    first = ours.covariances_ if kind == "tied" else ours.covariances_[:1]
    np.testing.assert_allclose(one.covariances_, first, atol=0.02)

    stepwise = GaussianMixture(3, **options, max_iter=1, warm_start=True)
    for _ in range(theirs.n_iter_ - 1):
        with pytest.warns(ConvergenceWarning):
            stepwise.fit(X)
    assert stepwise.fit(X).converged_
    np.testing.assert_allclose(stepwise.means_, theirs.means_, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_mixture_finds_what_scikit_learn_finds_among_noise_columns(seed):
    group = np.arange(600) % 3
    x = np.random.default_rng(seed).normal(size=(600, 11))
    x[:, 0] += 10 * group
    assert adjusted_rand_score(GaussianMixture(3, random_state=seed).fit_predict(x), group) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_mixture_ignores_no_argument():
    start = {"means_init": X[[0, 60, 120]], "weights_init": [0.2, 0.3, 0.5]}
    start |= {"precisions_init": np.tile(np.eye(4), (3, 1, 1)), "reg_covar": 1e-3}
    ours, theirs = (m(3, **start) for m in (GaussianMixture, mixture.GaussianMixture))
    warm = {"warm_start": True, "reg_covar": 0.5, "max_iter": 3}
    for changes in ({"max_iter": 80, "tol": 0}, warm):
        for model in (ours, theirs):
            model.set_params(**changes).fit(X)
        names = "means_", "covariances_", "n_iter_", "converged_", "lower_bound_", "lower_bounds_"
        assert_same(ours, theirs, names, tolerance=2e-3)
    assert GaussianMixture(3, tol=0, max_iter=80).fit(X).n_iter_ == 80
    unmoved = GaussianMixture(3, max_iter=0, **start).fit(X)
    np.testing.assert_allclose(unmoved.means_, start["means_init"], rtol=1e-6)
    assert (unmoved.n_iter_, unmoved.converged_, unmoved.lower_bound_) == (0, False, -np.inf)


def test_the_default_mixture_does_not_depend_on_the_unit():
    model = GaussianMixture(3, init_params="k-means++", random_state=0)
    usual, tiny = (clone(model).fit(X * unit) for unit in (1, 1e-5))
    np.testing.assert_array_equal(tiny.predict(X * 1e-5), usual.predict(X))
    assert tiny.score(X * 1e-5) == pytest.approx(usual.score(X) - 4 * np.log(1e-5), abs=1e-2)
    assert usual.means_.shape == (3, 4)


def test_a_mixture_counts_a_weight_as_repeats():
    model = GaussianMixture(3, means_init=X[[0, 60, 120]], reg_covar=1e-3, random_state=0)
    weighted = clone(model).fit(X, sample_weight=WEIGHT)
    repeated = model.fit(X.repeat(WEIGHT, axis=0))
    assert_same(weighted, repeated, ("weights_", "means_", "covariances_", "n_iter_"))


def test_sanger_finds_the_principal_components_of_weighted_rows():
    ours = Sanger(2, random_state=0).fit(X, sample_weight=WEIGHT)
    theirs = decomposition.PCA(2).fit(X.repeat(WEIGHT, axis=0))
    assert_same(ours, theirs, ("mean_", "explained_variance_ratio_", "n_components_"))
    np.testing.assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(151), "n_samples=150 should be >= n_clusters=151"),
        (KMeans(0), "n_clusters must be"),
        (KMeans(n_init=0), "n_init must be"),
        (KMeans(init="best"), "init must be one of"),
        (KMeans(3, init=X[:3, :1]), r"init has shape \(3, 1\)"),
        (GaussianMixture(covariance_type="round"), "covariance_type must be"),
        (GaussianMixture(reg_covar=-1), "reg_covar must be"),
        (Sanger(5), "n_components is 5"),
    ],
)
def test_an_error_names_the_estimators_own_argument(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X)


def test_the_drop_ins_import_no_networks():
    script = "import sys; from ujax.sklearn import GaussianMixture, KMeans, Sanger; "
    script += "assert not {'flax', 'numpyro', 'optax'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
