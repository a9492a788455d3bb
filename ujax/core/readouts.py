"""Run a function of a state and rows on whatever users pass, at any size."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ujax.core import cells, cores, frames, passes, sharding, validation
from ujax.core.batch import Batch, check_width
from ujax.core.model import Model
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, is_traced

Function = TypeVar("Function", bound=Callable[..., Any])


def rowwise(
    *,
    missing: bool = False,
    static: tuple[str, ...] = (),
    tell_nan: str | None = None,
    width: str = "features",
    most_rows: int | None = None,
) -> Callable[[Function], Function]:
    """Make ``f(state, x, ...)``, whose result has one entry a row, into a public read-out.

    The read-out takes rows, a DataFrame or a `Batch`, checks them and casts them to
    ``state.dtype``. It then runs the jitted ``f`` on padded blocks, which the cores share.

    Args:
        missing: Allow NaN cells.
        static: Keyword arguments of ``f`` that change the program.
        tell_nan: A keyword argument through which ``f`` learns whether its block has NaN cells.
            It is None for traced rows.
        width: The attribute of the state that gives the number of columns.
        most_rows: The longest block. Fewer keep a network's hidden layers in the cache.
    """

    def decorate(function: Function) -> Function:
        statics = (*static, tell_nan) if tell_nan else static
        traceable = jax.jit(function, static_argnames=statics)
        of_share = cores.program(function, static_argnames=statics)

        @functools.wraps(function)
        def readout(state: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            takes_rows = isinstance(state, Model) and width == "features"
            data = _rows(x, state.header if takes_rows else None, getattr(state, width))
            data = data.replace(dtype=np.dtype(state.dtype), takes_nan=missing)

            def checked(first: int, last: int) -> dict[str, Any]:
                has_nan = None if has_tracer(data.held) else data.check(first, last)
                return {tell_nan: has_nan} | kwargs if tell_nan else kwargs

            if is_traced(state, data, args, kwargs):
                options, rows = checked(0, data.own), data.whole().x
                if takes_rows:
                    state.check_rows(rows)
                return traceable(state, rows, *args, **options)

            length = passes.block_length(state, data.own, data.features)
            length = min(length, most_rows or length)

            def of_block(first: int) -> Any:
                options, rows = checked(first, first + length), data.rows(first, length)
                if takes_rows:
                    state.check_rows(rows[: data.own - first])
                return of_share(state, rows, *args, **options)

            with sharding.outside_set_mesh():
                what, threads = f"The result of {function.__name__}", None
                if data.own > length:
                    shape = data.example(length).x
                    threads = cores.threads_for(of_share, state, shape, *args, **checked(0, length))
                return cells.placed(passes.in_blocks(of_block, data.own, length, what, threads))

        return cast(Function, readout)

    return decorate


def _rows(x: Any, header: Any, features: int) -> Source:
    x = x.x if isinstance(x, Batch) else x
    if isinstance(x, Source):
        check_width((len(x), x.features), features)
        return x.matched(header).replace(y=None, weight=None)
    rows = cells.numbers("x", frames.matched(x, header))
    check_width((len(rows), 1) if rows.ndim == features == 1 else rows.shape, features)
    return Source(rows.reshape(len(rows), -1))


def total(values: Any, weight: Any = None) -> jax.Array:
    """The weighted sum of one value a row, with no compile for a new row count."""
    weight = None if weight is None else validation.weights(weight, len(values))
    if is_traced(values, weight):
        return jnp.sum(values if weight is None else weight * jnp.where(weight > 0, values, 0))
    values = np.asarray(values)
    terms = values if weight is None else weight * np.where(weight > 0, values, 0)
    return cells.placed(terms.sum(dtype=np.float64).astype(cells.float_dtype(values)))


def summed(
    readout: Callable[[Any, Any], Any], state: Model, x: validation.Data, weight: Any = None
) -> tuple[jax.Array, Any]:
    """The `total` of a read-out over rows or a `Batch`, and their total weight.

    Rows of weight 0 may hold anything.
    """
    if weight is None and not isinstance(x, Batch | Source):
        values = readout(state, x)
        return total(values), len(values)
    data = validation.dataset(
        x.replace(y=None) if isinstance(x, Batch) else x, None, weight, like=state
    )
    if has_tracer(data.weight):
        data = data.replace(held=jnp.where(data.weight[:, None] > 0, data.x, 0), kept=None)
    return total(data.joined(readout(state, data)), data.weight), data.mass
