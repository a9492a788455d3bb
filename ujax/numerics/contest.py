"""Exact winners for one tile of rows, arranged so that XLA vectorises the search.

Few features are compared by direct differences. More go through one matrix product,
|x|² - 2 x·w + |w|², which is fast but cancels. So each distance comes with a bound on its rounding
error, and a row whose two best prototypes lie within that bound of each other is settled directly.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.numerics.sums import dot
from ujax.numerics.tiles import take

FEW_FEATURES = 8
_LARGEST_GROUP = 16
_SETTLED_AT_ONCE = 8


class Contest(NamedTuple):
    """Each row's winner, with bounds on squared distances that allow for rounding."""

    index: Array  # type: ignore[assignment]
    upper: Array  # At least the winner's distance.
    lower: Array  # Groups x rows: at most the distance to any loser in that run of units.


def squared_distance(x: Array, w: Array, missing: bool = False) -> Array:
    """|x - w|² over the last axis, by direct differences. ``missing`` skips NaN cells of x."""
    return jnp.sum(_difference(x, w, missing) ** 2, axis=-1)


def tile_rows(k: int, features: int) -> int:
    """How many rows `contest` should get at once, so that its scratch space stays in the cache."""
    width = k // 8 if features <= FEW_FEATURES else max(k, features)
    return int(np.clip(2 ** (17 - width.bit_length()), 256, 1024))


def group_size(k: int, features: int) -> int:
    """The number of units in a group at which `contest` is fastest."""
    return min(k, 8 if features <= FEW_FEATURES else _LARGEST_GROUP)


def contest(
    x: Array, prototypes: Array, penalty: Array, *, size: int | None = None, missing: bool = False
) -> Contest:
    """The winners when ``penalty``, shape (k,) or (rows, k), is added. Infinity bars a unit.

    Each ``size`` units in a row, at most 16, make a group.
    """
    x, prototypes, penalty = lax.stop_gradient((x, prototypes, jnp.atleast_2d(penalty)))
    k, features = prototypes.shape

    def plainly(rows: Array, penalty: Array) -> Array:
        return squared_distance(rows[:, None], prototypes[None], missing) + penalty

    if size is None and len(x) <= 128 and len(x) * k * (features + 16) <= 2**17:
        distances = plainly(x, penalty)
        index = jnp.argmin(distances, axis=1).astype(jnp.int32)
        losers = jnp.where(jnp.arange(k)[None] == index[:, None], jnp.inf, distances)
        return Contest(index, distances.min(1), losers.min(1)[None])

    size = size or group_size(k, features)
    eps, depth = jnp.finfo(x.dtype).eps, 2 + features**0.5
    relative = eps * (depth + _LARGEST_GROUP)
    units, handicaps = grouped(prototypes, size, 0), grouped(penalty.T, size, np.inf)
    if features <= FEW_FEATURES:
        index, best, rivals = _tournament(_by_differences(x, missing), (units, handicaps))
        return Contest(jnp.minimum(index, k - 1), best * (1 + relative), rivals * (1 - relative))

    products, lengths, norm = _by_product(x, units, _origin(prototypes), missing)
    index, best, rivals = _tournament(
        lambda group: [p + c + norm for p, c in zip(*group, strict=True)],
        (products, lengths + handicaps),
    )
    absolute = 2 * eps * depth * norm
    upper, lower = best * (1 + relative) + absolute, rivals * (1 - relative) - absolute[None]
    doubtful = (lower.min(0) <= upper) & (best < jnp.inf)

    def settle(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = lax.top_k(loop[1], min(_SETTLED_AT_ONCE, len(x)))[1]
        own = penalty if len(penalty) == 1 else take(penalty, rows)
        winners = jnp.argmin(plainly(take(x, rows), own), axis=1).astype(jnp.int32)
        return loop[0].at[rows].set(winners), loop[1].at[rows].set(0)

    start = jnp.minimum(index, k - 1), doubtful.astype(jnp.float32)
    index = lax.while_loop(lambda loop: loop[1].max() > 0, settle, start)[0]
    # A settled row's winner may have changed, so the old one counts among the losers.
    return Contest(index, upper, jnp.where(doubtful[None], (best - absolute)[None], lower))


def grouped(values: Any, size: int, fill: float) -> Any:
    """Split the first axis, of units, into groups x ``size``."""
    xp = values.__array_namespace__()
    spare = xp.full((-len(values) % size, *values.shape[1:]), fill, values.dtype)
    return xp.concat([values, spare]).reshape(-1, size, *values.shape[1:])


def _by_differences(x: Array, missing: bool) -> Callable[[tuple[Array, Array]], list[Array]]:
    columns = x.T

    def distances(group: tuple[Array, Array]) -> list[Array]:
        units, handicaps = group
        return [
            sum((_difference(c, w[j], missing) ** 2 for j, c in enumerate(columns)), handicap)
            for w, handicap in zip(units, handicaps, strict=True)
        ]

    return distances


def _origin(prototypes: Array) -> Array:
    """The prototype nearest to their mean, which unlike the mean stays put if one is far out."""
    return prototypes[jnp.argmin(squared_distance(prototypes, prototypes.mean(0)[None]))]


def _by_product(x: Array, units: Array, origin: Array, missing: bool) -> tuple[Array, Array, Array]:
    """-2 x·w and |w|², groups x size x rows, and |x|², all about ``origin``."""
    x, w = x - origin[None], units.reshape(-1, len(origin)) - origin[None]
    if missing:
        lengths = dot(w * w, (~jnp.isnan(x)).astype(x.dtype).T)
        x = jnp.where(jnp.isnan(x), 0, x)
    else:
        lengths = jnp.sum(w * w, axis=1)
    shape = (*units.shape[:2], -1)
    return dot(-2 * w, x.T).reshape(shape), lengths.reshape(shape), jnp.sum(x * x, axis=1)


def _tournament(distances: Callable[[Any], list[Array]], groups: Any) -> tuple[Array, Array, Array]:
    """Each row's winner, its distance, and the best of the losers in each group.

    XLA's `argmin` does not vectorise on a CPU, but an unrolled chain of integer minima does.
    Positive floats sort as their bits do, and the lowest four bits carry the place in the group.
    """
    dtype, size = groups[0].dtype, groups[0].shape[1]
    integer = np.dtype(f"int{8 * dtype.itemsize}")
    smallest, infinity = np.array([np.finfo(dtype).tiny, np.inf], dtype).view(integer)

    def best_two(group: Any) -> tuple[Array, Array]:
        # The floor keeps a distance that rounding made negative in order.
        keys = [
            lax.max(lax.bitcast_convert_type(row, integer), smallest) & -_LARGEST_GROUP | place
            for place, row in enumerate(distances(group))
        ]
        return reduce(
            lambda two, key: (lax.min(two[0], key), lax.min(two[1], lax.max(two[0], key))),
            keys,
            (jnp.full_like(keys[0], infinity),) * 2,
        )

    keys = lax.map(best_two, groups)
    best, runner_up = (lax.bitcast_convert_type(key & -_LARGEST_GROUP, dtype) for key in keys)
    unit = size * lax.broadcasted_iota(dtype, best.shape, 0) + (keys[0] & _LARGEST_GROUP - 1)
    overall = best.min(0)
    index = jnp.where(best == overall[None], unit, jnp.inf).min(0)
    return index.astype(jnp.int32), overall, jnp.where(unit == index[None], runner_up, best)


def _difference(x: Array, w: Array, missing: bool) -> Array:
    return jnp.where(jnp.isnan(x), 0, x - w) if missing else x - w
