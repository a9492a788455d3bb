import jax
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

import ujax
from contract import contract
from ujax import vq


class TestContract(contract(vq, k=4, subspaces=2, sweep={"memory": [0.0, 1.0]})):
    def test_active_j_equals_k_j(self, key):
        with pytest.raises(TypeError, match="no option 'active'"):
            vq.init(key, np.eye(4), 4, active=3)


@pytest.fixture(scope="module")
def digits():
    return load_digits().data.astype(np.float32)


@pytest.mark.parametrize(
    ("k", "subspaces", "dtype"),
    [(1, 1, "uint8"), (5, 3, "uint8"), (256, 7, "uint8"), (257, 1, "uint16")],
)
def test_the_codec_equals_brute_force(k, subspaces, dtype, key, rng):
    x, w = rng.normal(size=(50, 7)).astype(np.float32), rng.normal(size=(k, 7)).astype(np.float32)
    state = vq.init(key, x, k, subspaces=subspaces, start=w)
    runs = np.array_split(np.arange(7), subspaces)
    best = [((x[:, None, run] - w[:, run]) ** 2).sum(2).argmin(1) for run in runs]
    rebuilt = np.hstack([w[index][:, run] for index, run in zip(best, runs, strict=True)])

    indices, message = vq.compress(state, x), vq.to_bytes(state, x)
    assert indices.dtype == dtype
    np.testing.assert_array_equal(indices.T, best)
    np.testing.assert_array_equal(vq.decompress(state, indices), rebuilt)
    np.testing.assert_array_equal(vq.from_bytes(message), rebuilt)
    np.testing.assert_allclose(vq.distortion(state, x), ((x - rebuilt) ** 2).sum(1), rtol=1e-5)
    assert vq.rate(state) == subspaces * np.ceil(np.log2(k))
    assert 0 <= 8 * (len(message) - 25) - round(50 * vq.rate(state, 50)) < 8


@pytest.mark.parametrize("rule", ["kmeans", "wta"])
def test_codebooks_are_as_good_as_scikit_learns(rule, digits, key):
    state, history = vq.fit(key, digits, 32, subspaces=4, rule=rule)
    theirs = sum(KMeans(32, random_state=0).fit(part).inertia_ for part in np.split(digits, 4, 1))
    assert vq.distortion(state, digits).sum() < 1.04 * theirs
    assert history.loss[-1] < history.loss[0]


@pytest.mark.parametrize("rule", ["kmeans", "wta"])
def test_a_dead_code_ends_in_use_and_in_the_data(rule, key, rng):
    corners = np.float32([[0, 0], [0, 10], [10, 0], [10, 10]])
    x = np.repeat(corners, 50, axis=0) + rng.normal(size=(200, 2))
    state, _ = vq.fit(key, x, 4, rule=rule, start=np.r_[corners[:3], [[1000, 1000]]])
    np.testing.assert_array_equal(np.bincount(vq.compress(state, x)[:, 0]), 50)
    assert abs(state.prototypes).max() < 12


def test_revive_fills_a_codebook_that_has_collapsed(key, rng):
    x = rng.normal(size=(40, 3))
    state = vq.revive(vq.init(key, x, 40, subspaces=2, start=np.zeros((40, 3))), x)
    assert [len(np.unique(column)) for column in vq.compress(state, x).T] == [40, 40]


def test_too_few_distinct_rows_are_coded_exactly_with_one_warning(key):
    x = np.repeat(np.float32([[0, 0], [1, 5], [3, 2]]), 10, axis=0)
    with pytest.warns(UserWarning, match="distinct") as warned:
        state, _ = vq.fit(key, x, 5)
    assert len(warned) == 1 and not vq.distortion(state, x).any()


def test_large_close_values_and_narrow_integers(key):
    x = np.repeat(np.float32([-30001, -30000, 30000, 30001]), 25)
    assert not vq.distortion(vq.fit(key, x, 4)[0], x).any()
    state, _ = vq.fit(key, np.repeat(np.uint8([0, 32, 224]), 10), 2, start=np.uint8([0, 224]))
    np.testing.assert_allclose(state.prototypes[:, 0], [16, 224], rtol=1e-6)


def test_weights_count_when_the_rows_are_thinned(key):
    x = np.repeat(np.float32([0, 1]), 40_000)
    state, _ = vq.fit(key, x, 1, weight=1 + 2 * x)
    assert state.prototypes[0, 0] == pytest.approx(0.75, abs=1e-3)


def test_units_of_measure_change_nothing_and_compile_nothing(key, rng, no_compiles):
    x = rng.normal(size=(300, 4)).astype(np.float32)

    def indices(x):
        return vq.compress(vq.fit(key, x, 8, subspaces=2)[0], x)

    expected = indices(x)
    with no_compiles():
        np.testing.assert_array_equal(indices(x * 1e-5), expected)
        np.testing.assert_array_equal(indices(x * 1e5), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[0, np.nan], [1, 1]]}, "NaN"),
        ({"k": 0}, "k must"),
        ({"k": 4}, "only 3 rows"),
        ({"subspaces": 4}, "only 3 columns"),
        ({"rule": "som"}, "rule"),
        ({"start": np.eye(3)}, "start"),
        ({"rule": "wta", "epochs": 0}, "epochs"),
    ],
)
def test_bad_input(changes, message, key):
    with pytest.raises(ValueError, match=message):
        vq.fit(key, **{"x": np.eye(3), "k": 2} | changes)


def test_bad_indices_and_messages():
    state = vq.init(jax.random.key(0), np.eye(3), 3, start=np.eye(3))
    for indices in ([3], [-1], [0.5], [[0, 1]]):
        with pytest.raises(ValueError, match="indices"):
            vq.decompress(state, indices)
    for message in (b"", b"x" * 40, vq.to_bytes(state, np.eye(3))[:-1]):
        with pytest.raises(ValueError, match="message"):
            vq.from_bytes(message)


def test_a_small_batch_after_fit_keeps_the_codebook(key, digits):
    state, _ = vq.fit(key, digits, 16)
    later, _ = vq.update(state, digits[:4])
    assert abs(later.codebooks.prototypes - state.codebooks.prototypes).max() < 1


def test_a_sweep_loops_over_fits_and_jit_is_refused(key, rng):
    x = rng.normal(size=(300, 4)).astype(np.float32)

    def error(scale):
        return vq.distortion(vq.fit(key, x * scale, 8, subspaces=2)[0], x * scale).sum()

    np.testing.assert_allclose(ujax.sweep(error, scale=[1.0, 2.0]), error(1.0) * np.r_[1, 4])
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(error)(1.0)
