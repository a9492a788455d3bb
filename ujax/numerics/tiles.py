"""Work through rows a tile at a time, so that memory is bounded and the cache stays warm."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Carry = TypeVar("Carry")

_WORD = 32


def tile_size(width: int) -> int:
    """Rows a tile, when each row needs ``width`` numbers of scratch space."""
    return max(16, min(2**16 // width * 16, 2**14))


def map_tiles(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """``function(rows)`` for a row-wise function, on at most ``size`` rows at once.

    ``rows`` and the result are pytrees whose leaves have one entry a row.
    """
    count, size, overlap = _plan(rows, size)
    if count == 1:
        return function(rows)

    def join(tiles: Array) -> Array:
        head = tiles[:-1].reshape((count - 1) * size, *tiles.shape[2:])
        return jnp.concatenate([head, tiles[-1, overlap:]])

    return jax.tree.map(join, lax.map(lambda i: function(_tile(rows, i, size)), jnp.arange(count)))


def sum_tiles(function: Callable[[Any, Array], Any], rows: Any, weight: Array, size: int) -> Any:
    """``function(rows, weight)`` for a weighted sum over rows, on at most ``size`` rows at once."""
    count, size, overlap = _plan(weight, size)
    if count == 1:
        return function(rows, weight)

    @jax.jit  # One trace serves both the shapes and the loop.
    def part(i: Array) -> Any:
        repeated = (i == count - 1) & (jnp.arange(size) < overlap)
        return function(_tile(rows, i, size), jnp.where(repeated, 0, _tile(weight, i, size)))

    tiles = jnp.arange(count)
    shapes = part.eval_shape(jax.ShapeDtypeStruct((), tiles.dtype))
    zero = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    return lax.scan(lambda total, i: (jax.tree.map(jnp.add, total, part(i)), None), zero, tiles)[0]


def marked(
    mask: Array, size: int, function: Callable[[Carry, Array], Carry], carry: Carry
) -> Carry:
    """Fold ``function(carry, indices)`` over the rows in ``mask``, ``size`` indices at a time.

    Spare slots hold ``len(mask)``, so read with `take` and write with ``mode="drop"``.
    """
    # `jnp.nonzero` costs 20 ns a row on a CPU. A product counts the marks within each word in one.
    n, flags = len(mask), jnp.pad(mask, (0, -len(mask) % _WORD)).reshape(-1, _WORD)
    flags = flags.astype(jnp.float32)
    within = (flags @ np.tri(_WORD, dtype=np.float32).T).astype(jnp.int32)
    ends = jnp.cumsum(within[:, -1])
    # Marked rows are listed from place 1 on, and all the others fall on place 0.
    places = (within + written_out(ends - within[:, -1])[:, None]) * flags.astype(jnp.int32)
    rows = jnp.arange(flags.size, dtype=jnp.int32)
    slots = jnp.full(1 + n + size, n, jnp.int32).at[places.ravel()]
    listed = slots.set(rows, mode="promise_in_bounds", wrap_negative_indices=False)

    def visit(i: Array, carry: Carry) -> Carry:
        return function(carry, lax.dynamic_slice_in_dim(listed, 1 + i * size, size))

    return lax.fori_loop(0, -(-ends[-1] // size), visit, carry)


def take(values: Array, rows: Array) -> Array:
    """``values[rows]`` for indices from 0 up, with those past the end reading the last row."""
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)


def written_out(x: Any) -> Any:
    """``x`` in memory of its own. A tile's slice would be fused into its uses, and not vectorise.

    XLA drops an `optimization_barrier` before it fuses, but it fuses nothing across a branch.
    """
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), x)


def _plan(rows: Any, size: int) -> tuple[int, int, int]:
    """The number of equal tiles, their size, and how far the last overlaps the one before it.

    Overlapping spares the copy of the data that padding would make.
    """
    n = len(jax.tree.leaves(rows)[0])
    if n <= size:
        return 1, n, 0
    # Matrix products run twice as fast on a multiple of 16 rows.
    size = min(size, -(-n // (16 * -(-n // size))) * 16)
    count = -(-n // size)
    return count, size, count * size - n


def _tile(rows: Any, i: Array, size: int) -> Any:
    return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, i * size, size), rows)
