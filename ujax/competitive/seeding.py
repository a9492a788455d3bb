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
from ujax.core.tracing import is_traced, namespace
from ujax.numerics import noise
from ujax.numerics.sums import moments

Method = Callable[[Array, Source, int], Array]

_HOST_CELLS = 2**17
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
    return validation.dataset(rows).replace(header=data.header)


def mass(metric: units.Metric, data: Source) -> Any:
    """The weight of the rows that count. Under the cosine, a row of zeros does not."""
    return data.mass if metric == "euclidean" else passes.total(_directed_mass, (), data)


def _directed_mass(_: Any, batch: Batch) -> Array:
    return units.directions(batch).weight.sum()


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
    rows = data.padded()
    # On a small table NumPy is as quick as a program, and has nothing to compile.
    is_small = rows.x.size <= _HOST_CELLS and k <= 32 and not is_traced(key, rows)
    return cells.placed((greedy if is_small else _greedy)(noise.seed(key), rows, k))


def greedy(seed: Any, rows: Batch, k: int) -> Any:
    """`plus_plus` on all of a batch that has weights, in NumPy or traced."""
    xp, weight = namespace(seed, rows), rows.weight
    x = xp.where(weight[:, None] > 0, rows.x, 0)
    columns, trials = x.T.copy(), min(2 + int(math.log(k + 1)), len(x))
    product = partial(jnp.einsum, precision="highest") if xp is jnp else np.einsum

    def add_one(carry: tuple[Any, Any], count: Any) -> tuple[tuple[Any, Any], Any]:
        closest, last = carry
        # Differences from the last prototype serve twice: exactly for it, and roughly for rivals.
        apart = columns - last[:, None]
        to_last = xp.sum(apart**2, axis=0)
        closest = xp.where(count > 1, xp.minimum(closest, to_last), to_last)
        # Once every row has a prototype on it, any row will do.
        chance = xp.where(count > 0, weight * closest, weight) + np.float32(1e-30) * (weight > 0)
        race = chance / -xp.log(noise.uniform((len(x),), seed, count))
        drawn = coreset.highest(race, trials)
        offsets = x[drawn] - last[None]
        distances = to_last[None] - 2 * product("tf,fn->tn", offsets, apart)
        distances += xp.sum(offsets**2, axis=1)[:, None]
        left = product("tn,n->t", xp.clip(distances, 0, closest[None]), weight)
        tried = xp.arange(trials) < xp.where(count > 0, 2 + xp.log(count + 1.0) // 1, 1)
        tried &= race[drawn] > 1e-9 * race[drawn[0]]
        chosen = x[drawn[xp.argmin(xp.where(tried, left, np.inf))]]
        return (closest, chosen), chosen

    carry, chosen = (xp.zeros_like(weight), x[0]), []
    if xp is jnp:
        return lax.scan(add_one, carry, jnp.arange(k))[1]
    with np.errstate(over="ignore"):
        for count in range(k):
            carry, prototype = add_one(carry, count)
            chosen.append(prototype)
    return np.stack(chosen)


_greedy = jax.jit(greedy, static_argnames="k")

STARTS: dict[str, Method] = {"k-means++": plus_plus, "sample": sample}
