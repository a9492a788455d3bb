"""Lloyd's step, looking only at the rows whose winner may have changed.

Each row keeps a margin for each group of centres: how much nearer its own centre is than any other
in that group. By the triangle inequality a step shrinks that margin by no more than the two centres
moved, and while all its margins are positive a row keeps its winner (Hamerly 2010; Ding et al.
2015). The sums are corrected by the rows that change hands. The result is that of the plain step.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from ujax.competitive import units
from ujax.competitive.units import Statistics
from ujax.core import loops, validation
from ujax.core.batch import Batch, Update, batch_parts
from ujax.core.driver import History
from ujax.core.rows import Rows
from ujax.core.schedules import as_pytree
from ujax.numerics.contest import FEW_FEATURES, contest, deal, fewest_groups, scratch
from ujax.numerics.sums import unit_sums
from ujax.numerics.tiles import for_marked, take, tile_size

_MOST_MARGINS = 2**24
_BYTES_A_ROW = 40  # A winner and a margin, in the copies that a loop holds.


class Sums(NamedTuple):
    members: Array  # Rows a centre, counted exactly.
    stats: Statistics


class Tracked(NamedTuple):
    """A k-means state, with what is remembered about the rows."""

    state: Any
    winner: Array
    margin: Array  # Rows x groups, plus the travel so far, so that steps need not rewrite it.
    travel: tuple[Array, Array]  # How far each centre, and the fastest of each group, has moved.
    sums: Sums
    peak: Array  # Each centre's largest count and error since its sums were made afresh, or 0.


def pays(state: Any, data: Batch) -> bool:
    """Whether the bounds save more than they cost, to compile and to keep."""
    (rows, features), k = data.x.shape, len(state.prototypes)
    is_at_hand = not isinstance(data.x, Rows) and not validation.is_traced(state, data)
    if not is_at_hand or jax.default_backend() != "cpu":
        return False
    is_large = rows >= 10_000 and rows * k * (features + 16) >= 2**22
    return is_large and rows * _BYTES_A_ROW <= data.x.nbytes + 4e8


def converge(
    update: Update, state: Any, data: Batch, monitor: Any = None, **options: Any
) -> tuple[Any, History]:
    """`ujax.converge` for a k-means ``update``."""
    _, apply = batch_parts(update)  # type: ignore[misc]
    if monitor is not None:
        monitor = Partial(_watch, as_pytree(monitor))
    update, tracked = Partial(_step, Partial(apply)), _track(state, len(data.x))
    tracked, history = loops.converge(update, tracked, data, monitor=monitor, **options)
    return tracked.state, history


def _watch(monitor: Any, tracked: Tracked) -> Any:
    return monitor(tracked.state)


@partial(jax.jit, static_argnames="rows")
def _track(state: Any, rows: int) -> Tracked:
    """Begin with every row in doubt."""
    k, features = state.prototypes.shape
    kept_groups = _groups(rows, k, features)[1]
    return Tracked(
        state,
        winner=jnp.full(rows, k, jnp.int32),
        margin=jnp.zeros((rows, kept_groups), state.dtype),
        travel=(jnp.zeros(k, state.dtype), jnp.zeros(kept_groups, state.dtype)),
        sums=Sums(jnp.zeros(k, jnp.int32), Statistics.zeros(state.prototypes)),
        peak=jnp.zeros((2, k), state.dtype),
    )


def _step(apply: Update, tracked: Tracked, data: Batch) -> tuple[Tracked, Any]:
    winner, margin, (members, stats) = _reassign(tracked, data)
    stats = _clear(members == 0, stats._replace(error=jnp.maximum(stats.error, 0)))
    state, info = apply(tracked.state, stats)

    move = state.prototypes - tracked.state.prototypes
    length = jnp.sum(move**2, axis=1)
    error = stats.error - 2 * jnp.sum(move * stats.deviation, axis=1) + stats.count * length
    peak = jnp.maximum(tracked.peak, jnp.stack([stats.count, stats.error]))
    stats = Statistics(stats.count, stats.deviation - stats.count[:, None] * move, error)

    # In a sum that has shrunk a lot the corrections have cancelled, so it is made afresh.
    afresh = (peak > 64 * jnp.stack([stats.count, stats.error])).any(0)
    sums, peak = _clear(afresh, Sums(members, stats)), jnp.where(afresh[None], 0, peak)

    moved = fastest = jnp.sqrt(length) * (1 + 1e-5)
    for groups in _groups(len(winner), *move.shape):
        fastest = deal(fastest, groups, 0).max(0)
    upward = 1 + 2 * jnp.finfo(moved.dtype).eps
    travel = (tracked.travel[0] + moved) * upward, (tracked.travel[1] + fastest) * upward
    return Tracked(state, winner, margin, travel, sums, peak), info


def _reassign(tracked: Tracked, data: Batch) -> tuple[Array, Array, Sums]:
    prototypes = tracked.state.prototypes
    n, (k, features) = len(data.x), prototypes.shape
    groups, kept_groups = _groups(n, k, features)
    # Small tiles waste less when few rows are stale, but a product needs rows to repay its threads.
    size = max(n // 32, 1024 if features <= FEW_FEATURES else min(n // 8, 8192)) // 32 * 32
    size = min(size, tile_size(scratch(k, features)))
    penalty = jnp.where(tracked.state.competing, 0, jnp.inf).astype(prototypes.dtype)
    counted, (own, rival) = jnp.append(tracked.peak[0] > 0, False), tracked.travel

    def look(kept: tuple[Array, Array, Sums], rows: Array) -> tuple[Array, Array, Sums]:
        winner, margin, sums = kept
        x, old = take(data.x, rows), take(winner, rows)
        new, upper, lower = contest(x, prototypes, penalty, groups=groups)
        lower = deal(lower.T, kept_groups, jnp.inf).min(0).T
        # The floor keeps the margins finite: a row that is in doubt has an infinite upper bound.
        gap = jnp.maximum(jnp.sqrt(jnp.maximum(lower, 0)) - jnp.sqrt(upper)[:, None], 0)
        fresh = (gap + take(own, new)[:, None] + rival[None]) * (1 - 4 * jnp.finfo(x.dtype).eps)

        def transfer(sums: Sums, slots: Array) -> Sums:
            weight = (slots < size).astype(x.dtype)
            if data.weight is not None:
                weight *= take(data.weight, take(rows, slots))
            joins, leaves = take(new, slots), take(old, slots)
            for unit, share in ((joins, weight), (leaves, jnp.where(counted[leaves], -weight, 0))):
                members = unit_sums(jnp.sign(share).astype(jnp.int32), unit, k)
                stats = units.statistics(take(x, slots), share, unit, prototypes)
                sums = jax.tree.map(jnp.add, sums, Sums(members, stats))
            return sums

        changed = (rows < n) & ((new != old) | ~counted[old])
        sums = for_marked(changed, max(size // 16, 1), transfer, sums)
        # Adding the difference orders the write after the read, which spares XLA a copy.
        winner = winner.at[rows].add(new - old, mode="drop")
        return winner, margin.at[rows].set(fresh, mode="drop"), sums

    limit = jnp.where(counted, jnp.append(own, 0), jnp.inf)
    stale = jnp.min(tracked.margin - rival[None], axis=1) <= take(limit, tracked.winner)
    return for_marked(stale, size, look, (tracked.winner, tracked.margin, tracked.sums))


def _groups(rows: int, k: int, features: int) -> tuple[int, int]:
    """How many groups compete, and how many there is room to keep margins for.

    Small groups spare more rows, which pays for their upkeep when rows are wide.
    """
    fewest = fewest_groups(k, features)
    if features <= FEW_FEATURES or (k < 16 and features < 128):
        return fewest, 1
    groups = min(k, max(fewest, 16, k * features // 1024 // 8 * 8))
    # Once groups must share margins they spare fewer rows, and are worth less room.
    return groups, groups if groups * rows <= _MOST_MARGINS else max(1, _MOST_MARGINS // 4 // rows)


def _clear(mask: Array, sums: Any) -> Any:
    return jax.tree.map(
        lambda leaf: jnp.where(mask.reshape(-1, *[1] * (leaf.ndim - 1)), 0, leaf), sums
    )
