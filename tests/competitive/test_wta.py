import jax
import numpy as np
import pytest

import ujax
from contract import contract
from ujax import metrics, wta

TestContract = contract(
    wta, k=4, conscience=1.0, sweep={"learning_rate": [0.1, 0.3], "leak": [0.0, 0.1]}
)

CENTRES = np.float32([[0, 0], [10, 0], [0, 10], [10, 10]])


@pytest.fixture
def blobs(rng):
    """Four clusters, one after the other."""
    return np.float32(np.repeat(CENTRES, 100, axis=0) + rng.normal(size=(400, 2)))


def step(key, start, rows, **options):
    state = wta.init(key, start, len(start), start=start, **options)
    return wta.update(state, np.float32(rows))


def test_one_row_is_the_textbook_step(key):
    state, info = step(key, [[0, 0], [4, 0]], [[1, 2]], learning_rate=0.5, leak=0.1)
    np.testing.assert_allclose(state.prototypes, [[0.5, 1], [3.85, 0.1]], rtol=1e-6)
    assert info.loss == 5 and info.dead == 1


def test_dot_product_on_normalised_weights(key):
    state, _ = step(key, [[5, 0], [0, 1]], [[3, 4]], learning_rate=0.5, metric="cosine")
    np.testing.assert_allclose(state.prototypes, [[1, 0], np.array([1, 3]) / 10**0.5], rtol=1e-6)


def test_a_large_batch_stops_at_its_mean(key):
    state, _ = step(key, [[0], [100]], [[1], [2], [6]], learning_rate=0.9)
    np.testing.assert_allclose(state.prototypes, [[3], [100]], rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_fit_finds_the_centres_of_sorted_rows_in_any_unit(key, blobs, scale):
    state, _ = wta.fit(key, blobs * scale, 4)
    order = wta.predict(state, CENTRES * scale)
    means = blobs.reshape(4, 100, 2).mean(1)
    np.testing.assert_allclose(state.prototypes[order] / scale, means, atol=0.05)
    np.testing.assert_array_equal(wta.activity(state, CENTRES * scale), np.eye(4)[order])


@pytest.mark.parametrize(
    ("remedy", "dead"),
    [
        ({}, 3),
        ({"leak": ujax.decay(0.1, 0.0, 250)}, 0),
        ({"conscience": 10.0}, 0),
        ({"reserve": 3}, 0),
    ],
)
def test_remedies_for_dead_units(key, blobs, remedy, dead):
    start = [[5, 5], [21, 21], [22, 21], [21, 22]]
    state, _ = wta.fit(key, blobs, 4, start=start, **remedy)
    assert wta.dead_units(state, blobs) == dead
    assert dead or metrics.centroid_index(state.prototypes, CENTRES) == 0


def test_a_reserved_unit_waits_for_a_far_input(key):
    options = {"reserve": 1, "vigilance": 3, "learning_rate": 0.5, "leak": 0.1}
    state, _ = step(key, [[0], [2]], [[2]], **options)
    assert state.prototypes.tolist() == [[1], [2]] and wta.predict(state, [[2]]) == 0
    state, _ = wta.update(state, np.float32([[9]]))
    assert state.prototypes[1, 0] == 9 and state.reserve == 0


def test_a_single_step_changes_the_state(key, blobs):
    state, _ = wta.fit(key, blobs, 4, start=CENTRES, epochs=1, batch_size=None)
    np.testing.assert_allclose(state.prototypes, blobs.reshape(4, 100, 2).mean(1), atol=1e-5)


def test_gradients_reach_the_learning_rate_past_nan_padding(key):
    data = ujax.Batch(np.float32([[1], [np.nan]]), weight=np.float32([1, 0]))

    def end(rate, data):
        state = wta.init(key, data, 1, start=[[0]], learning_rate=rate)
        return ujax.train(wta.update, state, data, epochs=3, batch_size=1)[0].prototypes[0, 0]

    # After three steps w = 1 - (1 - η)³.
    assert jax.jit(jax.grad(end))(0.25, data) == pytest.approx(3 * 0.75**2)
