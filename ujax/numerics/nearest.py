"""The nearest prototype to each row: the kernel under every competitive rule."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ujax.numerics.contest import contest, field, squared_distance, tile_rows
from ujax.numerics.tiles import map_tiles, take


class Nearest(NamedTuple):
    """Each row's winner and squared distance to it, and on request the same for the runner-up."""

    index: Array  # type: ignore[assignment]
    distance: Array
    second_index: Array | None = None
    second_distance: Array | None = None


@partial(jax.jit, static_argnames=("second", "missing"))
def nearest(
    x: Array,
    prototypes: Array,
    mask: Array | None = None,
    *,
    second: bool = False,
    bias: Array | None = None,
    missing: bool = False,
) -> Nearest:
    """Find each row's nearest prototype, without ever holding rows x prototypes in memory.

    The winner's true distance is within 1e-5, relative, of the best, and ties go to the lowest
    index. Gradients flow through the distances.

    Args:
        x: Rows, shape (n, features).
        prototypes: Shape (k, features).
        mask: Which units may win, shape (k,), or (n, k) for a mask a row. A row with no unit
            left gets an infinite distance.
        second: Also find the runner-up.
        bias: A handicap a unit, added to its squared distances in the contest alone.
        missing: Leave the NaN cells of ``x`` out of the distances.
    """
    if x.ndim != 2 or prototypes.ndim != 2 or x.shape[1] != prototypes.shape[1]:
        raise ValueError(
            f"x has shape {x.shape} and prototypes {prototypes.shape}. "
            "Both must be 2-D, with the same number of columns."
        )
    dtype = jnp.result_type(x, prototypes, jnp.float32)
    prototypes = prototypes.astype(dtype)
    k, features = prototypes.shape
    handicap = jnp.zeros(k, dtype) if bias is None else (bias - bias.min()).astype(dtype)
    by_row = mask if mask is not None and mask.ndim == 2 else None
    if mask is not None and by_row is None:
        handicap = jnp.where(mask, handicap, jnp.inf)
    units = field(prototypes, handicap, missing=missing)

    def search(tile: tuple[Array, Array | None]) -> Nearest:
        rows, barred = tile[0].astype(dtype), None if tile[1] is None else ~tile[1]
        found: list[Array] = []
        for _ in range(1 + second):
            if found:
                has_won = jnp.arange(k)[None] == found[0][:, None]
                barred = has_won if barred is None else barred | has_won
            index = contest(rows, units, barred, missing).index
            distance = squared_distance(rows, take(prototypes, index), missing)
            is_out = jnp.isinf(handicap)[None] | (False if barred is None else barred)
            found += [index, jnp.where(is_out.all(1), jnp.inf, distance)]
        return Nearest(*found)

    return map_tiles(search, (x, by_row), tile_rows(k, features))
