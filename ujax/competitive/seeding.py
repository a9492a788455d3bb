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

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.core.sampling import permutation
from ujax.numerics.nearest import squared_distance
from ujax.numerics.sums import divide, dot, moments
from ujax.numerics.tiles import map_tiles, tile_size

_MOST_TRIALS = 16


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
    race = data.weight / jax.random.exponential(key, (n,), data.x.dtype)
    _, drawn = lax.top_k(race, min(k, n))
    return data.x[drawn[jnp.arange(k) % jnp.maximum(jnp.sum(data.weight > 0), 1)]]


@partial(jax.jit, static_argnames="k")
def gaussian(key: Array, data: Batch, k: int) -> Array:
    """Random points with the mean and spread of each column."""
    mean, variance = moments(*_weighted(data))
    noise = jax.random.normal(key, (k, len(mean)), mean.dtype)
    return mean[None] + noise * jnp.sqrt(variance)[None]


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
        x, weight = _weighted(importance_sample(jax.random.fold_in(key, 1), data, spread, size))
    trials = min(2 + int(math.log(k + 1)), _MOST_TRIALS)
    centred = x - x[jnp.argmax(weight)][None]
    norm = jnp.sum(centred**2, axis=1)

    def add_one(closest: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        count, uniform = turn
        # Once every row has a prototype on it, any row will do.
        fresh = (count > 0) & jnp.any(weight * closest > 0)
        rows = _draw(weight * jnp.where(fresh, closest, 1), uniform)
        # The product may cancel, but it only ranks the candidates.
        distances = norm[rows][:, None] - 2 * dot(centred[rows], centred.T) + norm[None]
        left = dot(jnp.minimum(distances, closest[None]), weight)
        allowed = jnp.arange(trials) < jnp.where(count > 0, 2 + jnp.log(count + 1.0) // 1, 1)
        chosen = x[rows[jnp.argmin(jnp.where(allowed, left, jnp.inf))]]
        distance = squared_distance(x, chosen[None])
        return jnp.where(count > 0, jnp.minimum(closest, distance), distance), chosen

    uniforms = jax.random.uniform(key, (k, _MOST_TRIALS), jnp.float32)[:, :trials]
    return lax.scan(add_one, jnp.zeros_like(weight), (jnp.arange(k), uniforms))[1]


def importance_sample(key: Array, data: Batch, distance: Array, size: int) -> Batch:
    """Weighted rows that stand for all the data, after Bachem, Lucic and Krause (2018).

    Half of the chance goes by weight and half by squared ``distance`` to some rough prototypes,
    so that a small, far cluster is not missed.
    """
    x, weight = _weighted(data)
    boost = 1 + divide(distance * weight.sum(), jnp.sum(weight * distance))
    running = jnp.cumsum(weight * boost)
    strata = (jnp.arange(size) + 1 - jax.random.uniform(key, (size,), x.dtype)) / size
    rows = jnp.minimum(jnp.searchsorted(running, strata * running[-1]), len(x) - 1)
    return Batch(x[rows], weight=jnp.where(weight[rows] > 0, running[-1] / size / boost[rows], 0))


def _draw(mass: Array, uniform: Array) -> Array:
    """An index for each uniform number, with chances by ``mass``: first a block, then a row in it.

    Two short running sums are quicker and more accurate than a long one.
    """
    side = math.isqrt(len(mass) - 1) + 1
    blocks = jnp.pad(mass, (0, side * side - len(mass))).reshape(side, side)
    up_to = jnp.tri(side, dtype=mass.dtype).T

    def pick(masses: Array, target: Array) -> tuple[Array, Array]:
        starts = dot(masses, up_to) - masses
        reached = (masses > 0) & (starts <= target[:, None])
        index = jnp.max(jnp.where(reached, jnp.arange(side)[None], 0), axis=1)
        return index, target - jnp.max(jnp.where(reached, starts, 0), axis=1)

    totals = blocks.sum(1)
    block, rest = pick(totals[None], uniform * totals.sum())
    return block * side + pick(blocks[block], rest)[0]


def _weighted(data: Batch) -> tuple[Array, Array]:
    if data.weight is None:
        return data.x, jnp.ones(len(data.x), data.x.dtype)
    return jnp.where(data.weight[:, None] > 0, data.x, 0), data.weight
