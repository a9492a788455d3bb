"""Exact winners for one tile of rows, arranged so that XLA vectorises the search.

Few features, or few units, are compared by direct differences. More go through one matrix product,
|x|² - 2 x·w + |w|², which is fast but cancels. So each distance comes with a bound on its rounding
error, and a row whose two best prototypes lie within that bound of each other is settled directly.

Units are dealt into groups like cards: unit i joins group ``i % groups``.
"""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.numerics.sums import dot
from ujax.numerics.tiles import for_marked, take, written_out

FEW_FEATURES = 8
LARGEST_GROUP = 16
_MOST_TERMS = 320


class Contest(NamedTuple):
    """Each row's winner, with bounds on squared distances that allow for rounding."""

    index: Array  # type: ignore[assignment]
    upper: Array  # At least the winner's distance.
    lower: Array  # Rows x groups: at most the distance to any loser in that group.


def squared_distance(x: Array, w: Array, missing: bool = False) -> Array:
    """|x - w|² over the last axis, by direct differences. ``missing`` skips NaN cells of x."""
    return jnp.sum(_difference(x, w, missing) ** 2, axis=-1)


def distance_to(x: Array, prototypes: Array, index: Array, missing: bool = False) -> Array:
    """Each row's `squared_distance` to the prototype at its ``index``."""
    if _is_small(len(x), *prototypes.shape) or not is_one_group(*prototypes.shape):
        return squared_distance(x, prototypes[index], missing)
    x, index = written_out((x, index))
    columns = zip(x.T, prototypes.T, strict=True)
    return reduce(jnp.add, (_difference(a, take(w, index), missing) ** 2 for a, w in columns))


def is_one_group(k: int, features: int) -> bool:
    """Whether there are so few terms that writing them all out beats a product."""
    return k <= LARGEST_GROUP and features <= 32 and k * features <= _MOST_TERMS


def fewest_groups(k: int, features: int) -> int:
    """The number of groups at which `contest` is fastest."""
    if is_one_group(k, features):
        return 1
    groups = -(-k // (8 if 4 < features <= FEW_FEATURES else LARGEST_GROUP))
    return groups if groups < 16 else -(-groups // 8) * 8


def scratch(k: int, features: int) -> int:
    """The numbers that `contest` holds for each row."""
    return max(k // 2 if features <= FEW_FEATURES else k, features)


def deal(values: Array, groups: int, fill: float) -> Array:
    """Split the first axis, of units, into places x groups."""
    padding = [(0, -len(values) % groups)] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, padding, constant_values=fill).reshape(-1, groups, *values.shape[1:])


def contest(
    x: Array, prototypes: Array, penalty: Array, *, groups: int | None = None, missing: bool = False
) -> Contest:
    """The winners when ``penalty``, shape (k,) or (rows, k), is added. Infinity bars a unit."""
    x, prototypes, penalty = lax.stop_gradient((x, prototypes, jnp.atleast_2d(penalty)))
    k, features = prototypes.shape

    def plainly(rows: Array, penalty: Array) -> Array:
        return squared_distance(rows[:, None], prototypes[None], missing) + penalty

    if groups is None and _is_small(len(x), k, features):
        distances = plainly(x, penalty)
        index = jnp.argmin(distances, axis=1).astype(jnp.int32)
        losers = jnp.where(jnp.arange(k)[None] == index[:, None], jnp.inf, distances)
        return Contest(index, distances.min(1), losers.min(1, keepdims=True))

    groups = groups or fewest_groups(k, features)
    eps, depth = jnp.finfo(x.dtype).eps, 2 + features**0.5
    relative = eps * (depth + LARGEST_GROUP)
    dealt = deal(prototypes, groups, 0), deal(penalty.T, groups, jnp.inf)
    if features <= FEW_FEATURES or (groups == 1 and is_one_group(k, features)):
        index, best, rivals = _tournament(_by_differences(x, *dealt, missing), axis=0)
        return Contest(jnp.minimum(index, k - 1), best * (1 + relative), rivals.T * (1 - relative))

    # Vector lanes run along the last axis, which must be long.
    axis = int(groups >= 16)
    places, norm = _by_product(x, *dealt, missing, axis)
    index, best, rivals = _tournament(places, axis)
    absolute = 2 * eps * depth * norm
    upper = best * (1 + relative) + absolute
    doubtful = rivals.min(axis) * (1 - relative) - absolute <= upper

    def settle(index: Array, rows: Array) -> Array:
        own = penalty if len(penalty) == 1 else take(penalty, rows)
        winners = jnp.argmin(plainly(take(x, rows), own), axis=1)
        return index.at[rows].set(winners.astype(jnp.int32), mode="drop")

    size = max(1, min(2**15 // prototypes.size, 32))
    index = for_marked(doubtful, size, settle, jnp.minimum(index, k - 1))
    lower = jnp.moveaxis(rivals, axis, 1) * (1 - relative) - absolute[:, None]
    # A settled row's winner may have changed, so its bounds no longer hold.
    return Contest(index, jnp.where(doubtful, jnp.inf, upper), lower)


def _is_small(rows: int, k: int, features: int) -> bool:
    """Whether the plain formula, which is quick to compile, is about as quick to run."""
    most = 2**19 if features <= FEW_FEATURES or rows > 2048 else 2**21
    return rows * k * (features + 16) <= most


def _by_differences(x: Array, prototypes: Array, penalty: Array, missing: bool) -> list[Array]:
    """Squared distances, groups x rows, for each place in the groups."""
    rows, features = x.shape
    if prototypes.shape[1] == 1:  # With one group, the vector lanes can stride along the rows.
        columns = written_out(x).T
    else:  # XLA would fuse `x.T` into the loop and not vectorise it. A gather it writes out first.
        columns = x.reshape(-1)[jnp.arange(rows)[None] * features + jnp.arange(features)[:, None]]
    each = [columns[None, j] for j in range(features)]
    return [
        sum(
            (
                _difference(column, lax.slice_in_dim(w, j, j + 1, axis=1), missing) ** 2
                for j, column in enumerate(each)
            ),
            start=extra,
        )
        for w, extra in zip(prototypes, penalty, strict=True)
    ]


def _by_product(
    x: Array, prototypes: Array, penalty: Array, missing: bool, axis: int
) -> tuple[list[Array], Array]:
    """Squared distances for each place, groups along ``axis``, and norms that bound their error."""
    sample = x[:: -(-len(x) // 16)]
    finite = jnp.isfinite(sample)  # Or one bad row would spoil the whole tile.
    origin = jnp.sum(sample, axis=0, where=finite) / jnp.maximum(finite.sum(0), 1).astype(x.dtype)
    x, w = x - origin[None], prototypes.reshape(-1, len(origin)) - origin[None]

    def outer(of_rows: Array, of_units: Array) -> Array:
        return dot(of_rows, of_units.T) if axis else dot(of_units, of_rows.T)

    if missing:
        observed = ~jnp.isnan(x)
        x = jnp.where(observed, x, 0)
        lengths = outer(observed.astype(x.dtype), w * w)
    else:
        lengths = jnp.expand_dims(jnp.sum(w * w, axis=1), 1 - axis)
    norm = jnp.sum(x * x, axis=1)
    constant = lengths + jnp.moveaxis(penalty.reshape(len(w), -1), 0, axis)
    distances = outer(x, -2 * w) + constant + jnp.expand_dims(norm, axis)
    return jnp.split(distances, len(prototypes), axis), norm


def _tournament(places: list[Array], axis: int) -> tuple[Array, Array, Array]:
    """Each row's winner, its distance, and the best of the losers in each group, along ``axis``.

    XLA's `argmin` does not vectorise on a CPU, but an unrolled chain of integer minima does.
    Positive floats sort as their bits do, and the lowest four bits carry the place in the group.
    """
    dtype, limits = places[0].dtype, jnp.finfo(places[0].dtype)
    integer = np.dtype(f"int{limits.bits}")
    smallest, largest = limits.tiny.view(integer), limits.max.view(integer)

    best = runner_up = jnp.full(places[0].shape, largest)
    for place, distances in enumerate(places):
        # A denormal key would be flushed to 0, and lose its place.
        key = (
            lax.max(lax.bitcast_convert_type(distances, integer), smallest) & -LARGEST_GROUP | place
        )
        best, runner_up = lax.min(best, key), lax.min(runner_up, lax.max(best, key))

    # XLA would repeat the chain for each use of its result, but it never repeats a division.
    one = lax.optimization_barrier(jnp.ones((), dtype))
    best, runner_up = (lax.bitcast_convert_type(key, dtype) / one for key in (best, runner_up))
    overall, groups = best.min(axis, keepdims=True), best.shape[axis]
    group = lax.broadcasted_iota(dtype, best.shape, axis)
    winning = jnp.where(best == overall, group, groups).min(axis, keepdims=True)
    places_won = lax.bitcast_convert_type(overall, integer) & (LARGEST_GROUP - 1)
    index = places_won.astype(jnp.int32) * groups + winning.astype(jnp.int32)
    return index.squeeze(axis), overall.squeeze(axis), jnp.where(group == winning, runner_up, best)


def _difference(x: Array, w: Array, missing: bool) -> Array:
    return jnp.where(jnp.isnan(x), 0, x - w) if missing else x - w
