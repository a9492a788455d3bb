"""Which rows each step of an epoch sees.

A sampler is a callable ``(key, data, batch_size) -> (indices, weights)``, both of shape (steps,
rows). The weights multiply the rows' own, and 0 marks padding. A sampler that is a pytree may hold
arrays. Rows of weight 0 have been dropped from ``data``, and the indices count those that remain.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.core.batch import Batch
from ujax.core.struct import Struct, static
from ujax.numerics import noise

_ROUNDS = 24


class Sampler(Struct):
    """A sampler that can draw from padded data, so that one program serves many lengths.

    Only the first ``rows`` rows are real, and only the first ⌈rows / batch_size⌉ steps are taken.
    Those must not depend on how much padding there is.
    """

    def __call__(
        self, key: Array, data: Batch, batch_size: int, rows: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        raise NotImplementedError


class Once(Sampler):
    """Every row once."""

    shuffle: bool = static()

    def __call__(
        self, key: Array, data: Batch, batch_size: int, rows: Any = None
    ) -> tuple[Array, Array]:
        rows = len(data.x) if rows is None else rows
        places = -(-len(data.x) // batch_size) * batch_size
        order = permutation(key, rows, places) if self.shuffle else jnp.arange(places)
        is_real = jnp.arange(places) < rows
        return jnp.minimum(order, rows - 1).reshape(-1, batch_size), is_real.reshape(-1, batch_size)


shuffled = Once(shuffle=True)
"""Every row once, in a new order each epoch."""

in_order = Once(shuffle=False)
"""Every row once, as stored: for a stream whose order matters."""


def permutation(key: Array, n: Any, count: int | None = None) -> Array:
    """The first ``count`` entries of a random permutation of ``range(n)``, by default all.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). It needs no sort, which
    makes `jax.random.permutation` slow on a CPU, and each entry is found on its own. Given a
    ``count``, ``n`` may be traced, and entries past the n-th repeat it.
    """
    count, n = n if count is None else count, jnp.asarray(n).astype(jnp.uint32)

    def swap_or_not(index: Array, bits: Array) -> tuple[Array, None]:
        pivot = bits[0] % n
        partner = jnp.where(index > pivot, pivot + n, pivot) - index
        coin = noise.mix(jnp.maximum(index, partner) ^ bits[1]) >> 31
        return jnp.where(coin, partner, index), None

    start = jnp.minimum(jnp.arange(count, dtype=jnp.uint32), n - 1)
    bits = noise.bits((_ROUNDS, 2), noise.seed(key))
    return lax.scan(swap_or_not, start, bits)[0].astype(jnp.int32)
