"""Move centres from where they are least useful to where the error is.

The search follows Fritzke's "Breathing k-means" (2020). Breathe in: add centres to the clusters of
largest error, and settle. Breathe out: remove as many of the least useful, and settle. After a
breath that does not help, the next is shallower and less predictable. The best centres are kept.

It is itself a batch rule: Lloyd's step, and half a breath whenever the centres have settled.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import coreset, seeding, units
from ujax.competitive.kmeans import rule
from ujax.competitive.kmeans.splitting import rank, split
from ujax.competitive.units import Statistics
from ujax.core import cells, passes
from ujax.core.batch import Batch, batch_update, unpack, usual_length
from ujax.core.loops import converge
from ujax.core.source import Source
from ujax.core.struct import Struct, static
from ujax.core.tracing import namespace, select
from ujax.numerics import noise
from ujax.numerics.contest import contest, field, squared_distance, tile_rows
from ujax.numerics.sums import divide, normalize, unit_sums
from ujax.numerics.tiles import map_tiles

# As shares of the error: the gain of a step that ends each half of a breath, and of a good breath.
_SETTLED_IN, _SETTLED_OUT, _WORTHWHILE = 5e-4, 3e-5, 1e-3
_ROUNDING = 1e-5
_MOST_FAILURES = 8
_STEPS_TO_SETTLE = 25
_MOST_STEPS = 2000
_LANDMARKS = 32


class _Centres(NamedTuple):
    prototypes: Array
    alive: Array  # The mask of the places in use.


class _Counts(NamedTuple):
    seed: Array
    active: Array
    budget: Array  # No breath begins after so many steps.
    depth: Array  # How many centres a breath adds.
    failures: Array
    steps: Array
    settling: Array  # The steps since the last half of a breath.


class _Search(Struct):
    now: _Centres
    best: _Centres
    best_error: Array
    added: Any  # The mask of the centres that the last breath added.
    counts: Array  # The `_Counts`, as one array so that one kernel updates them.
    rows: Batch  # A few of the data's, to split along or to jump to.
    metric: units.Metric = static()


def search(key: Array, state: rule.State, data: Source, relocate: bool) -> rule.State:
    """Better places for the active centres. Without ``relocate`` they only settle.

    On large data the search runs on a coreset, for at most some fifty passes' worth, and what it
    finds is kept only if it is also better on all the rows.
    """
    k, few = len(state.prototypes), data
    quarter = 1 << max(len(data) // 3, 1).bit_length() - 1  # Or so, at a length with no padding.
    size = usual_length(min(max(quarter, 4096, 32 * k), max(2**16, 1024 * k)))
    xp = namespace(state, key)
    start, active = xp.asarray(state.prototypes), xp.asarray(state.hyper.active)
    if 2 * size <= len(data):
        seen = seeding.as_seen(state.metric, data, size)
        few = coreset.draw(key, seen, start, size, np.arange(k) < active)
    affordable = max(50 * len(data) // len(few), 10**10 // (len(few) * k * (data.features + 16)))
    budget, seed = relocate * min(affordable, _MOST_STEPS), noise.seed(key) >> 1
    counts = xp.asarray([seed, active, budget, _first_depth(active), 0, 0, 0], np.int32)

    slots, worst = np.arange(k + _first_depth(k)), data.dtype.type(np.inf)
    centres = _Centres(start[slots % active], slots < active)
    first = _Search(centres, centres, worst, slots < 0, counts, _landmarks(few), state.metric)
    steps = _MOST_STEPS + 2 * _STEPS_TO_SETTLE
    best = converge(_update, first, few, max_steps=steps, tol=0, progress=False)[0].best

    xp = namespace(best)
    found = xp.asarray(best.prototypes)[xp.argsort(~xp.asarray(best.alive), stable=True)[:k]]
    found = xp.where((slots[:k] < active)[:, None], found, start)
    moved = state.replace(prototypes=cells.placed(found))
    return moved if few is data else select(error(moved, data) < error(state, data), moved, state)


def _landmarks(data: Source) -> Batch:
    """Rows from all over, and as many of those that are farthest out."""
    rows = data.whole()
    xp, spread = namespace(rows), np.linspace(0, len(data) - 1, _LANDMARKS, dtype=int)
    weight = xp.ones(len(data), data.dtype) if rows.weight is None else rows.weight
    x = xp.where(weight[:, None] > 0, rows.x, 0)
    apart = x - xp.median(x[spread], axis=0, keepdims=True)
    farthest = coreset.highest(xp.einsum("ij,ij->i", apart, apart), min(_LANDMARKS, len(data)))
    chosen = xp.concatenate([spread, farthest[np.arange(_LANDMARKS) % len(farthest)]])
    return Batch(x[chosen], None, weight[chosen])


def error(state: rule.State, data: Source) -> Any:
    """The weighted sum of squared distances."""
    return passes.total(rule.statistics, state, data).error.sum()


def _statistics(search: _Search, batch: Batch) -> tuple[Statistics, Array]:
    """Those of k-means, and each centre's usefulness: the error that losing it would add."""
    prototypes, alive = search.now
    x, _, weight = unpack(batch, prototypes.shape[1], prototypes.dtype)
    x, weight = units.inputs(search.metric, x, weight)
    rivals = field(prototypes, jnp.where(alive, 0, jnp.inf).astype(x.dtype))

    def winner_and_gap(x: Array) -> tuple[Array, Array]:
        winner, upper, lower = contest(x, rivals)
        return winner, jnp.maximum(lower.min(0) - upper, 0)

    winner, gap = map_tiles(winner_and_gap, x, tile_rows(*prototypes.shape))
    usefulness = unit_sums(jnp.where(weight > 0, weight * gap, 0), winner, len(alive))
    return units.sums(x, weight, winner, prototypes), usefulness


def _apply(search: _Search, sums: tuple[Statistics, Array]) -> tuple[_Search, dict[str, Array]]:
    (prototypes, alive), stats, counts = search.now, sums[0], _Counts(*search.counts)
    moved = prototypes + divide(stats.deviation, stats.count[:, None])
    moved = normalize(moved) if search.metric == "cosine" else moved
    gain = jnp.sum(stats.count[:, None] * (moved - prototypes) ** 2)
    tol = jnp.where(alive.sum() == counts.active, _SETTLED_OUT, _SETTLED_IN)
    is_moving = (gain > tol * stats.error.sum()) & (counts.settling + 1 < _STEPS_TO_SETTLE)
    counts = counts._replace(steps=counts.steps + 1, settling=counts.settling + 1)
    search = search.replace(now=_Centres(moved, alive), counts=jnp.stack(counts))
    search, going = lax.cond(
        is_moving, lambda search, _: (search, True), _half_breath, search, sums
    )
    return search, {"change": going}


_update = batch_update(_statistics, _apply)


def _half_breath(search: _Search, sums: tuple[Statistics, Array]) -> tuple[_Search, Array]:
    """Judge centres that have settled, then add some or remove some. Also says whether to go on."""
    (prototypes, alive), (stats, usefulness), counts = search.now, sums, _Counts(*search.counts)
    error, is_out = stats.error.sum(), alive.sum() == counts.active
    failed = is_out & ~(error < (1 - _WORTHWHILE) * search.best_error)
    best, best_error = select(
        is_out & (error < (1 - _ROUNDING) * search.best_error),
        (search.now, error),
        (search.best, search.best_error),
    )
    depth = jnp.where(failed, (2 * counts.depth + 1) // 3, counts.depth)

    free = ~alive & (jnp.arange(len(alive)) < counts.active + _first_depth(counts.active))
    added = is_out & free & (rank(free) < depth)
    bits = noise.bits(alive.shape, counts.seed, counts.steps)
    luck = jnp.where(counts.failures > 1, (bits >> 24) + 1, 1).astype(error.dtype)
    # Directions from the data waste nothing on columns that hardly vary.
    rows, weight = units.inputs(search.metric, search.rows.x, search.rows.weight)
    offset = 0.1 * normalize(rows[bits % _LANDMARKS] - prototypes)
    # No split would reach a lone far row, so one centre goes straight to it.
    apart = squared_distance(rows[:, None], prototypes[None])
    cost = weight * jnp.where(alive[None], apart, jnp.inf).min(1)
    jumps = added & (rank(free) == depth - 1) & (cost.max() > stats.error.max() / 16)
    jumps &= counts.failures % 2 == 0
    prototypes = split(prototypes, stats, added, stats.error * (luck / 256) ** 2, offset)
    prototypes = jnp.where(jumps[:, None], rows[cost.argmax()][None], prototypes)
    # The least useful is often the one just added. After a few failures it must stay, and the
    # search walks on from a worse place, to come down somewhere else.
    is_kept = search.added & (counts.failures > 1) & (counts.failures % 3 != 1)
    judged = jnp.where(is_kept, jnp.inf, usefulness)
    removed = ~is_out & (_uselessness_rank(prototypes, alive, judged) < depth)

    counts = counts._replace(depth=depth, failures=counts.failures + failed, settling=jnp.int32(0))
    going = (counts.failures < _MOST_FAILURES) & (best_error > 0) & (counts.steps < counts.budget)
    # A new centre gains at most its cluster's error, and losing one costs at least half its use.
    going &= ~is_out | (jnp.where(alive, usefulness, jnp.inf).min() <= 2 * stats.error.max())
    now = _Centres(prototypes, (alive | added) & ~removed)
    return search.replace(
        now=now, added=added, best=best, best_error=best_error, counts=jnp.stack(counts)
    ), going


def _uselessness_rank(prototypes: Array, alive: Array, usefulness: Array) -> Array:
    """The order in which to remove centres."""
    k, order = len(alive), rank(-usefulness)

    def nearest_other(unit: Array) -> Array:
        apart = jnp.sum((prototypes - prototypes[unit][None]) ** 2, axis=1)
        return jnp.argmin(jnp.where(alive & (jnp.arange(k) != unit), apart, jnp.inf))

    # Each of two close neighbours is useless only while the other stays.
    neighbour = lax.map(nearest_other, jnp.arange(k), batch_size=max(2**22 // prototypes.size, 1))
    spared = (
        (neighbour[:, None] == jnp.arange(k)[None])
        & alive[:, None]
        & (order[:, None] < order[None])
    ).any(0)
    return rank(-jnp.where(alive, order + k * spared, 2 * k))


def _first_depth(k: Any) -> Any:
    return 2 + k // 8
