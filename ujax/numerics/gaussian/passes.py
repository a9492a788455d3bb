"""One pass of a mixture over any number of rows, a tile at a time, by the method that suits them.

Neither pass ever holds rows × components. Derivatives come from the plain method, because the
others loop a data-dependent number of times, which reverse mode cannot follow.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.numerics.gaussian import density, expansion, missing
from ujax.numerics.gaussian.density import Evaluated, Gaussians, Moments
from ujax.numerics.gaussian.expansion import Expansion
from ujax.numerics.tiles import map_tiles, sum_tiles

# Below this many rows × components × features, the expansion saves less than it costs to compile.
_DIRECT_WORK = 2**19
_MOST_FEATURES = 2**14
_TILE_FLOATS = 2**20
# XLA would split a longer tile's products among the cores, which have tiles of their own. And at a
# power of two, a tile's rows of features would collide in the cache.
_TILE_ROWS = 1040

Evaluate = Callable[[Array], Evaluated]
# A pass, given a way to evaluate a tile, the rows a tile, and what turns its sums into moments.
Run = Callable[[Evaluate, int, Callable[[Any], Moments]], Any]
Assign = Callable[[Array, Any], tuple[Array, Array]]


def read(
    function: Callable[[Array, Any], Any],
    g: Gaussians,
    x: Array,
    extra: Any = None,
    has_nan: bool | None = None,
    plan: Expansion | None = None,
) -> Any:
    """``function(log_joint, extra)`` for all the rows.

    ``log_joint`` is log(weight × density), components × rows. ``extra`` has an entry a row.
    ``has_nan`` says whether ``x`` has NaN cells. None finds out as it runs, and compiles both ways.
    ``plan`` is what `planned` gave, if many calls share ``g``.
    """

    def job(x: Array, extra: Any) -> Run:
        def run(evaluate: Evaluate, size: int, _: Any) -> Any:
            return map_tiles(lambda t: function(evaluate(t[0])[0], t[1]), (x, extra), size)

        return run

    return _dispatch(job, has_nan, g, plan, x, extra)


def moments(
    assign: Assign,
    g: Gaussians,
    x: Array,
    extra: Any,
    weight: Array,
    has_nan: bool | None = None,
    plan: Expansion | None = None,
) -> tuple[Moments, Array]:
    """Each component's moments, and the weighted sum of a number a row.

    ``assign(log_joint, extra)`` gives a tile's responsibilities and that number.
    """

    def job(x: Array, extra: Any, weight: Array) -> Run:
        def run(evaluate: Evaluate, size: int, finish: Callable[[Any], Moments]) -> Any:
            def part(tile: tuple[Array, Any], weight: Array) -> Any:
                log_joint, sums = evaluate(tile[0])
                share, value = assign(log_joint, tile[1])
                return sums(share * weight[None]), jnp.where(weight > 0, weight * value, 0).sum()

            sums, total = sum_tiles(part, (x, extra), weight, size)
            return finish(sums), total

        return run

    return _dispatch(job, has_nan, g, plan, x, extra, weight)


def planned(g: Gaussians, rows: int) -> Expansion | None:
    """The expansion for calls on so many complete ``rows``, if it pays."""
    pays = expansion.feature_count(g) <= min(8 * g.means.size, _MOST_FEATURES)
    return expansion.expand(g) if pays and rows * g.means.size > _DIRECT_WORK else None


def fill(assign: Callable[[Array], Array], g: Gaussians, x: Array) -> Array:
    """``x`` with each NaN cell replaced by its expectation, given the row's other cells."""

    def tile(rows: Array) -> Array:
        log_joint, residuals, *_ = missing.complete(g, rows)
        terms = assign(log_joint)[:, None] * (g.means[:, :, None] + residuals)
        return jnp.where(jnp.isnan(rows), terms.sum(0).T, rows)

    return map_tiles(tile, x, _rows_with_nan(g))


def read_distances(
    function: Callable[[Array, Array], Any], g: Gaussians, x: Array, has_nan: bool | None
) -> Any:
    """``function(distances, rows)``, with squared Mahalanobis distances over the observed cells."""
    if has_nan is False:
        at_unit_peak = g._replace(log_peak=jnp.zeros_like(g.log_peak))
        return read(lambda joint, rows: function(-2 * joint, rows), at_unit_peak, x, x, False)

    def tile(rows: Array) -> Any:
        return function(jnp.square(missing.complete(g, rows).white).sum(1), rows)

    return map_tiles(tile, x, _rows_with_nan(g))


def read_columns(function: Callable[[Array, Array, Array], Any], g: Gaussians, x: Array) -> Any:
    """``function`` of `missing.column_views`, for all the rows."""
    size = _rows_with_nan(g)
    return map_tiles(lambda rows: function(*missing.column_views(g, rows)), x, size)


def draw(key: Array, g: Gaussians, n: int) -> Array:
    """``n`` rows from the mixture."""

    def tile(drawn: tuple[Array, Array]) -> Array:
        chosen, noise = drawn
        if g.diagonal:
            return g.means[chosen] + g.factor.at[chosen].get(mode="clip") * noise
        # One product with every factor beats gathering a matrix for each row.
        shaped = density.product("tj,kij->tki", noise, g.factor)
        return g.means[chosen] + jnp.take_along_axis(shaped, chosen[:, None, None], 1, "clip")[:, 0]

    which, where = jax.random.split(key)
    chosen = jax.random.choice(which, len(g.means), (n,), p=g.weights)
    noise = jax.random.normal(where, (n, g.means.shape[1]), g.means.dtype)
    return map_tiles(tile, (chosen, noise), max(1, 4 * _TILE_FLOATS // g.means.size))


def _rows_with_nan(g: Gaussians) -> int:
    """Each such row may need as many numbers as all the covariances' factors."""
    return max(1, min(_tile_rows(4 * g.means.size), 2**24 // g.factor.size))


def _tile_rows(floats_a_row: int) -> int:
    return max(64, min(_TILE_FLOATS // floats_a_row // 16 * 16, _TILE_ROWS))


def _choose(
    job: Callable[..., Run],
    has_nan: bool | None,
    plain: bool,
    g: Gaussians,
    plan: Expansion | None,
    x: Array,
    *rest: Any,
) -> Any:
    run = job(x, *rest)

    def with_nan() -> Any:
        evaluate = partial(missing.evaluate, g, differentiable=plain)
        return run(evaluate, _rows_with_nan(g), lambda sums: sums)

    def without_nan() -> Any:
        frame = None if plain else plan or planned(g, len(x))
        if frame is None:
            size = len(x) if len(x) * g.means.size <= _DIRECT_WORK else _tile_rows(g.means.size)
            return run(partial(density.evaluate, g), size, lambda sums: sums)
        size = _tile_rows(expansion.feature_count(g) + len(g.means))
        evaluate = partial(expansion.evaluate, g, frame)
        return run(evaluate, size, partial(expansion.recentre, g, frame))

    if has_nan is None:
        # The checkpoint keeps a gradient on complete rows from storing the other branch's loops.
        return lax.cond(jnp.isnan(x.sum()), jax.checkpoint(with_nan), without_nan)
    return with_nan() if has_nan else without_nan()


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _dispatch(job: Callable[..., Run], has_nan: bool | None, *arrays: Any) -> Any:
    return _choose(job, has_nan, False, *arrays)


@_dispatch.defjvp
def _dispatch_jvp(
    job: Callable[..., Run], has_nan: bool | None, primals: Any, tangents: Any
) -> Any:
    return jax.jvp(partial(_choose, job, has_nan, True), primals, tangents)
