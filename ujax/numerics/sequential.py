"""The nearest prototype to a single row, for loops that learn a row at a time.

Such a step takes under a microsecond, so it is shaped round what XLA vectorises on a CPU: the
prototypes lie features x units, and the search is over integers.
"""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

BLOCK = 64  # How many rows a loop should hand over at once. An epoch is padded to whole blocks.
_MOST_TERMS = 64
_RUNS = 16
_WINDOW = 32


def steps(step: Array, weight: Array) -> Array:
    """The step at which each row is learned, and the one after the last. Padding takes none."""
    return step + jnp.cumulative_sum(weight > 0, dtype=step.dtype, include_initial=True)


def differences(columns: Array, row: Array, missing: bool = False) -> Array:
    """x - w, features x units. ``missing`` makes it 0 for the NaN cells of x."""
    difference = row[:, None] - columns
    return jnp.where(jnp.isnan(row[:, None]), 0, difference) if missing else difference


def squared_distances(columns: Array, row: Array, missing: bool = False) -> Array:
    """|x - w|² for every unit."""

    def squares(run: slice) -> Array:
        return differences(columns[run], row[run], missing) ** 2

    return _fold(squares, len(row))[0]


def _fold(terms: Callable[[slice], Array], count: int) -> Array:
    """The sum of ``count`` rows of terms, written out: a reduction is three times slower."""
    if count <= _MOST_TERMS:
        return reduce(jnp.add, (terms(slice(i, i + 1)) for i in range(count)))
    run, spare = divmod(count, _RUNS)
    folded = reduce(jnp.add, (terms(slice(i * run, (i + 1) * run)) for i in range(_RUNS)))
    # The barrier keeps XLA from fusing both stages into one loop that is too long to vectorise.
    total = _fold(lax.optimization_barrier(folded).__getitem__, run)
    return total + terms(slice(-spare, None)).sum(0, keepdims=True) if spare else total


def smallest(distances: Array) -> tuple[Array, Array]:
    """The index and value of the least of some distances, to 4e-6, relative. No gradient passes.

    Floats that are not negative sort as their bits do. The lowest five carry the place within a
    window of units, so that one integer minimum finds both.
    """
    bits = lax.bitcast_convert_type(lax.stop_gradient(distances), f"int{8 * distances.itemsize}")
    top = bits.dtype.type(jnp.iinfo(bits.dtype).max)
    keys = bits & -_WINDOW | jnp.arange(len(bits), dtype=bits.dtype) & _WINDOW - 1
    keys = lax.reduce_window(keys, top, lax.min, [_WINDOW], [_WINDOW], [(0, -len(keys) % _WINDOW)])
    places = _WINDOW * jnp.arange(len(keys), dtype=bits.dtype) + (keys & _WINDOW - 1)

    def lesser(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        better = (b[0] < a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        return lax.min(a[0], b[0]), lax.select(better, b[1], a[1])

    value, index = lax.reduce((keys & -_WINDOW, places), (top, top), lesser, [0])
    # An unsigned index needs no test for counting from the end.
    return index.astype(jnp.uint32), lax.bitcast_convert_type(value, distances.dtype)
