"""Where prototypes start.

Each method gives the same first j prototypes whatever k is, so a masked state starts as a smaller
one would.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import coreset, units
from ujax.core import cells, frames, limits, passes, validation
from ujax.core.batch import Batch, unpack
from ujax.core.selection import check_enough_rows
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.numerics import noise
from ujax.numerics.sums import dot, moments

Method = Callable[[Array, Source, int], Array]

_ROWS = 4096  # A start looks at so many, or more for a large k.


def prototypes(
    key: Array, data: Source, k: int, start: Any, methods: Mapping[str, Method]
) -> Array:
    """``start`` itself, or the prototypes from the one of ``methods`` that it names."""
    if isinstance(start, str):
        validation.choice("start", start, methods)
        check_enough_rows(k, len(data))
    check_room(k, data)
    return methods[start](key, data, k) if isinstance(start, str) else given(start, k, data)


def as_seen(metric: units.Metric, data: Source, k: int) -> Source:
    """The rows that a start should see: all of them, or under the cosine a sample's directions."""
    if metric == "euclidean":
        return data
    few = data.sample(least=4 * k)
    rows = passes.each(_directions, (), few)
    if isinstance(rows.weight, np.ndarray) and not rows.weight.any():
        raise ValueError('Every row of x is zero, and has no direction. Use metric="euclidean".')
    return validation.dataset(rows)


def _directions(_: Any, batch: Batch) -> Batch:
    return units.directions(batch)


def check_room(k: int, data: Source) -> None:
    """Refuse more prototypes than there is memory to train."""
    limits.check(f"Training {k:,} prototypes", k * data.features, data.dtype, copies=16)


def given(start: Any, k: int, data: Source) -> Array:
    """A user's array of prototypes, checked against the data."""
    rows = cells.table(frames.matched(start, data.header), "start")
    if rows.shape != (k, data.features):
        raise ValueError(
            f"start has shape {np.shape(start)}, but must be (k, features) = {k, data.features}."
        )
    if isinstance(rows, np.ndarray):
        cells.check_cells(rows, data.dtype, name="start")
    return cells.to_device(rows, data.dtype)


def sample(key: Array, data: Source, k: int) -> Array:
    """Rows drawn without replacement, with chances by weight. They repeat if k exceeds them."""
    if data.weight is None:
        rows, weight = data.sample_indices(4 * k, most=4 * _ROWS), np.ones(1, np.float32)
    else:
        rows, weight = np.arange(len(data)), data.weight
    luck = noise.uniform(rows.shape, noise.seed(key))
    xp = namespace(luck, weight)
    drawn = coreset.highest(weight / -xp.log(luck), min(k, len(rows)))
    real = len(rows) if data.weight is None else xp.maximum(xp.sum(weight > 0), 1)
    return cells.to_device(data.take(xp.asarray(rows)[drawn[xp.arange(k) % real]]).x, data.dtype)


def gaussian(key: Array, data: Source, k: int) -> Array:
    """Random points with the mean and spread of each column."""
    return _gaussian(key, data.sample(most=4 * _ROWS).padded(), k)


@partial(jax.jit, static_argnames="k")
def _gaussian(key: Array, rows: Batch, k: int) -> Array:
    x, _, weight = unpack(rows, rows.x.shape[1], rows.x.dtype)
    mean, variance = moments(x, weight)
    normal = jax.random.normal(key, (k, len(mean)), mean.dtype)
    return mean[None] + normal * jnp.sqrt(variance)[None]


def plus_plus(key: Array, data: Source, k: int) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007), on a coreset of large data.

    Each prototype is the best of a few rows, drawn with chances by their squared distance to the
    prototypes so far.
    """
    size = max(_ROWS, 8 * k)
    if len(data) > 2 * size:
        data = coreset.draw(key, data, coreset.middle(data), size)
    return greedy(noise.seed(key), data.padded(), k)


@partial(jax.jit, static_argnames="k")
def greedy(seed: Array, rows: Batch, k: int) -> Array:
    """`plus_plus` on all of a batch."""
    x, _, weight = unpack(rows, rows.x.shape[1], rows.x.dtype)
    columns, trials = x.T, min(2 + int(math.log(k + 1)), len(x))

    def add_one(carry: tuple[Array, Array], count: Array) -> tuple[tuple[Array, Array], Array]:
        closest, last = carry
        # Differences from the last prototype serve twice: exactly for it, and roughly for rivals.
        apart = columns - last[:, None]
        to_last = jnp.sum(apart**2, axis=0)
        closest = jnp.where(count > 1, jnp.minimum(closest, to_last), to_last)
        # Once every row has a prototype on it, any row will do.
        chance = jnp.where(count > 0, weight * closest, weight) + 1e-30 * (weight > 0)
        race = chance / -jnp.log(noise.uniform((len(x),), seed, count))
        lead, drawn = lax.top_k(race, trials)
        offsets = x[drawn] - last[None]
        distances = to_last[None] - 2 * dot(offsets, apart) + jnp.sum(offsets**2, axis=1)[:, None]
        left = dot(jnp.clip(distances, 0, closest[None]), weight)
        tried = jnp.arange(trials) < jnp.where(count > 0, 2 + jnp.log(count + 1.0) // 1, 1)
        chosen = x[drawn[jnp.argmin(jnp.where(tried & (lead > 1e-9 * lead[0]), left, jnp.inf))]]
        return (closest, chosen), chosen

    return lax.scan(add_one, (jnp.zeros_like(weight), x[0]), jnp.arange(k))[1]


STARTS: dict[str, Method] = {"k-means++": plus_plus, "sample": sample}
