"""Which rows each step of an epoch sees.

A sampler is a callable ``(key, data, batch_size) -> (indices, weights)``, both of shape (steps,
rows). The weights multiply the rows' own, and 0 marks padding. A sampler that is a pytree may hold
arrays.
"""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.numerics import noise

FOLDS = 5
_ROUNDS = 24


def shuffled(key: Array, data: Batch, batch_size: int) -> tuple[Array, Array | None]:
    """Every row once, in a new order each epoch."""
    return batches(permutation(key, len(data.x)), batch_size)


def in_order(key: Array, data: Batch, batch_size: int) -> tuple[Array, Array | None]:
    """Every row once, as stored: for a stream whose order matters."""
    return batches(jnp.arange(len(data.x)), batch_size)


def batches(order: Array, batch_size: int) -> tuple[Array, Array | None]:
    """Cut row indices into steps, padding the last. The weights are None when none is padded."""
    spare = -len(order) % batch_size
    indices = jnp.pad(order, (0, spare), mode="edge").reshape(-1, batch_size)
    if spare == 0:
        return indices, None
    return indices, (jnp.arange(indices.size) < len(order)).reshape(indices.shape)


def length(
    rows: int, batch_size: int | None, epochs: int | None, default_steps: int
) -> tuple[int, int]:
    """The epochs and steps of a ``fit``. With no ``epochs``, enough to take ``default_steps``."""
    per_epoch = 1 if batch_size is None else -(-rows // validation.size("batch_size", batch_size))
    epochs = -(-default_steps // per_epoch) if epochs is None else validation.size("epochs", epochs)
    return epochs, epochs * per_epoch


def bounded_steps(rows: int, batch_size: int | None, epochs: int, most: int) -> int:
    """A default for `length`: the steps of ``epochs``, but from 500 to ``most``."""
    return int(np.clip(length(rows, batch_size, epochs, 0)[1], 500, most))


def folds(key: Array, n: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows to train on and rows to test, such that each of ``n`` is tested once."""
    order = np.asarray(permutation(key, n))
    for places in np.array_split(np.arange(n), FOLDS):
        # Equally long training sets share one compiled program.
        yield np.delete(order, places)[: n * (FOLDS - 1) // FOLDS], order[places]


def permutation(key: Array, n: int, count: int | None = None) -> Array:
    """The first ``count`` entries of a random permutation of ``range(n)``, by default all.

    This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012). It needs no sort, which
    makes `jax.random.permutation` slow on a CPU, and each entry is found on its own.
    """

    def swap_or_not(index: Array, bits: Array) -> tuple[Array, None]:
        pivot = bits[0] % n
        partner = jnp.where(index > pivot, pivot + n, pivot) - index
        coin = noise.mix(jnp.maximum(index, partner) ^ bits[1]) >> 31
        return jnp.where(coin, partner, index), None

    start = jnp.arange(n if count is None else count, dtype=jnp.uint32)
    bits = noise.bits((_ROUNDS, 2), noise.seed(key))
    return lax.scan(swap_or_not, start, bits)[0].astype(jnp.int32)
