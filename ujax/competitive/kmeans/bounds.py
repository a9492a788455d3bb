"""Lloyd's step, looking only at the rows whose winner may have changed.

Each row keeps a margin for each group of centres: how much nearer its own centre is than any other
in that group. By the triangle inequality a step shrinks that margin by no more than the two centres
moved, and while all its margins are positive a row keeps its winner (Hamerly 2010; Ding et al.
2015). The sums are corrected by the rows that change hands. The result is that of the plain step.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import units
from ujax.competitive.kmeans.rule import State
from ujax.competitive.units import Statistics
from ujax.core import cells, cores, passes
from ujax.core.batch import BatchRule, Total, usual_length
from ujax.numerics.contest import Field, contest, field, group_size, grouped, is_direct, tile_rows
from ujax.numerics.tiles import marked, take

# A margin repays its upkeep if it stands for so many of the centres' numbers.
_CELLS_A_GROUP = 1024
# Steps get much shorter than plain ones, so shares are larger than blocks.
_SHARE_NANOSECONDS = 1e7
_CANCELLED = 64  # A sum that has shrunk so many times is made afresh.


class Lloyd(BatchRule):
    """A k-means update that uses the bounds wherever the rows are in one CPU's memory."""

    def shortcut(self, blocks: passes.Blocks, state: State) -> tuple[Total, list[Any]] | None:
        data = blocks.data
        if data.is_streamed or data.mesh is not None or jax.default_backend() != "cpu":
            return None
        rows = -(-len(data) // _share_count(state, len(data)))
        tile = tile_rows(*state.prototypes.shape)
        length = -(-usual_length(rows) // tile) * tile

        def lay_out(first: int) -> _Share:
            block, columns = data.block(first, length, rows), None
            # Looking at every row is then as cheap as keeping margins.
            if is_direct(*state.prototypes.shape):
                columns = cells.filled(block.x.reshape(-1, tile, data.features).mT, data.dtype)
            return jax.device_put(_Share(block.x, block.weight, columns, np.int32(rows)))

        shares = cores.results(lay_out, range(0, len(data), rows))
        memo = [_Tracked.start(state, length) for _ in shares]

        def total(_: Any, state: State) -> Statistics:
            def of_share(i: int) -> Statistics:
                memo[i], stats = _step(state, memo[i], shares[i])
                return stats

            if len(shares) == 1:
                return of_share(0)
            return passes.add_in_order([(of_share, len(shares))])

        return total, memo


def _share_count(state: State, rows: int) -> int:
    """A power of two. Each share pays for laying out the centres, so it needs many rows."""
    work = rows * passes.row_nanoseconds(state, state.features) / _SHARE_NANOSECONDS
    pairs = min(work / 2, rows / len(state.prototypes) / 64, 31)
    return 1 if work < 1 / 8 else 2 << int(pairs).bit_length()


class _Share(NamedTuple):
    x: Array
    weight: Array
    columns: Array | None  # The same rows as tiles x features x rows, if every step reads them all.
    rows: Any  # How many are not padding, at most.


class _Tracked(NamedTuple):
    """What is remembered about a share of the rows."""

    winner: Array
    margin: Array  # Rows x groups, plus the travel so far, so that steps need not rewrite it.
    travel: tuple[Array, Array]  # How far each centre, and the fastest of each group, has moved.
    centres: Array  # Those that the sums are taken about.
    members: Array  # Rows a centre, counted exactly.
    stats: Statistics
    peak: Array  # Each centre's largest count and error since its sums were made afresh, or 0.

    @staticmethod
    def start(state: State, rows: int) -> "_Tracked":
        """Every row in doubt."""
        k, features = state.prototypes.shape
        groups = math.ceil(k / math.prod(_grouping(k, features)))

        def full(*shape: int, value: int = 0, dtype: Any = state.dtype) -> Any:
            return np.full(shape, value, dtype)

        return _Tracked(
            winner=full(rows, value=k, dtype=np.int32),
            margin=full(0 if is_direct(k, features) else rows, groups),
            travel=(full(k), full(groups)),
            centres=full(k, features) + np.asarray(state.prototypes),
            members=full(k, dtype=np.int32),
            stats=Statistics(full(k), full(k, features), full(k)),
            peak=full(k, 2),
        )


def _grouping(k: int, features: int) -> tuple[int, int]:
    """How many centres compete as a group, and how many such groups share a margin."""
    wanted = max(min(k * features // _CELLS_A_GROUP, max(features, 8)), 1)
    size = min(group_size(k, features), 1 << (math.ceil(k / min(wanted, 8)) - 1).bit_length())
    return size, math.ceil(math.ceil(k / size) / wanted)


@partial(cores.program, donate_argnums=1)
def _step(state: State, tracked: _Tracked, share: _Share) -> tuple[_Tracked, Statistics]:
    def is_due(loop: tuple[_Tracked, Any]) -> Array:
        return loop[1] | _has_cancelled(loop[0].peak, loop[0].stats).any()

    def once(loop: tuple[_Tracked, Any]) -> tuple[_Tracked, Any]:
        return _reassign(state, _follow(state.prototypes, loop[0]), share), np.False_

    tracked = lax.while_loop(is_due, once, (tracked, np.True_))[0]
    return tracked, tracked.stats


def _has_cancelled(peak: Array, stats: Statistics) -> Array:
    """In a sum that has shrunk a lot, the corrections have cancelled."""
    return (peak > _CANCELLED * jnp.stack([stats.count, stats.error], axis=1)).any(1)


def _reassign(state: State, old: _Tracked, share: _Share) -> _Tracked:
    barred = jnp.where(state.competing, 0, jnp.inf).astype(state.dtype)
    if share.columns is not None:
        new = _look_at_all(state, old, share.columns, share.rows, field(state.prototypes, barred))
    else:
        size = _grouping(*state.prototypes.shape)[0]
        new = _look_at_stale(state, old, share, field(state.prototypes, barred, size))
    members, stats = _transfer(state, old, share, new.winner)
    stats = _cleared(members == 0, stats._replace(error=jnp.maximum(stats.error, 0)))
    peak = jnp.maximum(old.peak, jnp.stack([stats.count, stats.error], axis=1))
    return new._replace(members=members, stats=stats, peak=peak)


def _follow(centres: Array, tracked: _Tracked) -> _Tracked:
    """Take the sums about the new centres, and note how far those have moved."""
    move, (count, deviation, error) = centres - tracked.centres, tracked.stats
    length = jnp.sum(move**2, axis=1)
    error = error - 2 * jnp.sum(move * deviation, axis=1) + count * length
    stats = Statistics(count, deviation - count[:, None] * move, error)
    afresh = _has_cancelled(tracked.peak, stats)
    members, stats, peak = _cleared(afresh, (tracked.members, stats, tracked.peak))
    winner = lax.cond(
        afresh.any(),
        lambda winner: jnp.where(take(afresh, winner), len(afresh), winner),
        lambda winner: winner,
        tracked.winner,
    )
    moved, upward = jnp.sqrt(length) * (1 + 1e-5), 1 + 2 * jnp.finfo(move.dtype).eps
    fastest = grouped(moved, math.prod(_grouping(*move.shape)), 0).max(1)
    travel = (tracked.travel[0] + moved) * upward, (tracked.travel[1] + fastest) * upward
    return _Tracked(winner, tracked.margin, travel, centres, members, stats, peak)


def _look_at_all(
    state: State, old: _Tracked, columns: Array, rows: Array, centres: Field
) -> _Tracked:
    tile = columns.shape[2]

    def look(i: Array, winner: Array) -> Array:
        found = contest(units.seen(state.metric, columns[i].T), centres).index
        return lax.dynamic_update_slice_in_dim(winner, found, i * tile, 0)

    return old._replace(winner=lax.fori_loop(0, -(-rows // tile), look, old.winner))


def _look_at_stale(state: State, old: _Tracked, share: _Share, centres: Field) -> _Tracked:
    (own, rival), merged = old.travel, _grouping(*state.prototypes.shape)[1]
    least = jnp.min(old.margin - rival[None], axis=1)
    stale = (least <= take(jnp.append(own, jnp.inf), old.winner)) & (share.weight > 0)

    def look(kept: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        winner, upper, lower = contest(units.seen(state.metric, take(share.x, rows)), centres)
        lower = grouped(lower, merged, np.inf).min(1)
        gap = jnp.sqrt(jnp.maximum(lower, 0)) - jnp.sqrt(upper)[None]
        fresh = (gap + take(own, winner)[None] + rival[:, None]) * (
            1 - 4 * jnp.finfo(own.dtype).eps
        )
        return kept[0].at[rows].set(winner, mode="drop"), kept[1].at[rows].set(fresh.T, mode="drop")

    winner, margin = marked(
        stale, tile_rows(*state.prototypes.shape), look, (old.winner, old.margin)
    )
    return old._replace(winner=winner, margin=margin)


def _transfer(
    state: State, old: _Tracked, share: _Share, winner: Array
) -> tuple[Array, Statistics]:
    """Put the rows that have a new winner into its sums, and take them out of the old one's."""
    k = len(old.members)

    def transfer(sums: tuple[Array, Statistics], rows: Array) -> tuple[Array, Statistics]:
        weight = jnp.where(rows < len(winner), take(share.weight, rows), 0)
        x, weight = units.inputs(state.metric, take(share.x, rows), weight)
        sides = jnp.stack([take(winner, rows), take(old.winner, rows)])
        weights = jnp.stack([weight, jnp.where(sides[1] < k, -weight, 0)])

        def add(side: Array, sums: tuple[Array, Statistics]) -> tuple[Array, Statistics]:
            unit, weight = sides[side], weights[side]
            members = sums[0].at[unit].add(jnp.sign(weight).astype(jnp.int32), mode="drop")
            stats = units.statistics(x, weight, unit, state.prototypes)
            return members, jax.tree.map(jnp.add, sums[1], stats)

        return lax.fori_loop(0, 1 + weights[1].any(), add, sums)

    moves, size = (winner != old.winner) & (share.weight > 0), max(128, 1 << k.bit_length() >> 1)
    return marked(moves, size, transfer, (old.members, old.stats))


def _cleared(mask: Array, sums: Any) -> Any:
    def cleared(leaf: Array) -> Array:
        return jnp.where(mask.reshape(-1, *[1] * (leaf.ndim - 1)), 0, leaf)

    return jax.tree.map(cleared, sums)
