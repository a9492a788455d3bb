import jax
import jax.numpy as jnp
import numpy as np

from ujax.competitive.parts import sum_sample


@jax.jit
def times_read(rows, step):
    def tally(x, weight):
        return jnp.zeros(103).at[x].add(weight)

    return sum_sample(
        tally, jnp.arange(103), jnp.ones(103), parts=4, rows=rows, step=jnp.asarray(step)
    )


def test_all_the_parts_hold_every_row_once():
    np.testing.assert_array_equal(times_read(103, 0), 1)


def test_successive_steps_take_turns():
    np.testing.assert_array_equal(sum(times_read(1, step) for step in range(4, 8)), 1)


def test_a_sample_is_spread_evenly_and_changes_each_round():
    first, second = times_read(30, 0), times_read(30, 4)
    np.testing.assert_array_equal(first[:100].reshape(-1, 4).sum(1), 2)
    assert first.max() == 1 and 20 < np.sum(first != second) < 80
