import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import ujax
from contract import contract
from ujax import kmeans, metrics

TestContract = contract(kmeans, k=4, sweep={"memory": [0.0, 1.0]})

CENTRES = np.float32([[0, 0], [10, 0], [0, 10], [10, 10]])


@pytest.fixture
def blobs(rng):
    """Four clusters, one after the other."""
    return np.float32(np.repeat(CENTRES, 100, axis=0) + rng.normal(size=(400, 2)))


def same_partition(first, second):
    return metrics.adjusted_rand_index(first, second) == 1


def test_from_an_array_it_is_lloyd_as_in_scikit_learn(key, rng):
    x = load_digits().data + rng.normal(0, 0.01, (1797, 64))
    weight = rng.uniform(0.1, 2, len(x))
    peer = KMeans(10, init=x[:10], tol=0).fit(x, sample_weight=weight)
    state, history = kmeans.fit(key, x, 10, start=x[:10], weight=weight)
    np.testing.assert_array_equal(kmeans.predict(state, x), peer.labels_)
    np.testing.assert_allclose(state.prototypes, peer.cluster_centers_, atol=1e-4)
    np.testing.assert_allclose(kmeans.inertia(state, x, weight), peer.inertia_, rtol=1e-5)
    assert history.converged and history.steps == peer.n_iter_
    assert np.all(np.diff(history.loss) <= 1e-3)


def test_default_fit_matches_ten_restarts_on_the_digits(key):
    x = load_digits().data
    peer = KMeans(10, n_init=10, random_state=0).fit(x)
    assert kmeans.inertia(kmeans.fit(key, x, 10)[0], x) <= 1.0001 * peer.inertia_


def test_relocation_finds_every_cluster_where_lloyd_does_not(rng):
    grid = np.float32(8 * np.indices((6, 6)).reshape(2, -1).T)
    x = np.repeat(grid, 30, axis=0) + rng.normal(size=(36 * 30, 2))

    def misplaced(seed, **options):
        state, _ = kmeans.fit(jax.random.key(seed), x, 36, start="random", **options)
        return metrics.centroid_index(state.prototypes, grid)

    assert [misplaced(seed) for seed in range(10)] == [0] * 10
    assert misplaced(0, relocate=False) > 0


def test_a_small_far_cluster_survives_the_sampling_of_large_data(key, rng):
    x = np.concatenate([rng.normal(size=(60_000, 2)), rng.normal(300, 1, (3, 2))])
    labels = np.asarray(kmeans.predict(kmeans.fit(key, x, 4)[0], x))
    assert np.sum(labels == labels[-1]) == 3


def test_cosine_ignores_length_and_rows_of_zeros(key, rng):
    directions = np.repeat(np.eye(3), 50, axis=0) + rng.normal(0, 0.1, (150, 3))
    x = np.concatenate([directions * rng.lognormal(0, 3, (150, 1)), np.zeros((200, 3))])
    state, _ = kmeans.fit(key, x, 3, metric="cosine")
    unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    means = unit.reshape(3, 50, 3).mean(1)
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    labels = kmeans.predict(state, x[:150])
    np.testing.assert_allclose(state.prototypes[labels], np.repeat(expected, 50, 0), atol=1e-5)


def test_fit_under_jit_and_vmap_and_with_a_swept_k(key, blobs):
    def run(active):
        return kmeans.inertia(kmeans.fit(key, blobs, 4, active=active)[0], blobs)

    expected = [KMeans(k, n_init=20, random_state=0).fit(blobs).inertia_ for k in (1, 4)]
    np.testing.assert_allclose(ujax.sweep(run, active=[1, 4]), expected, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(run)(4), expected[1], rtol=1e-5)


def test_memory_1_is_a_running_mean(key, blobs):
    state = kmeans.init(key, blobs, 4, start=CENTRES, memory=1)
    state, _ = ujax.train(kmeans.update, state, blobs, batch_size=7)
    np.testing.assert_allclose(state.prototypes, blobs.reshape(4, 100, 2).mean(1), atol=1e-5)
    np.testing.assert_array_equal(state.counts, 100)


def test_mini_batches_on_sorted_rows_by_default(key, blobs):
    best = kmeans.inertia(kmeans.fit(key, blobs, 4)[0], blobs)
    trained, _ = ujax.train(
        kmeans.update, kmeans.init(key, blobs, 4), blobs, batch_size=4, epochs=2
    )
    fitted, _ = kmeans.fit(key, blobs, 4, batch_size=4, epochs=2)
    assert max(kmeans.inertia(trained, blobs), kmeans.inertia(fitted, blobs)) < 1.01 * best


def test_codes(key, blobs):
    def encode(code):
        return kmeans.encode(kmeans.init(key, blobs, 4, start=CENTRES, code=code), [[1, 9]])[0]

    np.testing.assert_array_equal(encode("one_hot"), [0, 0, 1, 0])
    np.testing.assert_array_equal(encode("prototype"), [0, 10])
    soft = np.exp(-np.array([82, 162, 2, 82]) / (2 * 5**2))
    np.testing.assert_allclose(encode("soft"), soft / soft.sum(), rtol=1e-5)


@pytest.mark.parametrize(("copies", "columns"), [(25, 1), (25, 64), (3000, 64)])
def test_cancellation(key, copies, columns):
    x = np.zeros((4 * copies, columns), np.float32)
    x[:, 0] = np.repeat([-30001, -30000, 30000, 30001], copies)
    state, _ = kmeans.fit(key, x, 4)
    assert sorted(state.prototypes[:, 0]) == [-30001, -30000, 30000, 30001]
    assert kmeans.inertia(state, x) == 0


def test_labels_do_not_depend_on_the_batch_size(key, rng):
    x = np.float32(rng.normal(size=(2016, 70)))
    x[:, 0] += 500
    state, queries = kmeans.init(key, x, 16, start=x[:16]), x[16:]
    expected = cdist(queries, x[:16]).argmin(1)
    for size in (1, 7, 2000):
        labels = [kmeans.predict(state, queries[i : i + size]) for i in range(0, 2000, size)]
        np.testing.assert_array_equal(np.concatenate(labels), expected)
    assert kmeans.distortion(state, x).min() == 0


def test_narrow_integers(key):
    x = np.uint8(np.repeat([0, 32, 224], 10))
    state, _ = kmeans.fit(key, x, 2, start=np.uint8([0, 224]))
    assert state.prototypes.tolist() == [[16], [224]] and kmeans.inertia(state, x) == 5120


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_timestamps_are_right_with_x64_and_an_error_without(key, dtype):
    x = np.stack([np.arange(20) % 2, 1.7e12 + np.repeat([0, 10_000], 10)], axis=1).astype(dtype)
    with pytest.raises(ValueError, match=r"Column 1 .* Subtract .*x64"):
        kmeans.fit(key, x, 2)
    with jax.enable_x64():
        assert same_partition(kmeans.predict(kmeans.fit(key, x, 2)[0], x), np.arange(20) // 10)


def test_sums_do_not_stall(key):
    ones = np.ones((2**20, 1), np.float32)
    state = kmeans.init(key, ones, 1, start=[[1]], memory=1)
    for _ in range(16):
        state, _ = kmeans.update(state, ones)
    state, _ = jax.lax.scan(kmeans.update, state, np.full((1000, 1, 1), 2, np.float32))
    assert state.counts[0] == 2**24 + 1000
    assert state.prototypes[0, 0] - 1 == pytest.approx(1000 / (2**24 + 1000), abs=1.2e-7)


@pytest.mark.parametrize("copies", [10, 20_000])
@pytest.mark.parametrize("start", ["k-means++", "random"])
def test_too_few_distinct_rows(key, copies, start):
    x = np.repeat([[0.0, 0.1], [1.3, 0.7], [5.1, -3.3]], copies, axis=0)
    with pytest.warns(UserWarning, match="fewer distinct rows") as caught:
        state, history = kmeans.fit(key, x, 5, start=start)
    assert len(caught) == 1 and history.converged and history.steps <= 6
    assert np.isfinite(state.prototypes).all() and kmeans.inertia(state, x) == 0


def test_empty_cluster_policies(key):
    x, start = [0, 1, 10, 11], [0.5, 10.5, 1000]
    kept, history = kmeans.fit(key, x, 3, start=start, empty="keep")
    assert kept.prototypes[:, 0].tolist() == start and history.empty[-1] == 1
    split, _ = kmeans.fit(key, x, 3, start=start)
    assert sorted(split.prototypes[:, 0]) == [0, 1, 10.5]


def test_rows_of_weight_0_are_as_if_absent(key, blobs):
    x = np.concatenate([np.full((5, 2), 1e6), blobs, np.full((5, 2), np.nan)])
    weight = np.float32(np.pad(np.ones(400), 5))
    expected, _ = kmeans.fit(key, blobs, 4)
    state, _ = kmeans.fit(key, x, 4, weight=weight)
    np.testing.assert_allclose(state.prototypes, expected.prototypes, atol=1e-5)
    traced = jax.jit(lambda weight: kmeans.fit(key, x, 4, weight=weight)[0])(weight)
    assert same_partition(kmeans.predict(traced, blobs), kmeans.predict(expected, blobs))


@pytest.mark.parametrize("memory", [None, 1])
def test_a_revived_centre_stays_in_the_data(key, blobs, memory):
    start = np.concatenate([CENTRES, [[1e3, 1e3]]])
    state = kmeans.init(key, blobs, 5, start=start, memory=memory)
    state, _ = ujax.train(kmeans.update, state, blobs, batch_size=4, epochs=2)
    assert len(np.unique(kmeans.predict(state, blobs))) == 5


def test_units_of_measure_and_a_constant_column_change_no_label(key, rng):
    x = np.float32(rng.normal(size=(400, 2)))
    expected = kmeans.predict(kmeans.fit(key, x, 4)[0], x)
    for changed in (x * 1e-5, x * 1e5):
        labels = kmeans.predict(kmeans.fit(key, changed, 4)[0], changed)
        np.testing.assert_array_equal(labels, expected)
    padded = np.pad(x, ((0, 0), (1, 0)), constant_values=1234.5)
    labels = kmeans.predict(kmeans.fit(key, padded, 4)[0], padded)
    np.testing.assert_array_equal(labels, expected)


def test_restarts_keep_the_best_and_its_own_history(blobs):
    def run(seed, restarts):
        options = {"start": "random", "relocate": False, "restarts": restarts, "max_steps": 2}
        state, history = kmeans.fit(jax.random.key(seed), blobs, 4, **options)
        inertia = cdist(blobs, state.prototypes, "sqeuclidean").min(1).sum()
        assert kmeans.inertia(state, blobs) == pytest.approx(inertia, rel=1e-5)
        return inertia, history.loss[-1] * len(blobs)

    single, kept = (np.array([run(seed, count) for seed in range(8)]) for count in (1, 6))
    np.testing.assert_allclose(kept[:, 1], kept[:, 0], rtol=1e-4)
    assert kept[:, 0].max() < 1000 < single[:, 0].max()


def test_fits_on_new_data_neither_compile_nor_leak(key, rng, no_compiles):
    def run():
        x = rng.normal(size=(400, 2))
        kmeans.predict(kmeans.fit(key, x, 4)[0], x[: rng.integers(260, 400)])
        return len(jax.live_arrays())

    first = run()
    with no_compiles():
        assert max(run() for _ in range(19)) <= first


def test_lists_frames_and_raw_keys_just_work(key, blobs):
    whole = np.rint(blobs)
    expected, _ = kmeans.fit(key, whole, 4)
    frame = pd.DataFrame(whole).astype({0: "Int64"})
    for x in (whole.tolist(), frame, np.int16(whole), np.asfortranarray(whole, float)):
        state, _ = kmeans.fit(jax.random.PRNGKey(0), x, 4)
        np.testing.assert_array_equal(state.prototypes, expected.prototypes)
        np.testing.assert_array_equal(kmeans.predict(state, x), kmeans.predict(expected, whole))


def test_cosine_with_too_few_directions_ends_with_a_warning(key, rng):
    for _ in range(8):
        x = np.repeat(rng.normal(size=(3, 4)), 100, axis=0)
        with pytest.warns(UserWarning, match="fewer distinct rows"):
            assert kmeans.fit(key, x, 5, metric="cosine", relocate=False)[1].converged
    with pytest.raises(ValueError, match="Every row of x is zero"):
        kmeans.fit(key, 0 * x, 5, metric="cosine")


def test_revival_does_not_need_heavy_weights(key, blobs):
    options = {"start": [[5, 5], [1e3, 1e3]], "weight": np.full(400, 1e-4), "epochs": 3}
    state, _ = kmeans.fit(key, blobs, 2, batch_size=20, **options)
    assert len(np.unique(kmeans.predict(state, blobs))) == 2


def test_inertia_skips_padding(key):
    state = kmeans.init(key, [0], 1)
    batch = ujax.Batch(np.float32([[3], [np.nan]]), weight=np.float32([2, 0]))
    assert kmeans.inertia(state, batch) == jax.jit(kmeans.inertia)(state, batch) == 18


def test_under_the_cosine_rows_of_zeros_and_the_order_of_columns_change_no_step(key, rng):
    frame = pd.DataFrame(rng.normal(size=(100, 3)), columns=list("abc"))
    expected = kmeans.fit(key, frame, 4, metric="cosine", start=frame[:4])[1]
    padded = pd.concat([frame] + [0 * frame] * 9)
    history = kmeans.fit(key, padded, 4, metric="cosine", start=frame[:4][list("cba")])[1]
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-5)


def test_mini_batches_do_not_depend_on_the_unit_of_weights(key, blobs):
    options = {"relocate": False, "batch_size": 8, "epochs": 1}
    light, heavy = (
        kmeans.fit(key, blobs, 16, weight=np.full(400, unit), **options)[0]
        for unit in (2**-10, 2**10)
    )
    np.testing.assert_array_equal(light.prototypes, heavy.prototypes)
