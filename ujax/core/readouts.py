"""Run a function of a state and rows on whatever users pass, at any size."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from ujax.core import validation
from ujax.core.batch import check_width

Function = TypeVar("Function", bound=Callable[..., Any])

_CHUNK_CELLS = 2**21


def rowwise(
    *, missing: bool = False, static: tuple[str, ...] = (), width: str = "features"
) -> Callable[[Function], Function]:
    """Make ``f(state, x, ...)``, whose result has one entry a row, into a public read-out.

    The read-out checks ``x`` and casts it to ``state.dtype``. It then runs the jitted ``f`` on
    chunks padded to a power of two, so that memory is bounded and few row counts compile.

    Args:
        missing: Allow NaN cells.
        static: Keyword arguments of ``f`` that change the program.
        width: The attribute of the state that gives the number of columns.
    """

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def readout(state: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            rows, features = validation.table(x), getattr(state, width)
            check_width(np.shape(x) if np.ndim(x) == 1 and features > 1 else rows.shape, features)
            if validation.is_traced(state, rows, args, kwargs):
                if isinstance(rows, np.ndarray):
                    validation.check_cells(rows, state.dtype, missing=missing)
                return jitted(state, validation.to_device(rows, state.dtype), *args, **kwargs)

            n = len(rows)
            most = min(max(_CHUNK_CELLS // features, 256), 2**16)
            size = 2 ** (max(min(n, most), 8) - 1).bit_length()
            parts = []
            for first in range(0, n, size):
                chunk = rows[first : first + size]
                validation.check_cells(chunk, state.dtype, missing=missing, first_row=first)
                if len(chunk) < size:
                    chunk = np.resize(chunk, (size, features))
                parts.append(
                    jitted(state, validation.to_device(chunk, state.dtype), *args, **kwargs)
                )
                # Dispatch runs ahead, and would queue a copy of all the rows.
                jax.block_until_ready(parts[-2:-1])
            return jax.tree.map(lambda *part: jax.device_put(np.concatenate(part)[:n]), *parts)

        return cast(Function, readout)

    return decorate


def total(values: Any, weight: Any = None) -> jax.Array:
    """The weighted sum of a read-out over its rows, with no compile for a new row count."""
    if weight is not None:
        weight = validation.weights(weight, len(values))
    if validation.is_traced(values, weight):
        return jnp.sum(values if weight is None else values * weight)
    values = np.asarray(values)
    summed = np.sum(values if weight is None else values * weight, dtype=np.float64)
    return jax.device_put(summed.astype(validation.float_dtype(values)))
