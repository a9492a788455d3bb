import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ujax.numerics import tiles


@pytest.mark.parametrize(("n", "size"), [(1, 4), (64, 16), (65, 16), (1001, 100), (10, 3)])
def test_each_row_counts_once(n, size):
    rows = np.arange(n, dtype=np.float32)
    np.testing.assert_array_equal(tiles.map_tiles(lambda x: 2 * x, rows, size), 2 * rows)
    assert tiles.sum_tiles(jnp.dot, rows, np.ones(n, np.float32), size) == rows.sum()


@pytest.mark.parametrize(("n", "size"), [(5, 8), (1000, 1), (100_003, 32), (100_003, 500)])
def test_marked_rows_are_visited_once(rng, n, size):
    def count(visits, rows):
        return visits.at[rows].add(1, mode="drop")

    visit = jax.jit(lambda marked: tiles.marked(marked, size, count, jnp.zeros(n, int)))
    ends_only = np.isin(np.arange(n), [0, n - 1])
    for marked in (ends_only, *(rng.random(n) < share for share in (0, 0.001, 0.3, 1))):
        np.testing.assert_array_equal(visit(marked), marked)
