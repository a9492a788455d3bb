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
from ujax.core import cores, passes
from ujax.core.batch import Batch, BatchRule, Total, usual_length
from ujax.numerics.contest import contest, field, group_size, grouped, tile_rows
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
        length = usual_length(rows)
        shares = cores.results(
            lambda first: data.block(first, length, rows), range(0, len(data), rows)
        )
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
            margin=full(rows, groups),
            travel=(full(k), full(groups)),
            centres=full(k, features) + np.asarray(state.prototypes),
            members=full(k, dtype=np.int32),
            stats=Statistics(full(k), full(k, features), full(k)),
            peak=full(2, k),
        )


def _grouping(k: int, features: int) -> tuple[int, int]:
    """How many centres compete as a group, and how many such groups share a margin."""
    wanted = max(min(k * features // _CELLS_A_GROUP, max(features, 8)), 1)
    size = min(group_size(k, features), 1 << (math.ceil(k / min(wanted, 8)) - 1).bit_length())
    return size, math.ceil(math.ceil(k / size) / wanted)


@partial(cores.program, donate_argnums=1)
def _step(state: State, tracked: _Tracked, share: Batch) -> tuple[_Tracked, Statistics]:
    tracked = _follow(state.prototypes, tracked)
    winner, margin, moves = _reassign(state, tracked, share)
    members, stats = _transfer(state, tracked, share, winner, moves)
    stats = _cleared(members == 0, stats._replace(error=jnp.maximum(stats.error, 0)))
    peak = jnp.maximum(tracked.peak, jnp.stack([stats.count, stats.error]))
    return tracked._replace(
        winner=winner, margin=margin, members=members, stats=stats, peak=peak
    ), stats


def _follow(centres: Array, tracked: _Tracked) -> _Tracked:
    """Take the sums about the new centres, and note how far those have moved."""
    move, (count, deviation, error) = centres - tracked.centres, tracked.stats
    length = jnp.sum(move**2, axis=1)
    error = error - 2 * jnp.sum(move * deviation, axis=1) + count * length
    stats = Statistics(count, deviation - count[:, None] * move, error)
    # In a sum that has shrunk a lot the corrections have cancelled.
    afresh = (tracked.peak > _CANCELLED * jnp.stack([count, error])).any(0)
    members, stats, peak = _cleared(afresh, (tracked.members, stats, tracked.peak.T))

    moved, upward = jnp.sqrt(length) * (1 + 1e-5), 1 + 2 * jnp.finfo(move.dtype).eps
    fastest = grouped(moved, math.prod(_grouping(*move.shape)), 0).max(1)
    travel = (tracked.travel[0] + moved) * upward, (tracked.travel[1] + fastest) * upward
    return tracked._replace(
        travel=travel, centres=centres, members=members, stats=stats, peak=peak.T
    )


def _reassign(state: State, tracked: _Tracked, share: Batch) -> tuple[Array, Array, Array]:
    """The winners and margins, and the rows that the sums must take up."""
    (own, rival), (size, merged) = tracked.travel, _grouping(*state.prototypes.shape)
    centres = field(
        state.prototypes, jnp.where(state.competing, 0, jnp.inf).astype(own.dtype), size
    )
    limit = jnp.append(jnp.where(tracked.members > 0, own, jnp.inf), jnp.inf)
    least = jnp.min(tracked.margin - rival[None], axis=1)
    stale = (least <= take(limit, tracked.winner)) & (share.weight > 0)

    def look(kept: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        x, _ = units.inputs(state.metric, take(share.x, rows), jnp.ones(len(rows), own.dtype))
        winner, upper, lower = contest(x, centres)
        lower = grouped(lower, merged, np.inf).min(1)
        gap = jnp.sqrt(jnp.maximum(lower, 0)) - jnp.sqrt(upper)[None]
        fresh = (gap + take(own, winner)[None] + rival[:, None]) * (1 - 4 * jnp.finfo(x.dtype).eps)
        return kept[0].at[rows].set(winner, mode="drop"), kept[1].at[rows].set(fresh.T, mode="drop")

    tile = min(tile_rows(*state.prototypes.shape), 1024)
    winner, margin = marked(stale, tile, look, (tracked.winner, tracked.margin))
    is_counted = take(limit, tracked.winner) < jnp.inf
    return winner, margin, stale & ((winner != tracked.winner) | ~is_counted)


def _transfer(state: State, tracked: _Tracked, share: Batch, winner: Array, moves: Array) -> Any:
    """Put the rows that ``moves`` marks into their new sums, and take them out of their old."""
    k = len(tracked.members)

    def transfer(sums: tuple[Array, Statistics], rows: Array) -> tuple[Array, Statistics]:
        weight = jnp.where(rows < len(moves), take(share.weight, rows), 0)
        x, weight = units.inputs(state.metric, take(share.x, rows), weight)
        new, old = take(winner, rows), take(tracked.winner, rows)
        leaving = jnp.where((old < k) & (take(tracked.members, old) > 0), -weight, 0)
        sides, weights = jnp.stack([new, old]), jnp.stack([weight, leaving])

        def add(side: Array, sums: tuple[Array, Statistics]) -> tuple[Array, Statistics]:
            stats = units.statistics(x, weights[side], sides[side], state.prototypes)
            members = (
                sums[0].at[sides[side]].add(jnp.sign(weights[side]).astype(jnp.int32), mode="drop")
            )
            return members, jax.tree.map(jnp.add, sums[1], stats)

        return lax.fori_loop(0, 1 + leaving.any(), add, sums)

    return marked(
        moves, max(128, 1 << k.bit_length() >> 1), transfer, (tracked.members, tracked.stats)
    )


def _cleared(mask: Array, sums: Any) -> Any:
    return jax.tree.map(
        lambda leaf: jnp.where(mask.reshape(-1, *[1] * (leaf.ndim - 1)), 0, leaf), sums
    )
