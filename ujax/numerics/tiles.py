"""Work through rows a tile at a time, so that memory is bounded and the cache stays warm."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Carry = TypeVar("Carry")

_WORD = 32
# For each byte, the positions of its set bits from the top down.
_SET_BITS = np.array(
    [sorted(range(7, -1, -1), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint8
).ravel()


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


def for_marked(
    marked: Array, size: int, function: Callable[[Carry, Array], Carry], carry: Carry
) -> Carry:
    """Fold ``function(carry, indices)`` over the marked rows, ``size`` indices at a time.

    The time goes with the number of marked rows. Spare slots hold ``len(marked)``, so read with
    ``mode="clip"`` and write with ``mode="drop"``.
    """
    # `jnp.nonzero` costs 20 ns a row on a CPU. Packed into words, unmarked rows cost about one.
    flags = jnp.pad(marked, (0, -len(marked) % _WORD)).reshape(-1, _WORD).astype(jnp.uint32)
    words = (flags << jnp.arange(_WORD, dtype=jnp.uint32)[None]).sum(1, dtype=jnp.uint32)
    ends = jnp.cumsum(lax.population_count(words).astype(jnp.int32), dtype=jnp.int32)
    window = min(len(words), max(size, 1024))

    def visit(loop: tuple[Array, Array, Carry]) -> tuple[Array, Array, Carry]:
        seen, cursor, carry = loop
        cursor = jnp.minimum(cursor, len(words) - window)
        ahead = lax.dynamic_slice_in_dim(ends, cursor, window) - seen
        # A slot's word is the number of words that end at or before that slot.
        slot = jnp.arange(size, dtype=jnp.int32)
        if size <= 128:
            passed = jnp.sum(ahead[None] <= slot[:, None], axis=1, dtype=jnp.int32)
        else:
            endings = jnp.zeros_like(slot).at[jnp.maximum(ahead, 0)].add(1, mode="drop")
            passed = jnp.cumsum(endings, dtype=jnp.int32)
        word = cursor + jnp.minimum(passed, window - 1)
        index = word * _WORD + _set_bit(take(words, word), take(ends, word) - seen - slot)
        carry = function(carry, jnp.where(slot < ahead[-1], index, len(marked)))
        return seen + jnp.minimum(size, ahead[-1]), word[-1], carry

    zero = jnp.int32(0)
    return lax.while_loop(lambda loop: loop[0] < ends[-1], visit, (zero, zero, carry))[2]


def take(values: Array, rows: Array) -> Array:
    """``values[rows]`` for indices from 0 up, with those past the end reading the last row."""
    return values.at[rows].get(mode="clip", wrap_negative_indices=False)


def written_out(x: Any) -> Any:
    """``x`` in memory of its own. A tile's slice would be fused into its uses, and not vectorise.

    XLA drops an `optimization_barrier` before it fuses, but it fuses nothing across a branch.
    """
    always = lax.optimization_barrier(np.True_)
    return lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), x)


def _set_bit(word: Array, from_top: Array) -> Array:
    """The position of the set bit that is number ``from_top`` from the top."""
    position = jnp.zeros_like(word)
    for stride in (16, 8):
        above = lax.population_count(word >> stride).astype(jnp.int32)
        higher = above >= from_top
        position += jnp.where(higher, stride, 0).astype(word.dtype)
        word = jnp.where(higher, word >> stride, word & (2**stride - 1))
        from_top -= jnp.where(higher, 0, above)
    entry = word * 8 + (from_top - 1).astype(word.dtype)
    return (position + take(jnp.asarray(_SET_BITS), entry)).astype(jnp.int32)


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
