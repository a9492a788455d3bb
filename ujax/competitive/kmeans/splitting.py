"""Put a spare centre beside a busy one, to take half its rows."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive.units import Statistics
from ujax.numerics import noise
from ujax.numerics.sums import divide

_MOST_COMPARED = 128  # Comparing all pairs compiles to one kernel, where a sort takes five.


def split(
    prototypes: Array, stats: Statistics, movers: Array, priority: Array, offset: Array
) -> Array:
    """Put each of the ``movers`` just beside a centre of high priority.

    ``offset`` says where, in radii of that centre's cluster.
    """
    turn = rank(movers) % jnp.maximum(jnp.sum(priority > 0), 1)
    host = lax.top_k(priority, len(movers))[1][turn]
    radius = jnp.sqrt(lax.stop_gradient(divide(stats.error, stats.count)))[host]
    return jnp.where(movers[:, None], prototypes[host] + radius[:, None] * offset, prototypes)


def revive(prototypes: Array, stats: Statistics, empty: Array, step: Array) -> Array:
    """Split the clusters of largest error with the ``empty`` centres, in random directions."""
    offset = (2 * noise.uniform(prototypes.shape, step) - 1) / prototypes.shape[1]
    return split(prototypes, stats, empty, stats.error, offset.astype(prototypes.dtype))


def rank(values: Array) -> Array:
    """Each value's place from the largest down, ties in order."""
    if len(values) > _MOST_COMPARED:
        order = lax.top_k(values.astype(jnp.float32), len(values))[1]
        return jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    is_earlier = np.tri(len(values), k=-1, dtype=bool)
    is_ahead = jnp.where(
        is_earlier, values[None] >= values[:, None], values[None] > values[:, None]
    )
    return is_ahead.sum(1, dtype=jnp.int32)
