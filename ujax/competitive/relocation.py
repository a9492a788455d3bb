"""Move centres from where they are least useful to where the error is.

The search follows Fritzke's "Breathing k-means" (2020). Breathe in: add centres to the clusters of
largest error, and settle. Breathe out: remove as many of the least useful, and settle. After a
breath that does not help, the next is shallower and less predictable. The best centres are kept.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive import seeding, units
from ujax.competitive.units import Statistics
from ujax.core.batch import Batch, unpack
from ujax.numerics import noise
from ujax.numerics.contest import contest, scratch
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, normalize, unit_sums
from ujax.numerics.tiles import sum_tiles, tile_size

# As shares of the error: the gain of a step that ends each half of a breath, and of a good breath.
_SETTLED_IN, _SETTLED_OUT, _WORTHWHILE = 5e-4, 3e-5, 1e-3
_ROUNDING = 1e-5
_MOST_FAILURES = 8
_STEPS_TO_SETTLE = 25


class _Centres(NamedTuple):
    prototypes: Array
    alive: Array  # The mask of the places in use.


class _Search(NamedTuple):
    now: _Centres
    best: _Centres
    best_error: Array
    depth: Array  # How many centres a breath adds.
    failures: Array
    steps: Array


@partial(jax.jit, static_argnames="spherical")
def search(
    key: Array, prototypes: Array, active: Array, data: Batch, relocate: bool, spherical: bool
) -> Array:
    """Better places for the first ``active`` centres. Without ``relocate`` they only settle.

    On large data the search runs on an importance sample, for at most some fifty passes' worth.
    """
    (n, features), k = data.x.shape, len(prototypes)
    size = min(max(n // 4, 4096, 32 * k), max(2**16, 1024 * k))
    if 2 * size <= n:
        distance = nearest(data.x, prototypes, units.first(active, k)).distance
        data = seeding.importance_sample(key, data, distance, size)
    x, _, weight = unpack(data, features, prototypes.dtype)
    most_steps = min(max(50 * n // len(x), 10**10 // (len(x) * k * (features + 16))), 2000)
    slots = jnp.arange(k + _first_depth(k))
    usable = slots < active + _first_depth(active)

    def half_breath(search: _Search) -> _Search:
        alive = search.now.alive
        is_out = alive.sum() == active
        tol = jnp.where(is_out, _SETTLED_OUT, _SETTLED_IN)
        prototypes, stats, usefulness, steps = _settle(search.now, x, weight, tol, spherical)
        error = stats.error.sum()
        failed = is_out & ~(error < (1 - _WORTHWHILE) * search.best_error)
        best, best_error = jax.tree.map(
            partial(jnp.where, is_out & (error < (1 - _ROUNDING) * search.best_error)),
            (_Centres(prototypes, alive), error),
            (search.best, search.best_error),
        )
        depth = jnp.where(failed, (2 * search.depth + 1) // 3, search.depth)

        free = usable & ~alive
        added = is_out & free & (_rank(free.astype(x.dtype)) < depth)
        bits = noise.bits(slots.shape, noise.seed(key), search.steps)
        luck = jnp.where(search.failures > 1, (bits >> 24) + 1, 1).astype(x.dtype)
        # Directions from the data waste nothing on columns that hardly vary.
        offset = 0.1 * normalize(x[bits % len(x)] - prototypes)
        prototypes = split(prototypes, stats, added, stats.error * (luck / 256) ** 2, offset)
        removed = ~is_out & (_uselessness_rank(prototypes, alive, usefulness) < depth)
        now = _Centres(prototypes, (alive | added) & ~removed)
        return _Search(now, best, best_error, depth, search.failures + failed, search.steps + steps)

    def going(search: _Search) -> Array:
        hopeful = relocate & (search.failures < _MOST_FAILURES) & (search.best_error > 0)
        return (search.steps == 0) | (hopeful & (search.steps < most_steps))

    start = _Centres(prototypes[slots % active], slots < active)
    worst, zero = jnp.array(jnp.inf, x.dtype), jnp.int32(0)
    first = _Search(start, start, worst, _first_depth(active), zero, zero)
    best = lax.while_loop(going, half_breath, first).best
    found = best.prototypes[lax.top_k(best.alive.astype(x.dtype), k)[1]]
    return jnp.where(units.first(active, k)[:, None], found, prototypes)


def split(
    prototypes: Array, stats: Statistics, movers: Array, priority: Array, offset: Array
) -> Array:
    """Put each of the ``movers`` just beside a centre of high priority, to take half its rows.

    ``offset`` says where, in radii of that centre's cluster.
    """
    hosts = jnp.maximum(jnp.sum(priority > 0), 1)
    host = lax.top_k(priority, len(movers))[1][_rank(movers.astype(prototypes.dtype)) % hosts]
    radius = jnp.sqrt(lax.stop_gradient(divide(stats.error, stats.count)))[host]
    return jnp.where(movers[:, None], prototypes[host] + radius[:, None] * offset, prototypes)


def revive(prototypes: Array, stats: Statistics, empty: Array, step: Array) -> Array:
    """Split the clusters of largest error with the ``empty`` centres, in random directions."""
    offset = (2 * noise.uniform(prototypes.shape, step) - 1) / prototypes.shape[1]
    return split(prototypes, stats, empty, stats.error, offset.astype(prototypes.dtype))


def _settle(
    centres: _Centres, x: Array, weight: Array, tol: Array, spherical: bool
) -> tuple[Array, Statistics, Array, Array]:
    """Take Lloyd's steps. A centre's usefulness is the error that losing it would add."""
    k, features = centres.prototypes.shape
    penalty = jnp.where(centres.alive, 0, jnp.inf).astype(x.dtype)

    def step(loop: Any) -> Any:
        (prototypes, _, _, steps), _ = loop

        def of_tile(x: Array, weight: Array) -> tuple[Statistics, Array]:
            winner, upper, lower = contest(x, prototypes, penalty)
            loss = jnp.where(weight > 0, weight * jnp.maximum(lower.min(1) - upper, 0), 0)
            return units.statistics(x, weight, winner, prototypes), unit_sums(loss, winner, k)

        stats, usefulness = sum_tiles(of_tile, x, weight, tile_size(scratch(k, features)))
        moved = prototypes + divide(stats.deviation, stats.count[:, None])
        moved = normalize(moved) if spherical else moved
        gain = jnp.sum(stats.count[:, None] * (moved - prototypes) ** 2)
        going = (gain > tol * stats.error.sum()) & (steps + 1 < _STEPS_TO_SETTLE)
        return (moved, stats, usefulness, steps + 1), going

    blank = Statistics.zeros(centres.prototypes)
    start = (centres.prototypes, blank, blank.count, jnp.int32(0)), True
    return lax.while_loop(lambda loop: loop[1], step, start)[0]


def _uselessness_rank(prototypes: Array, alive: Array, usefulness: Array) -> Array:
    """The order in which to remove centres."""
    k = len(alive)
    order = _rank(-usefulness)
    # Each of two close neighbours is useless only while the other stays.
    neighbour = nearest(prototypes, prototypes, alive, second=True).second_index
    spared = jnp.zeros(k, bool).at[neighbour].max(alive & (order < order[neighbour]))
    return _rank(-jnp.where(alive, order + k * spared, 2 * k).astype(usefulness.dtype))


def _first_depth(k: Any) -> Any:
    return 2 + k // 8


def _rank(values: Array) -> Array:
    """Each value's place from the largest down, ties in order."""
    order = lax.top_k(values, len(values))[1]
    return jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
