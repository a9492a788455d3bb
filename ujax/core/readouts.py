"""Run a function of a state and rows on whatever users pass, at any size."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ujax.core import cells, limits, validation
from ujax.core.batch import Batch, check_width
from ujax.core.rows import Rows

Function = TypeVar("Function", bound=Callable[..., Any])

_CHUNK_CELLS = 2**21


def rowwise(
    *,
    missing: bool = False,
    static: tuple[str, ...] = (),
    width: str = "features",
    most_rows: int = 2**16,
) -> Callable[[Function], Function]:
    """Make ``f(state, x, ...)``, whose result has one entry a row, into a public read-out.

    The read-out checks ``x``, also by the state's ``check_rows`` if it has one, and casts it to
    ``state.dtype``. It then runs the jitted ``f`` on chunks padded to a power of two, so that
    memory is bounded and few row counts compile.

    Args:
        missing: Allow NaN cells.
        static: Keyword arguments of ``f`` that change the program.
        width: The attribute of the state that gives the number of columns.
        most_rows: The longest chunk. Fewer keep a network's hidden layers in the cache.
    """

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def readout(state: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            rows: Any = x if isinstance(x, Rows) else validation.table(x)
            features = getattr(state, width)
            check_width(np.shape(x) if np.ndim(x) == 1 and features > 1 else rows.shape, features)
            check_rows = getattr(state, "check_rows", None) if width == "features" else None
            if validation.is_traced(state, rows, args, kwargs):
                if isinstance(rows, Rows):
                    rows = validation.in_memory(Batch(rows)).x
                if isinstance(rows, np.ndarray):
                    validation.check_cells(rows, state.dtype, missing=missing)
                if check_rows:
                    check_rows(rows)
                return jitted(state, validation.to_device(rows, state.dtype), *args, **kwargs)

            rows = rows if isinstance(rows, Rows) else Rows(rows)
            n = rows.own
            most = min(max(_CHUNK_CELLS // features, 256), most_rows)
            size = 2 ** (max(min(n, most), 8) - 1).bit_length()

            def launch(first: int) -> Any:
                given, places = rows.run(first, first + size)
                chunk = validation.aligned((size, features), state.dtype)
                with np.errstate(over="ignore"):
                    chunk[: len(given)], chunk[len(given) :] = given, given[:1]
                if not cells.are_usable(chunk, state.dtype, missing):  # It is in the cache now.
                    cells.check_cells(given, state.dtype, missing=missing, rows=places)
                if check_rows:
                    check_rows(given)
                return jitted(state, chunk, *args, **kwargs)

            part = launch(0)
            numbers = n * sum(leaf.size // size for leaf in jax.tree.leaves(part))
            limits.check(f"The result of {function.__name__} on {n:,} rows", numbers, state.dtype)
            if n <= size:
                return jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf)[:n], part))
            whole = jax.tree.map(lambda a: validation.aligned((n, *a.shape[1:]), a.dtype), part)
            for first in range(0, n, size):
                # The next chunk is prepared while this one computes.
                following = launch(first + size) if first + size < n else None
                for kept, new in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                    kept[first : first + size] = np.asarray(new)[: n - first]
                part = following
            return jax.device_put(whole)

        return cast(Function, readout)

    return decorate


def total(values: Any, weight: Any = None) -> jax.Array:
    """The weighted sum of one value a row, with no compile for a new row count."""
    weight = None if weight is None else validation.weights(weight, len(values))
    if validation.is_traced(values, weight):
        return jnp.sum(values if weight is None else weight * jnp.where(weight > 0, values, 0))
    values = np.asarray(values)
    terms = values if weight is None else weight * np.where(weight > 0, values, 0)
    return jax.device_put(terms.sum(dtype=np.float64).astype(validation.float_dtype(values)))


def summed(readout: Callable[[Any, Any], Any], state: Any, x: Any, weight: Any) -> jax.Array:
    """The `total` of a read-out over rows or a `Batch`. Rows of weight 0 may hold anything."""
    if isinstance(x, Batch):
        x, weight = x.x, x.weight if weight is None else weight
    if weight is not None:
        x = validation.table(x)
        real = validation.weights(weight, len(x))[:, None] > 0
        if validation.is_traced(state, x, real):
            x = jnp.where(real, x, 0)
        elif not real.all():
            x, weight = Rows(x, np.flatnonzero(real)), np.asarray(weight)[real[:, 0]]
    return total(readout(state, x), weight)
