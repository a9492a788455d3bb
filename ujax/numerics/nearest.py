"""The nearest prototype to each row: the kernel under every competitive rule.

Distances come from one matrix product, |x|² - 2 x·w + |w|², which is fast but cancels. So each
comes with a bound on its rounding error, and a row whose two best prototypes lie within that
bound of each other is settled by direct differences.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.numerics.sums import dot
from ujax.numerics.tiles import for_marked, map_tiles, tile_size

# Below this many rows x prototypes x features, direct differences cost less than the machinery.
_DIRECT_WORK = 2**17
_GROUP = 16


class Nearest(NamedTuple):
    """Each row's winner and squared distance to it, and on request the same for the runner-up."""

    index: Array
    distance: Array
    second_index: Array | None = None
    second_distance: Array | None = None


@partial(jax.jit, static_argnames=("second", "missing"))
def nearest(
    x: Array,
    prototypes: Array,
    mask: Array | None = None,
    *,
    second: bool = False,
    bias: Array | None = None,
    missing: bool = False,
) -> Nearest:
    """Find each row's nearest prototype, without ever holding rows x prototypes in memory.

    The winner's true distance is within 1e-5, relative, of the best, and ties go to the lowest
    index. Gradients flow through the distances.

    Args:
        x: Rows, shape (n, features).
        prototypes: Shape (k, features).
        mask: Which units may win, shape (k,), or (n, k) for a mask a row. A row with no unit
            left gets an infinite distance.
        second: Also find the runner-up.
        bias: A handicap a unit, added to its squared distances in the contest alone.
        missing: Leave the NaN cells of ``x`` out of the distances.
    """
    if x.ndim != 2 or prototypes.ndim != 2 or x.shape[1] != prototypes.shape[1]:
        raise ValueError(
            f"x has shape {x.shape} and prototypes {prototypes.shape}. "
            "Both must be 2-D, with the same number of columns."
        )
    dtype = jnp.result_type(x, prototypes, jnp.float32)
    prototypes = prototypes.astype(dtype)
    k, features = prototypes.shape
    handicap = jnp.zeros(k, dtype) if bias is None else (bias - bias.min()).astype(dtype)

    def search(tile: tuple[Array, Array | None]) -> Nearest:
        rows, allowed = tile[0].astype(dtype), mask if tile[1] is None else tile[1]
        penalty = handicap if allowed is None else _bar(allowed, handicap)
        found: list[Array] = []
        for _ in range(1 + second):
            if found:
                penalty = _bar(jnp.arange(k)[None] != found[0][:, None], penalty)
            index = contest(rows, prototypes, penalty, missing=missing).index
            distance = squared_distance(rows, prototypes[index], missing)
            barred = jnp.isinf(penalty).all(-1)
            found += [index, jnp.where(barred, jnp.inf, distance)]
        return Nearest(*found)

    row_masks = mask if mask is not None and mask.ndim == 2 else None
    return map_tiles(search, (x, row_masks), tile_size(max(k, features)))


def squared_distance(x: Array, w: Array, missing: bool = False) -> Array:
    """|x - w|² over the last axis, by direct differences. ``missing`` skips NaN cells of x."""
    difference = x - w
    if missing:
        difference = jnp.where(jnp.isnan(x), 0, difference)
    return jnp.sum(difference**2, axis=-1)


class Contest(NamedTuple):
    """One tile's winners, with bounds on squared distances that allow for rounding."""

    index: Array
    upper: Array  # At least the winner's distance.
    lower: Array  # Groups x rows: at most the distance to any loser in that group of units.


def contest(
    x: Array, prototypes: Array, penalty: Array, *, group: int = _GROUP, missing: bool = False
) -> Contest:
    """Exact winners for one tile of rows.

    ``penalty``, shape (k,) or (rows, k), is added to the distances; infinity bars a unit. Groups
    are runs of ``group`` consecutive units, at most 16.
    """
    x, prototypes, penalty = lax.stop_gradient((x, prototypes, penalty))
    penalty = jnp.atleast_2d(penalty)

    def exact(rows: Array, penalty: Array) -> Array:
        distances = squared_distance(rows[:, None], prototypes[None], missing)
        return jnp.where(jnp.isinf(penalty), jnp.inf, distances + penalty)

    if len(x) * prototypes.size <= _DIRECT_WORK:
        distances = exact(x, penalty)
        index = jnp.argmin(distances, axis=1).astype(jnp.int32)
        losers = jnp.where(jnp.arange(len(prototypes))[None] == index[:, None], jnp.inf, distances)
        return Contest(index, distances.min(1), _grouped(losers.T, group, jnp.inf).min(1))

    distances, norm = _by_product(x, prototypes, penalty, missing)
    index, best, rivals = _tournament(distances, group)
    eps, depth = jnp.finfo(x.dtype).eps, 2 + x.shape[1] ** 0.5
    absolute, relative = 2 * eps * depth * norm, eps * (depth + _GROUP)
    upper = best * (1 + relative) + absolute
    lower = rivals * (1 - relative) - absolute[None]
    doubtful = lower.min(0) <= upper

    def settle(index: Array, rows: Array) -> Array:
        own = penalty if len(penalty) == 1 else penalty.at[rows].get(mode="clip")
        winners = jnp.argmin(exact(x.at[rows].get(mode="clip"), own), axis=1)
        return index.at[rows].set(winners.astype(jnp.int32), mode="drop")

    index = for_marked(doubtful, max(1, min(2**15 // prototypes.size, 32)), settle, index)
    return Contest(index, upper, jnp.where(doubtful[None], 0, lower))


def _by_product(x: Array, prototypes: Array, penalty: Array, missing: bool) -> tuple[Array, Array]:
    """Squared distances, units x rows, and the squared lengths that their error grows with."""
    sample = x[:: -(-len(x) // 16)]
    origin = jnp.nan_to_num(jnp.nanmean(sample, axis=0)) if missing else sample.mean(0)
    x, w = x - origin[None], prototypes - origin[None]
    if missing:
        observed = ~jnp.isnan(x)
        x = jnp.where(observed, x, 0)
        lengths = dot(w * w, observed.astype(x.dtype).T)
    else:
        lengths = jnp.sum(w * w, axis=1, keepdims=True)
    norm = jnp.sum(x * x, axis=1)
    distances = dot(-2 * w, x.T) + lengths + norm[None]
    return jnp.where(jnp.isinf(penalty.T), jnp.inf, distances + penalty.T), norm


def _tournament(distances: Array, group: int) -> tuple[Array, Array, Array]:
    """Each row's winner, its distance, and the best of the losers in each group.

    XLA's `argmin` does not vectorise on a CPU, but an unrolled chain of integer minima does.
    Positive floats sort as their bits do, and the lowest four bits carry the place in the group.
    """
    dtype, limits = distances.dtype, jnp.finfo(distances.dtype)
    # Keys must stay normal numbers: a denormal would be flushed to 0 and lose its place.
    distances = jnp.clip(_grouped(distances, group, jnp.inf), limits.tiny, limits.max / 2)
    bits = lax.bitcast_convert_type(distances, f"int{limits.bits}")
    first, *others = (bits[:, place] & -_GROUP | place for place in range(bits.shape[1]))
    best, runner_up = first, jnp.full_like(first, limits.max.view(bits.dtype))
    for key in others:
        best, runner_up = jnp.minimum(best, key), jnp.minimum(runner_up, jnp.maximum(best, key))

    best, runner_up = (lax.bitcast_convert_type(key, dtype) for key in (best, runner_up))
    overall = best.min(0)
    groups = jnp.arange(len(best), dtype=dtype)[:, None]
    winning = jnp.where(best == overall[None], groups, len(best) - 1).min(0)
    place = lax.bitcast_convert_type(overall, bits.dtype) % _GROUP
    index = winning.astype(jnp.int32) * bits.shape[1] + place.astype(jnp.int32)
    return index, overall, jnp.where(groups == winning[None], runner_up, best)


def _grouped(values: Array, group: int, fill: float) -> Array:
    group = min(group, len(values))
    padded = jnp.pad(values, ((0, -len(values) % group), (0, 0)), constant_values=fill)
    return padded.reshape(-1, group, values.shape[1])


def _bar(allowed: Array, penalty: Array) -> Array:
    return jnp.where(allowed, jnp.broadcast_to(penalty, allowed.shape), jnp.inf)
