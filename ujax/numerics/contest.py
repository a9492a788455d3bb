"""Exact winners for one tile of rows, arranged so that XLA vectorises the search.

Few features, or few units, are compared by direct differences. More go through one matrix product,
|x|² - 2 x·w + |w|², which is fast but cancels. So each distance comes with a bound on its rounding
error, and a row whose two best prototypes lie within that bound of each other is settled directly.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.numerics.sums import dot
from ujax.numerics.tiles import take

_FEW_FEATURES = 4
_FEW_UNITS = 20
_NARROW = 40
_LARGEST_GROUP = 32


class Contest(NamedTuple):
    """Each row's winner, with bounds on squared distances that allow for rounding."""

    index: Array  # type: ignore[assignment]
    upper: Array  # At least the winner's distance.
    lower: Array  # Groups x rows: at most the distance to any loser in that run of units.


def squared_distance(x: Array, w: Array, missing: bool = False) -> Array:
    """|x - w|² over the last axis, by direct differences. ``missing`` skips NaN cells of x."""
    return jnp.sum(_difference(x, w, missing) ** 2, axis=-1)


class Field(NamedTuple):
    """Prototypes laid out for any number of tiles. Each `group_size` in a row make a group."""

    prototypes: Array
    penalty: Array  # Added to each unit's distances. Infinity bars a unit.
    origin: Array
    units: Array  # Groups x size x features: w, or for a product -2 (w - origin).
    constants: Array  # Groups x size: the penalty, and for a product |w - origin|² too.


def tile_rows(k: int, features: int) -> int:
    """How many rows `contest` should get at once.

    Its scratch space then stays in the cache, and XLA finds no product large enough to split.
    """
    if is_direct(k, features):
        return 1024 if features <= _FEW_FEATURES else 4096
    if features <= _NARROW:
        return 512
    return 1 << min(max(2**22 // (max(k, 128) * features), 64), 256).bit_length() - 1


def group_size(k: int, features: int) -> int:
    """The number of units in a group at which `contest` is fastest."""
    if features <= _FEW_FEATURES:
        return min(k, 8)
    return k if k <= _FEW_UNITS else 16 if k <= 80 else _LARGEST_GROUP


def is_direct(k: int, features: int) -> bool:
    """Whether there are so few terms that differences beat a product."""
    return features <= _FEW_FEATURES or (k <= _FEW_UNITS and features <= min(32, 400 // k))


def field(
    prototypes: Array, penalty: Array, size: int | None = None, missing: bool = False
) -> Field:
    """What `contest` needs of the prototypes. ``size`` may be 32 at most."""
    prototypes, penalty = lax.stop_gradient((prototypes, penalty))
    size, units, constants = size or group_size(*prototypes.shape), prototypes, penalty
    # Unlike their mean, the prototype nearest to it stays put if one is far out.
    origin = prototypes[jnp.argmin(squared_distance(prototypes, prototypes.mean(0)[None]))]
    if not is_direct(*prototypes.shape):
        w = prototypes - origin[None]
        units = jnp.hstack([-2 * w, w * w]) if missing else -2 * w
        constants = penalty if missing else penalty + jnp.sum(w * w, axis=1)
    return Field(
        prototypes, penalty, origin, grouped(units, size, 0), grouped(constants, size, np.inf)
    )


def contest(x: Array, field: Field, barred: Array | None = None, missing: bool = False) -> Contest:
    """The winners of a tile. ``barred``, rows x k, rules units out for single rows."""
    x, (k, features), size = lax.stop_gradient(x), field.prototypes.shape, field.units.shape[1]
    extra = None if barred is None else jnp.where(barred, jnp.inf, 0).astype(x.dtype)

    def plainly(rows: Array, extra: Array | None) -> Array:
        distances = squared_distance(rows[:, None], field.prototypes[None], missing)
        return distances + field.penalty[None] + (0 if extra is None else extra)

    if k == 1 or (len(x) < 64 and len(x) * k * (features + 16) <= 2**17):
        distances = plainly(x, extra)
        index = jnp.argmin(distances, axis=1).astype(jnp.int32)
        losers = jnp.where(jnp.arange(k)[None] == index[:, None], jnp.inf, distances)
        return Contest(index, distances.min(1), grouped(losers.T, size, np.inf).min(1))

    eps, depth = jnp.finfo(x.dtype).eps, 2 + features**0.5
    relative, constants = eps * (depth + _LARGEST_GROUP), field.constants
    if extra is not None:
        constants = constants[:, :, None] + grouped(extra.T, size, 0)
    if is_direct(k, features):
        index, best, rivals = _final(
            _by_differences(x, field.units, constants, missing), size, x.dtype
        )
        return Contest(jnp.minimum(index, k - 1), best * (1 + relative), rivals * (1 - relative))

    keys, norm = _by_product(x - field.origin[None], field.units, constants, missing)
    (index, best, rivals), absolute = _final(keys, size, x.dtype), 2 * eps * depth * norm
    upper, lower = best * (1 + relative) + absolute, rivals * (1 - relative) - absolute[None]
    doubtful = (lower.min(0) <= upper) & (best < jnp.inf)

    def settle(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = lax.top_k(loop[1], min(max(2**12 // field.prototypes.size, 1), 16, len(x)))[1]
        distances = plainly(take(x, rows), None if extra is None else take(extra, rows))
        winners = lax.top_k(-distances, 1)[1][:, 0]
        return loop[0].at[rows].set(winners), loop[1].at[rows].set(0)

    start = jnp.minimum(index, k - 1), doubtful.astype(jnp.float32)
    index = lax.while_loop(lambda loop: loop[1].max() > 0, settle, start)[0]
    # A settled row's winner may have changed, so the old one counts among the losers.
    return Contest(index, upper, jnp.where(doubtful[None], (best - absolute)[None], lower))


def grouped(values: Any, size: int, fill: float) -> Any:
    """Split the first axis, of units, into groups x ``size``."""
    xp = values.__array_namespace__()
    spare = xp.full((-len(values) % size, *values.shape[1:]), fill, values.dtype)
    return (xp.concat([values, spare]) if len(spare) else values).reshape(
        -1, size, *values.shape[1:]
    )


def _by_differences(x: Array, units: Array, constants: Array, missing: bool) -> tuple[Array, Array]:
    columns = x.T

    def of_unit(unit: tuple[Array, Array]) -> Array:
        terms = (_difference(c, unit[0][j], missing) ** 2 for j, c in enumerate(columns))
        return sum(terms, unit[1])

    def of_group(group: tuple[Array, Array]) -> tuple[Array, Array]:
        # Written out for each unit, many features would take long to compile.
        is_short = len(columns) <= _FEW_FEATURES
        return _best_two(
            map(of_unit, zip(*group, strict=True)) if is_short else lax.map(of_unit, group)
        )

    return lax.map(of_group, (units, constants))


def _by_product(x: Array, units: Array, constants: Array, missing: bool) -> tuple[Any, Array]:
    observed = ~jnp.isnan(x)
    x = jnp.where(observed, x, 0) if missing else x
    columns = (jnp.hstack([x, observed.astype(x.dtype)]) if missing else x).T
    norm, is_narrow = jnp.sum(x * x, axis=1), x.shape[1] <= _NARROW

    def of_group(group: tuple[Array, Array]) -> tuple[Array, Array]:
        products = dot(group[0], columns) if is_narrow else group[0]
        return _best_two(p + c + norm for p, c in zip(products, group[1], strict=True))

    # A group's own product stays in the nearest cache, but lays the rows out again each time.
    whole = units if is_narrow else dot(units.reshape(-1, len(columns)), columns)
    return lax.map(of_group, (whole.reshape(*units.shape[:2], -1), constants)), norm


def _best_two(distances: Iterable[Array]) -> tuple[Array, Array]:
    """The least two of a group's distances, as integers whose lowest five bits give their places.

    XLA's `argmin` does not vectorise on a CPU, but an unrolled chain of integer minima does, and
    positive floats sort as their bits do.
    """
    two: Any = None
    for place, row in enumerate(distances):
        limits = np.array([np.finfo(row.dtype).tiny, np.inf], row.dtype)
        smallest, infinity = limits.view(f"int{8 * row.itemsize}")
        # The floor keeps a distance that rounding made negative in order.
        key = (
            lax.max(lax.bitcast_convert_type(row, smallest.dtype), smallest) & -_LARGEST_GROUP
            | place
        )
        best, runner_up = two or (infinity, infinity)
        two = lax.min(best, key), lax.min(runner_up, lax.max(best, key))
    return two


def _final(keys: tuple[Array, Array], size: int, dtype: Any) -> tuple[Array, Array, Array]:
    """Each row's winner, its distance, and the best of the losers in each group."""
    unit = size * lax.broadcasted_iota(dtype, keys[0].shape, 0) + (keys[0] & _LARGEST_GROUP - 1)
    best, runner_up = (lax.bitcast_convert_type(key & -_LARGEST_GROUP, dtype) for key in keys)
    overall = best.min(0)
    index = jnp.where(best == overall[None], unit, jnp.inf).min(0)
    return index.astype(jnp.int32), overall, jnp.where(unit == index[None], runner_up, best)


def _difference(x: Array, w: Array, missing: bool) -> Array:
    return jnp.where(jnp.isnan(x), 0, x - w) if missing else x - w
