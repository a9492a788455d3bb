import jax
import numpy as np
import optax
import pytest

import ujax
from ujax import wta


@pytest.mark.parametrize(
    ("shape", "middle"), [("exponential", 4), ("linear", 5), ("inverse", 3.2), ("cosine", 5)]
)
def test_shapes(shape, middle):
    schedule = ujax.decay(8, 2, steps=10, shape=shape)
    np.testing.assert_allclose(schedule(np.array([0, 5, 10, 99])), [8, middle, 2, 2], rtol=1e-6)


def test_zero_at_an_end_is_linear_with_a_finite_gradient():
    assert ujax.decay(1, 0, steps=4)(1) == 0.75
    assert jax.grad(lambda start: ujax.decay(start, 0, steps=4)(1))(1.0) == 0.75


def test_warmup_then_optaxs_cosine():
    values = ujax.cosine(2.0, steps=13, warmup=3)(np.arange(14))
    np.testing.assert_allclose(values[:3], [0.5, 1, 1.5])
    expected = optax.cosine_decay_schedule(2.0, 10)(np.arange(11))
    np.testing.assert_allclose(values[3:], expected, atol=1e-6)


def test_any_function_of_the_step_is_a_schedule(key):
    state = wta.init(key, [0], 1, learning_rate=lambda step: 1 / (step + 1))
    state, _ = jax.lax.scan(wta.update, state, np.float32([2, 4, 9]).reshape(3, 1, 1))
    assert state.prototypes[0, 0] == pytest.approx(5)


def test_a_function_keeps_the_states_dtype(key):
    with jax.enable_x64():
        state = wta.init(key, np.float32([0]), 1, learning_rate=lambda step: np.float64(0.5))
        assert wta.update(state, np.ones((1, 1)))[0].dtype == np.float32
