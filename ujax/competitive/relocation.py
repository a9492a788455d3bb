"""Move centres from where they are least useful to where the error is."""

import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive.units import Statistics
from ujax.core.sampling import mix
from ujax.numerics.sums import divide


def split(prototypes: Array, stats: Statistics, movers: Array, salt: Array) -> Array:
    """Put each of the ``movers`` just beside a centre of large error, to take half of its rows."""
    k, features = prototypes.shape
    _, worst = lax.top_k(stats.error, k)
    _, order = lax.top_k(movers.astype(prototypes.dtype), k)
    hosts = jnp.maximum(jnp.sum(stats.error > 0), 1)
    host = jnp.zeros_like(order).at[order].set(worst[jnp.arange(k, dtype=order.dtype) % hosts])
    radius = jnp.sqrt(divide(stats.error, stats.count)[host] + jnp.finfo(prototypes.dtype).tiny)
    cells = jnp.arange(k * features, dtype=jnp.uint32).reshape(k, features)
    direction = mix(mix(cells) + salt.astype(jnp.uint32) + 1).astype(prototypes.dtype) / 2.0**31 - 1
    beside = prototypes[host] + direction * (radius / features)[:, None]
    return jnp.where(movers[:, None], beside, prototypes)
