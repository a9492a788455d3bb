"""Sums over as large a sample of the rows as a step needs, with one compile for all sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.numerics import noise
from ujax.numerics.tiles import take


def sum_sample(
    function: Callable[[Array, Array], Any],
    x: Array,
    weight: Array,
    *,
    parts: int,
    rows: ArrayLike,
    step: Array,
) -> Any:
    """The sum ``function(x, weight)`` over the fewest of ``parts`` parts that hold ``rows`` rows.

    A part takes one row at random from each run of consecutive rows, so that sorted data is sampled
    evenly and all the parts together hold every row once. Each ``step`` begins at the next part,
    and after a full round the rows are dealt anew.
    """
    runs = jnp.arange(-(-len(x) // parts), dtype=jnp.uint32)
    offset = noise.bits(runs.shape, step // parts) % parts + step.astype(jnp.uint32)

    @jax.jit  # One trace serves both the shapes and the loop.
    def of_part(part: Array) -> Any:
        index = runs * parts + (offset + part) % parts
        return function(take(x, index), take(weight, index) * (index < len(x)))

    needed = jnp.clip(jnp.ceil(jnp.divide(rows, len(runs))), 1, parts).astype(jnp.uint32)
    zero = jax.tree.map(jnp.zeros_like, of_part.eval_shape(needed))
    return lax.fori_loop(
        jnp.uint32(0), needed, lambda part, total: jax.tree.map(jnp.add, total, of_part(part)), zero
    )
