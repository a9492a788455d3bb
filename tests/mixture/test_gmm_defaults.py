"""The default fit on awkward tables: against the truth, scikit-learn, and changes to its input."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import ujax
from contract import assert_close
from mixture import awkward
from ujax import gmm

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 10))]
# There scikit-learn's likelihood only measures its `reg_covar`.
DEGENERATE = ("one_hot", "flag", "constant")


def labels(x, k, seed=0, **options):
    return np.asarray(gmm.predict(gmm.fit(jax.random.key(seed), x, k, **options)[0], x))


def same(a, b):
    return adjusted_rand_score(a, b) > 0.99


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", awkward.TABLES)
def test_the_default_finds_the_clusters_and_is_never_clearly_worse_than_scikit_learn(name, seed):
    x, y = awkward.TABLES[name](np.random.default_rng(seed), 600)
    state, _ = gmm.fit(jax.random.key(seed), x, y.max() + 1)
    peer = GaussianMixture(y.max() + 1, random_state=seed).fit(x)
    ours, theirs = (adjusted_rand_score(y, p) for p in (gmm.predict(state, x), peer.predict(x)))
    assert ours > theirs - 0.05 and (ours > 0.98 or name == "overlapping")
    if not any(word in name for word in DEGENERATE):
        assert np.mean(np.asarray(gmm.log_prob(state, x))) > peer.score(x) - 0.01


@pytest.mark.parametrize("name", ["noise_columns", "long_and_slanted", "beside_a_one_hot"])
def test_one_start_is_enough_on_every_key(name):
    x, y = awkward.TABLES[name](np.random.default_rng(0), 600)
    assert all(same(labels(x, 3, seed, restarts=1), y) for seed in range(8))


@pytest.mark.parametrize(
    "name",
    [
        name if "stray" in name else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in awkward.TABLES
        if name != "overlapping"
    ],
)
def test_large_tables_need_no_more_than_the_default(name):
    x, y = awkward.TABLES[name](np.random.default_rng(0), 30_000)
    found = labels(x, y.max() + 1)
    assert same(found, y) and len(set(found)) == y.max() + 1


@pytest.mark.parametrize("kind", ["tied", "diag", "spherical"])
def test_every_covariance_sees_past_noise_columns(kind, rng):
    x, y = awkward.noise_columns(rng, 600)
    assert same(labels(x, 3, covariance=kind), y)


def test_missing_cells_make_no_cluster_of_their_own(rng):
    x, y = awkward.noise_columns(rng, 600)
    x[:, 1:][rng.random((600, 10)) < 0.3] = np.nan
    assert same(labels(x, 3), y)


def test_the_example_in_scikit_learns_manual(key):
    x = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    means = np.asarray(gmm.fit(key, x, 2)[0].means)
    np.testing.assert_allclose(means[means[:, 0].argsort()], [[1, 2], [10, 2]], atol=1e-4)


class TestChangesToTheRows:
    @pytest.fixture(params=SEEDS)
    def table(self, request):
        return awkward.unequal(np.random.default_rng(request.param), 500)

    @pytest.mark.parametrize("far", [1e3, 1e12])
    def test_a_far_row_takes_one_component_and_moves_no_other(self, table, far):
        x, y = table
        assert same(labels(np.r_[x, far * x[:1]], 6)[:-1], y)

    def test_repeats_are_weights(self, key, table):
        x, copies = table[0], 1 + np.arange(500) % 2
        fits = gmm.fit(key, np.repeat(x, copies, 0), 5), gmm.fit(key, x, 5, weight=copies)
        assert_close(*(gmm.log_prob(state, x) for state, _ in fits), tol=1e-2)

    @pytest.mark.parametrize("options", [{}, {"batch_size": 64, "epochs": 5}])
    def test_the_unit_of_weights_is_lost_on_the_fit(self, key, table, options):
        x, weight = table[0], 1 + np.arange(500) % 3
        fits = [gmm.fit(key, x, 5, weight=weight * u, **options)[0] for u in (1, 1e-9, 1e9)]
        for state in fits[1:]:
            for name in ("weights", "means", "covariances"):
                assert_close(getattr(state, name), getattr(fits[0], name), tol=1e-3)

    def test_order_and_a_noise_column_change_no_label(self, table, rng):
        (x, y), order = table, rng.permutation(500)
        assert same(labels(x[order], 5), y[order]) and same(labels(x[:, ::-1], 5), y)
        assert same(labels(np.c_[x, 1000 * rng.normal(size=500)], 5), y)


@pytest.mark.parametrize("method", ["bic", "cv"])
@pytest.mark.parametrize("seed", SEEDS)
def test_one_gaussian_rounded_to_ratings_is_one_component(method, seed):
    x = np.round(np.random.default_rng(seed).normal(3, 1, (1000, 2))).clip(1, 5)
    for columns in (x[:, :1], x):
        assert gmm.select_k(jax.random.key(seed), columns, range(1, 6), method=method).k == 1


def test_rounded_data_still_shows_its_clusters(key, rng):
    ratings = np.round(rng.normal(rng.choice([1.5, 4.5], (1000, 1)), 0.6, (1000, 2))).clip(1, 5)
    assert gmm.select_k(key, ratings, range(1, 6)).k == 2


def test_a_one_hot_adds_no_components(key, rng):
    assert gmm.select_k(key, awkward.beside_a_one_hot(rng, 600)[0], range(1, 10)).k == 3


def test_scores_are_the_criterion_with_weights_as_counts(key, rng):
    x, weight = awkward.long_and_slanted(rng, 600)[0], 1 + np.arange(600) % 3
    chosen = gmm.select_k(key, x, [1, 3, 9], weight=weight)
    repeated = float(gmm.bic(chosen.state, np.repeat(x, weight, 0)))
    assert -chosen.scores.max() == pytest.approx(repeated, rel=1e-5)
    assert gmm.bic(chosen.state, ujax.Batch(x, weight=weight)) == pytest.approx(repeated, rel=1e-5)


def test_copies_of_a_row_do_not_vouch_for_each_other(key, rng):
    x = np.repeat(rng.normal(size=(120, 2)), 5, axis=0)
    assert gmm.select_k(key, x, range(1, 6), method="cv").k == 1


def test_select_k_says_when_its_range_is_too_short_and_refuses_an_endless_one(key, rng):
    x, _ = awkward.many(rng, 600)
    with pytest.warns(UserWarning, match="largest of ks"):
        assert gmm.select_k(key, x, range(1, 6)).k == 5
    for ks in (range(1, 10**9), itertools.count(1)):
        with pytest.raises(ValueError, match="only 600 rows"):
            gmm.select_k(key, x, ks)


def test_columns_are_matched_by_name(key, rng):
    frame = pd.DataFrame(awkward.long_and_slanted(rng, 600)[0], columns=["a", "b"])
    for state in gmm.fit(key, frame, 3)[0], gmm.select_k(key, frame, range(1, 6)).state:
        assert_close(gmm.log_prob(state, frame[["b", "a"]]), gmm.log_prob(state, frame), tol=0)


@pytest.mark.parametrize("rows", [600, pytest.param(9000, marks=pytest.mark.exhaustive)])
def test_a_traced_fit_is_the_concrete_one(key, rng, rows):
    x, weight = np.float32(awkward.long_and_slanted(rng, rows)[0]), np.arange(rows) % 3.0
    traced = jax.jit(lambda *given: gmm.fit(*given[:2], 3, weight=given[2])[0])(key, x, weight)
    concrete = gmm.fit(key, x, 3, weight=weight)[0]
    assert_close(gmm.log_prob(traced, x), gmm.log_prob(concrete, x), tol=1e-2)
    assert (gmm.predict(traced, x) == gmm.predict(concrete, x)).all()


def test_a_traced_start_keeps_float64_and_the_gradient_of_given_means(key, rng):
    with jax.enable_x64():
        x = 1e9 + awkward.long_and_slanted(rng, 600)[0]
        traced = jax.jit(lambda x: gmm.init(key, x, 3))(x)
        assert_close(traced, gmm.init(key, x, 3), tol=1e-12)
        slope = jax.grad(lambda start: gmm.init(key, x, 3, start=start).means.sum())(x[:3])
    np.testing.assert_array_equal(slope, 1)


def test_the_number_of_cores_changes_nothing(key, rng, monkeypatch):
    x, fits = awkward.with_a_stray_cell(rng, 30_000)[0], []
    for count in "1", "2":
        monkeypatch.setenv("UJAX_CORES", count)
        fits.append(gmm.fit(key, x, 4))
    assert_close(*fits, tol=0)


def test_a_file_a_mesh_and_a_checkpoint_give_the_plain_fit(key, rng, streamed, mesh, tmp_path):
    x, y = awkward.long_and_slanted(rng, 600)
    plain, path = gmm.fit(key, x, 3)[0], tmp_path / "run"
    assert_close(gmm.fit(key, x, 3, mesh=mesh)[0].means, plain.means, tol=1e-3)
    gmm.fit(key, x, 3, checkpoint=path)
    assert_close(gmm.fit(key, x, 3, checkpoint=path)[0], plain, tol=0)
    assert same(labels(streamed(np.float32(x)), 3), y)


def test_new_row_counts_compile_nothing(key, rng, no_compiles):
    def use(rows):
        x = awkward.long_and_slanted(rng, rows)[0]
        state, _ = gmm.fit(key, x, 3)
        for readout in gmm.predict, gmm.predict_proba, gmm.bic, gmm.impute:
            readout(state, x)

    use(600)
    with no_compiles():
        for rows in 513, 777, 1024:
            use(rows)
