"""Where prototypes start.

Each method gives the same first j prototypes whatever k is, so a masked state starts as a smaller
one would.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core import limits, validation
from ujax.core.batch import Batch, unpack
from ujax.core.sampling import permutation
from ujax.numerics import noise
from ujax.numerics.contest import squared_distance
from ujax.numerics.sums import divide, dot, moments
from ujax.numerics.tiles import map_tiles, tile_size


def prototypes(key: Array, data: Batch, k: int, start: Any, methods: dict[str, Any]) -> Array:
    """``start`` itself, or the prototypes from the one of ``methods`` that it names."""
    if isinstance(start, str):
        validation.choice("start", start, methods)
        check_enough_rows(k, len(data.x))
    check_room(k, data.x)
    return methods[start](key, data, k) if isinstance(start, str) else given(start, k, data.x)


def check_room(k: int, x: Array) -> None:
    """Refuse more prototypes than there is memory to train."""
    limits.check(f"Training {k:,} prototypes", k * x.shape[1], x.dtype, copies=16)


def given(start: Any, k: int, x: Array) -> Array:
    """A user's array of prototypes, checked against the data."""
    rows = validation.table(start, "start")
    if rows.shape != (k, x.shape[1]):
        raise ValueError(
            f"start has shape {np.shape(start)}, but must be (k, features) = {k, x.shape[1]}."
        )
    if isinstance(rows, np.ndarray):
        validation.check_cells(rows, x.dtype, name="start")
    return validation.to_device(rows, x.dtype)


def check_enough_rows(k: int, rows: int) -> None:
    """Refuse more prototypes than there are rows to learn them from."""
    if k > rows:
        raise ValueError(f"k is {k}, but x has only {rows} rows with weight. Lower k or add rows.")


@partial(jax.jit, static_argnames="k")
def sample(key: Array, data: Batch, k: int) -> Array:
    """Rows drawn without replacement, with chances by weight. They repeat if k exceeds them."""
    n = len(data.x)
    if data.weight is None:
        return data.x[permutation(key, n, min(k, n))[jnp.arange(k) % n]]
    race = data.weight / -jnp.log(noise.uniform((n,), noise.seed(key)))
    _, drawn = lax.top_k(race, min(k, n))
    return data.x[drawn[jnp.arange(k) % jnp.maximum(jnp.sum(data.weight > 0), 1)]]


@partial(jax.jit, static_argnames="k")
def gaussian(key: Array, data: Batch, k: int) -> Array:
    """Random points with the mean and spread of each column."""
    mean, variance = moments(*_weighted(data))
    normal = jax.random.normal(key, (k, len(mean)), mean.dtype)
    return mean[None] + normal * jnp.sqrt(variance)[None]


@partial(jax.jit, static_argnames="k")
def plus_plus(key: Array, data: Batch, k: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), on an importance sample of large data.

    Each prototype is the best of a few rows, drawn with chances by their squared distance to the
    prototypes so far.
    """
    x, weight = _weighted(data)
    size = max(4096, 8 * k)
    if len(x) > 2 * size:
        mean = dot(weight / weight.sum(), x)
        spread = map_tiles(lambda x: squared_distance(x, mean[None]), x, tile_size(x.shape[1]))
        x, weight = _weighted(importance_sample(key, data, spread, size))
    trials = 2 + int(math.log(k + 1))

    def add_one(closest: Array, count: Array) -> tuple[Array, Array]:
        # Once every row has a prototype on it, any row will do.
        chance = weight * jnp.where(jnp.any(weight * closest > 0) & (count > 0), closest, 1)
        race = chance[None] / -jnp.log(noise.uniform((trials, len(x)), noise.seed(key), count))
        candidates = x[jnp.argmax(race, axis=1)]
        distances = squared_distance(x[:, None], candidates[None])
        distances = jnp.where(count > 0, jnp.minimum(distances, closest[:, None]), distances)
        tried = jnp.arange(trials) < jnp.where(count > 0, 2 + jnp.log(count + 1.0) // 1, 1)
        best = jnp.argmin(jnp.where(tried, dot(weight, distances), jnp.inf))
        return distances[:, best], candidates[best]

    return lax.scan(add_one, jnp.zeros_like(weight), jnp.arange(k))[1]


def importance_sample(key: Array, data: Batch, distance: Array, size: int) -> Batch:
    """Weighted rows that stand for all the data, after Bachem, Lucic and Krause (2018).

    Half of the chance goes by weight and half by squared ``distance`` to some rough prototypes,
    so that a small, far cluster is not missed.
    """
    x, weight = _weighted(data)
    distance = jnp.where(weight > 0, distance, 0)
    boost = 1 + divide(distance * weight.sum(), jnp.sum(weight * distance))
    running = jnp.cumsum(weight * boost)
    strata = (jnp.arange(size) + noise.uniform((size,), noise.seed(key))) / size
    rows = jnp.minimum(jnp.searchsorted(running, strata * running[-1]), len(x) - 1)
    return Batch(x[rows], weight=jnp.where(weight[rows] > 0, running[-1] / size / boost[rows], 0))


def _weighted(data: Batch) -> tuple[Array, Array]:
    x, _, weight = unpack(data, data.x.shape[1], data.x.dtype)
    return x, weight
