"""Turn what users pass into an array of numbers, check its cells, and move them to the device."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ujax.core import frames


def numbers(name: str, value: Any) -> Any:
    """A NumPy array of real numbers, or a tracer. Masked and missing cells become NaN."""
    if isinstance(value, jax.core.Tracer) or (
        type(value) is np.ndarray and value.dtype.kind in "fiub"
    ):
        return value
    if hasattr(value, "todense"):
        cure = "toarray" if hasattr(value, "toarray") else "todense"
        raise ValueError(f"{name} is sparse, but must be dense. Pass {name}.{cure}().")
    try:
        frames.check_no_dates(value)
        if isinstance(value, list) and any(isinstance(row, np.ma.MaskedArray) for row in value):
            value = np.ma.stack(value)
        array = np.asarray(value)
        if isinstance(value, np.ma.MaskedArray) and value.mask.any():
            array = np.where(value.mask, np.nan, array)
        elif array.dtype.kind == "O":
            for cell in array[:1].flat if array.ndim else ():
                frames.check_no_dates(cell)
            # A DataFrame of mixed or nullable columns. Its own method turns NA into NaN.
            is_frame = hasattr(value, "isna")
            array = value.to_numpy(float, na_value=np.nan) if is_frame else array.astype(float)
        if array.dtype.kind in "SUMmc":
            raise TypeError(f"its type is {array.dtype}")
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold real numbers, in rows of equal length ({str(error)[:200]}). "
            "Leave text and dates out, or encode them as numbers."
        ) from None
    return array


def table(x: Any, name: str = "x") -> Any:
    """A 2-D NumPy array of numbers, or a tracer. A 1-D array is one column."""
    x = numbers(name, x)
    if x.ndim not in (1, 2):
        cure = f"Flatten each row with {name}.reshape(len({name}), -1)" if x.ndim else "Pass rows"
        raise ValueError(f"{name} has shape {x.shape}, but must be (rows, features). {cure}.")
    if x.size == 0:
        empty = "rows" if len(x) == 0 else "columns"
        raise ValueError(f"{name} has no {empty}: its shape is {x.shape}. Pass at least one.")
    return x.reshape(len(x), -1)


def float_dtype(x: Any) -> np.dtype:
    """Float32, or with x64 on, float64 for all but the data that is float32 or less already."""
    narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= 4
    return jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64)


def to_device(array: Any, dtype: DTypeLike) -> Array:
    """A copy of the array on the device, cast to ``dtype``."""
    if isinstance(array, jax.core.Tracer):
        return array.astype(dtype)
    return jax.device_put(filled(array, dtype))


def placed(tree: Any) -> Any:
    """`jax.device_put` for a pytree of small NumPy arrays."""
    return jax.device_put(tree)


def filled(array: Any, dtype: DTypeLike, length: int | None = None) -> Any:
    """A copy, cast to ``dtype``, with its first row repeated to make ``length`` rows."""
    shape = array.shape if length is None else (length, *array.shape[1:])
    if isinstance(array, jax.core.Tracer):
        spare = jnp.broadcast_to(array[:1], (shape[0] - len(array), *shape[1:]))
        return jnp.concatenate([array, spare]).astype(dtype)
    buffer = aligned(shape, dtype)
    np.copyto(buffer if length is None else buffer[: len(array)], array, casting="unsafe")
    if shape != array.shape:
        buffer[len(array) :] = buffer[:1]
    return buffer


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX can adopt with no copy. NumPy fills it three times as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.__array_interface__["data"][0] % 64 :][:size].view(dtype).reshape(shape)


def is_aligned(array: np.ndarray) -> bool:
    """Whether JAX can compute on the array where it lies."""
    return array.flags.c_contiguous and array.__array_interface__["data"][0] % 64 == 0


def check_cells(
    x: np.ndarray, dtype: DTypeLike, *, missing: bool = False, name: str = "x", rows: Any = None
) -> bool:
    """Refuse infinity, numbers whose squares would overflow and, unless ``missing``, NaN.

    ``rows`` gives each row's number for the message, if ``x`` is part of a larger array. The result
    says whether any cell is NaN.
    """
    limit = _largest(np.dtype(dtype))
    low = float(x.min())
    has_nan = low != low
    if has_nan:
        low, high = float(np.fmin.reduce(x, None)), float(np.fmax.reduce(x, None))
    else:
        high = float(x.max())
    if not (low < -limit or high > limit or (has_nan and not missing)):
        return has_nan
    values = np.abs(x, dtype=np.float64)
    row, column = np.argwhere(values > limit if missing else ~(values <= limit))[0]
    value, place = x[row, column], f"row {row if rows is None else rows[row]}, column {column}"
    if np.isfinite(value):
        raise ValueError(
            f"{name} holds {value:.3g} at {place}, too large to square and sum in "
            f"{np.dtype(dtype)}. Rescale it to within ±{limit:.0e}."
        )
    kind = "NaN" if np.isnan(value) else "infinity"
    raise ValueError(f"{name} holds {kind} at {place}. Drop such rows or fill them in.")


@functools.cache
def _largest(dtype: np.dtype) -> float:
    return math.sqrt(jnp.finfo(dtype).max) * 1e-4


@np.errstate(invalid="ignore")  # Infinity is for `check_cells` to refuse.
def check_cast(x: np.ndarray, dtype: DTypeLike, name: str = "x") -> None:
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
                f"Column {column} of {name} spans only {high - low:.3g} near {high:.3g}, which "
                f"{np.dtype(dtype)} cannot resolve. Subtract the column's mean first, or call "
                'jax.config.update("jax_enable_x64", True).'
            )
