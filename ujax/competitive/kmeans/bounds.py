"""Lloyd's step, looking only at the rows whose winner may have changed.

Each row keeps a margin for each group of centres: how much nearer its own centre is than any other
in that group. By the triangle inequality a step shrinks that margin by no more than the two centres
moved, and while all its margins are positive a row keeps its winner (Hamerly 2010; Ding et al.
2015). The sums are corrected by the rows that change hands. The result is that of the plain step.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import units
from ujax.competitive.kmeans.rule import State
from ujax.competitive.units import Statistics
from ujax.core import cells, cores, limits, passes
from ujax.core.batch import BatchRule, Total, usual_length
from ujax.core.source import Source
from ujax.numerics.contest import contest, field, group_size, grouped, tile_rows
from ujax.numerics.tiles import take

_CELLS_A_GROUP = (
    1024  # A margin repays its upkeep if it stands for so many of the centres' numbers.
)
_MOST_MARGINS = 2**24
_CANCELLED = 64  # A sum that has shrunk so many times is made afresh.


class Lloyd(BatchRule):
    """A k-means update that uses the bounds wherever the rows are in one CPU's memory."""

    def shortcut(
        self, blocks: passes.Blocks, state: State
    ) -> tuple[Total, list[np.ndarray]] | None:
        data = blocks.data
        if data.is_streamed or data.mesh is not None or jax.default_backend() != "cpu":
            return None
        bounds = _Bounds(data, state, blocks.length)
        return bounds.total, bounds.memo


class _Bounds:
    def __init__(self, data: Source, state: State, length: int):
        n, (k, features) = len(data), state.prototypes.shape
        self.length, self.weight = length, data.weight
        self.cost = passes.row_nanoseconds(state, features)
        x = cells.aligned((usual_length(n), features), data.dtype)
        cores.share(lambda at: data.copy_to(x[at : min(at + length, n)], at), range(0, n, length))
        self.x = jax.device_put(x)

        wanted = int(
            np.clip(k * features // _CELLS_A_GROUP, 1, max(_MOST_MARGINS // n, features // 8, 1))
        )
        self.size = min(group_size(k, features), 1 << (-(-k // wanted) - 1).bit_length())
        self.merged = math.ceil(math.ceil(k / self.size) / wanted)
        groups = -(-k // (self.size * self.merged))
        # A margin is stored with the travel so far added, so that steps need not rewrite it.
        self.margin = np.zeros((groups, n), data.dtype)
        self.own, self.rival = np.zeros(k + 1), np.zeros(groups)
        self.stale = n

        self.winner, self.members = np.full(n, k), np.zeros(k + 1, int)
        self.members[k] = n
        self.centres = np.array(state.prototypes, float)  # Those that the sums are taken about.
        self.sums = Statistics(np.zeros(k), np.zeros((k, features)), np.zeros(k))  # type: ignore[arg-type]
        self.peak = np.zeros((2, k))  # Each count's and error's largest since it was made afresh.
        self.memo = [self.winner, self.members, self.centres, *self.sums, self.peak]

    def total(self, _: Any, state: State) -> Statistics:
        """The statistics of all the rows."""
        n, k = len(self.winner), len(self.centres)
        self._follow(np.asarray(state.prototypes))
        work = self.stale * self.cost + self.margin.size
        shares = int(np.clip(work / passes.BLOCK_NANOSECONDS, 1, max(4 * limits.cores(), n >> 18)))
        shares = shares if shares == 1 else -(-shares // limits.cores()) * limits.cores()
        edges = np.arange(shares + 1) * n // shares
        travel = self.own.astype(state.dtype), self.rival.astype(state.dtype)
        found = cores.results(
            lambda i: self._reassign(state, travel, *edges[i : i + 2]), range(shares)
        )
        rows, old, looked_at = (np.concatenate(parts) for parts in zip(*found, strict=True))
        self.stale = looked_at.sum()

        new, left = self.winner[rows], old < k
        self.members += np.bincount(new, minlength=k + 1) - np.bincount(old, minlength=k + 1)
        sign = np.repeat(np.array([1, -1], state.dtype), [len(rows), left.sum()])
        self._add(state, np.concatenate([rows, rows[left]]), np.concatenate([new, old[left]]), sign)

        sizes = np.array([self.sums.count, self.sums.error])
        afresh = (self.peak > _CANCELLED * sizes).any(0) | (self.members[:k] == 0) & self.peak.any(
            0
        )
        if afresh.any():
            for part in (*self.sums, self.peak.T):
                part[afresh] = 0
            rows = np.flatnonzero(afresh[self.winner])
            self._add(state, rows, self.winner[rows], np.ones(len(rows), state.dtype))
        np.maximum(self.peak, [self.sums.count, self.sums.error], out=self.peak)
        return Statistics(*(part.astype(state.dtype) for part in self.sums))

    def _follow(self, prototypes: np.ndarray) -> None:
        """Take the sums about the new centres, and note how far those have moved."""
        count, deviation, error = self.memo[3:6]
        move = prototypes - self.centres
        squared = np.einsum("ij,ij->i", move, move)
        error += count * squared - 2 * np.einsum("ij,ij->i", move, deviation)
        deviation -= count[:, None] * move
        self.centres[:] = prototypes

        moved = np.sqrt(squared) * (1 + 1e-5)
        self.own[:-1] += moved
        self.rival += grouped(moved, self.size * self.merged, 0).max(1)
        # After a long way, rounding would swamp the margins.
        if self.rival.max() ** 2 * count.sum() > 1e6 * error.sum():
            self.margin[:], self.own[:], self.rival[:] = 0, 0, 0

    def _reassign(self, state: State, travel: Any, first: int, last: int) -> tuple[Any, ...]:
        """Look at a share's stale rows. Returns those that changed, and their old winners."""
        (own, rival), margin, winner = travel, self.margin[:, first:last], self.winner[first:last]
        least = margin[0] - rival[0]
        for group in range(1, len(rival)):
            np.minimum(least, margin[group] - rival[group], out=least)
        stale = np.flatnonzero(least <= own.take(winner))
        old = winner.take(stale)
        for at in range(0, len(stale), self.length):
            part = stale[at : at + self.length]
            rows = self._listed(part + first, np.int32)
            new, fresh = _search(
                state, travel, self.x, rows, np.int32(len(part)), self.size, self.merged
            )
            winner[part] = np.asarray(new)[: len(part)]
            for kept, values in zip(margin, np.asarray(fresh), strict=True):
                kept[part] = values[: len(part)]
        changed = np.flatnonzero(winner.take(stale) != old)
        return stale[changed] + first, old[changed], [len(stale)]

    def _add(self, state: State, rows: np.ndarray, unit: np.ndarray, sign: np.ndarray) -> None:
        """Add rows to the sums of their units, or with a ``sign`` of -1 take them out."""
        weight = sign if self.weight is None else sign * self.weight[rows]

        def of_block(first: int) -> Any:
            at = slice(first, first + self.length)
            lists = self._listed(rows[at], np.int32), self._listed(unit[at], np.int32)
            shares = self._listed(weight[at], weight.dtype)
            return jax.tree.map(
                np.asarray, _sums(state, self.x, *lists, shares, np.int32(len(rows[at])))
            )

        def add(stats: Statistics) -> None:
            for whole, part in zip(self.memo[3:6], stats, strict=True):
                whole += part

        cores.share(of_block, range(0, len(rows), self.length), add)

    def _listed(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        """The values in a list of the usual length, with zeros to the end of their last tile."""
        room = cells.aligned((self.length,), dtype)
        room[: len(values)], room[len(values) : len(values) + 4096] = values, 0
        return room


@partial(cores.program, static_argnums=(5, 6))
def _search(
    state: State, travel: Any, x: Array, rows: Array, count: Array, size: int, merged: int
) -> tuple[Array, Array]:
    """The winners and margins of the first ``count`` of some ``rows``."""
    (own, rival), tile = travel, min(tile_rows(*state.prototypes.shape), len(rows))
    centres = field(state.prototypes, jnp.where(state.competing, 0, jnp.inf).astype(x.dtype), size)

    def of_tile(i: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        part = take(x, lax.dynamic_slice_in_dim(rows, i * tile, tile))
        part, _ = units.inputs(state.metric, part, jnp.ones(tile, x.dtype))
        winner, upper, lower = contest(part, centres)
        lower = grouped(lower, merged, np.inf).min(1)
        gap = jnp.sqrt(jnp.maximum(lower, 0)) - jnp.sqrt(upper)[None]
        fresh = (gap + take(own, winner)[None] + rival[:, None]) * (1 - 8 * jnp.finfo(x.dtype).eps)
        put = lax.dynamic_update_slice_in_dim
        return put(found[0], winner, i * tile, 0), put(found[1], fresh, i * tile, 1)

    blank = jnp.empty_like(rows), jnp.empty((len(rival), len(rows)), x.dtype)
    return lax.fori_loop(0, -(-count // tile), of_tile, blank)


@cores.program
def _sums(
    state: State, x: Array, rows: Array, unit: Array, weight: Array, count: Array
) -> Statistics:
    """The statistics of the first ``count`` of some ``rows``, each for a given ``unit``."""
    tile = min(max(256, 1 << len(state.prototypes).bit_length()), 4096, len(rows))

    def add(i: Array, sums: Statistics) -> Statistics:
        at, winner, share = (
            lax.dynamic_slice_in_dim(a, i * tile, tile) for a in (rows, unit, weight)
        )
        part, counted = units.inputs(state.metric, take(x, at), jnp.abs(share))
        stats = units.statistics(part, jnp.sign(share) * counted, winner, state.prototypes)
        return jax.tree.map(jnp.add, sums, stats)

    return lax.fori_loop(0, -(-count // tile), add, Statistics.zeros(state.prototypes))
