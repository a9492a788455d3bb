"""Sums over as large a sample of the rows as a step needs, with one compile for all sizes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.core.sampling import mix


def sum_sample(
    function: Callable[[Array, Array], Any],
    x: Array,
    weight: Array,
    *,
    parts: int,
    rows: ArrayLike,
    salt: Array,
) -> Any:
    """The sum ``function(x, weight)`` over the fewest of ``parts`` parts that hold ``rows`` rows.

    A part takes one row at random from each run of consecutive rows, so that sorted data is sampled
    evenly and all the parts together hold every row once. Each ``salt`` deals them anew.
    """
    runs = jnp.arange(-(-len(x) // parts), dtype=jnp.uint32)
    offset = mix(mix(runs) + salt.astype(jnp.uint32)) % parts

    @jax.jit  # One trace serves both the shapes and the loop.
    def of_part(part: Array) -> Any:
        index = runs * parts + (offset + part) % parts
        return function(
            x.at[index].get(mode="clip"), weight.at[index].get(mode="fill", fill_value=0)
        )

    needed = jnp.clip(jnp.ceil(jnp.divide(rows, len(runs))), 1, parts).astype(jnp.uint32)
    zero = jax.tree.map(jnp.zeros_like, of_part.eval_shape(needed))
    return lax.fori_loop(
        jnp.uint32(0), needed, lambda part, total: jax.tree.map(jnp.add, total, of_part(part)), zero
    )
