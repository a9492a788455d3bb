"""Check an array's cells on the host, and move them to the device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike


def float_dtype(x: Any) -> np.dtype:
    """Float32, or with x64 on, float64 for all but the data that is float32 or less already."""
    narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= 4
    return jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64)


def to_device(array: Any, dtype: DTypeLike) -> Array:
    """A copy of the array on the device, cast to ``dtype``."""
    if isinstance(array, jax.core.Tracer):
        return array.astype(dtype)
    buffer = aligned(array.shape, dtype)
    np.copyto(buffer, array, casting="unsafe")
    return jax.device_put(buffer)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX can adopt with no copy. NumPy fills it three times as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def check_cells(
    x: np.ndarray, dtype: DTypeLike, *, missing: bool = False, name: str = "x", rows: Any = None
) -> None:
    """Refuse infinity, numbers whose squares would overflow and, unless ``missing``, NaN.

    ``rows`` gives each row's number for the message, if ``x`` is part of a larger array.
    """
    if are_usable(x, dtype, missing):
        return
    limit = _largest(dtype)
    values = np.abs(x, dtype=np.float64)
    for row, column in np.argwhere(values > limit if missing else ~(values <= limit))[:1]:
        value, place = x[row, column], f"row {row if rows is None else rows[row]}, column {column}"
        if np.isfinite(value):
            raise ValueError(
                f"{name} holds {value:.3g} at {place}, too large to square and sum in "
                f"{np.dtype(dtype)}. Rescale it to within ±{limit:.0e}."
            )
        kind = "NaN" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} holds {kind} at {place}. Drop such rows or fill them in.")


def are_usable(x: np.ndarray, dtype: DTypeLike, missing: bool) -> bool:
    """Whether `check_cells` is sure to pass."""
    limit = _largest(dtype)
    low, high = (np.fmin, np.fmax) if missing else (np.minimum, np.maximum)
    return -limit <= float(low.reduce(x, None)) and float(high.reduce(x, None)) <= limit


def _largest(dtype: DTypeLike) -> float:
    return math.sqrt(jnp.finfo(dtype).max) * 1e-4


def check_cast(x: np.ndarray, dtype: DTypeLike) -> None:
    """Refuse a column whose differences the cast would round away, such as timestamps."""
    if np.can_cast(x.dtype, dtype):
        return
    eps = float(jnp.finfo(dtype).eps)

    def blurred(rows: np.ndarray) -> np.ndarray:
        low, high = np.fmin.reduce(rows).astype(float), np.fmax.reduce(rows).astype(float)
        return ~(eps * np.maximum(abs(low), abs(high)) <= 1e-2 * (high - low))

    # A sample's range is within the whole's, so the columns that it clears need no second look.
    for column in np.flatnonzero(blurred(x[:: -(-len(x) // 256)])):
        values = x[:, column].astype(float)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        error = np.fmax.reduce(abs(values.astype(dtype) - values))
        is_constant = high - low <= 8 * np.spacing(abs(high))
        if error > 1e-2 * (high - low) and not is_constant:
            raise ValueError(
                f"Column {column} of x spans only {high - low:.3g} near {high:.3g}, which "
                f"{np.dtype(dtype)} cannot resolve. Subtract the column's mean first, or call "
                'jax.config.update("jax_enable_x64", True).'
            )
