"""Turn what users pass into arrays, or into an error that names the argument and the cure.

Values are checked on the host, which compiles nothing. Traced values have only their shapes
checked.
"""

import math
import numbers
import weakref
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ujax.core.batch import Batch, check_lengths


def is_traced(*trees: Any) -> bool:
    """Whether any value is unknown just now, or `jax.jit` is recording what is computed."""
    leaves = [jax.device_put(np.int32(0)), *jax.tree.leaves(trees)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def dataset(
    data: Any,
    y: Any = None,
    weight: Any = None,
    *,
    missing: bool = False,
    dtype: DTypeLike | None = None,
) -> Batch:
    """Checked training data on the device, from rows or a `Batch`. Rows of weight 0 are dropped.

    ``missing`` allows NaN cells. Arrays that this function returned are not checked again.
    """
    if isinstance(data, Batch):
        y, weight = data.y if y is None else y, data.weight if weight is None else weight
        data = data.x
    x = table(data)
    y = None if y is None else _numbers("y", y)
    check_lengths(len(x), y, None)
    weight = None if weight is None else weights(weight, len(x))
    if isinstance(weight, np.ndarray) and isinstance(x, np.ndarray) and weight.min() == 0:
        data = None
        x, y, weight = (None if part is None else part[weight > 0] for part in (x, y, weight))

    dtype = float_dtype(x) if dtype is None else dtype
    if isinstance(x, np.ndarray) and not _checked.holds(data, missing):
        # Rows that a traced weight marks as padding may hold anything.
        if not isinstance(weight, jax.core.Tracer):
            check_cells(x, dtype, missing=missing)
        _check_cast(x, dtype)
    on_device = isinstance(data, jax.Array) and data.ndim == 2 and data.dtype == dtype
    rows = data if on_device else to_device(x, dtype)
    if not on_device and not isinstance(weight, jax.core.Tracer):
        _checked.add(rows, missing)
    if y is not None:
        y = to_device(y, dtype if jnp.issubdtype(y.dtype, jnp.floating) else jnp.int32)
    return Batch(rows, y, None if weight is None else to_device(weight, dtype))


def table(x: Any, name: str = "x") -> Any:
    """A 2-D NumPy array of numbers, or a tracer. A 1-D array is one column."""
    x = _numbers(name, x)
    if x.ndim not in (1, 2):
        cure = f"Flatten each row with {name}.reshape(len({name}), -1)" if x.ndim else "Pass rows"
        raise ValueError(f"{name} has shape {x.shape}, but must be (rows, features). {cure}.")
    if x.size == 0:
        empty = "rows" if len(x) == 0 else "columns"
        raise ValueError(f"{name} has no {empty}: its shape is {x.shape}. Pass at least one.")
    return x.reshape(len(x), -1)


def weights(weight: Any, rows: int) -> Any:
    """A NumPy array of one weight a row, or a tracer."""
    weight = _numbers("weight", weight)
    check_lengths(rows, None, weight)
    if isinstance(weight, np.ndarray) and not (weight.min() >= 0 and 0 < weight.max() < np.inf):
        raise ValueError(
            "weight must be finite and at least 0, with one row above 0. "
            "Give the rows to leave out a weight of 0."
        )
    return weight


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
    x: np.ndarray, dtype: DTypeLike, *, missing: bool = False, name: str = "x", first_row: int = 0
) -> None:
    """Refuse infinity, numbers whose squares would overflow and, unless ``missing``, NaN."""
    limit = math.sqrt(jnp.finfo(dtype).max) * 1e-4
    low, high = (np.fmin, np.fmax) if missing else (np.minimum, np.maximum)
    if -limit <= float(low.reduce(x, None)) and float(high.reduce(x, None)) <= limit:
        return
    values = np.abs(x, dtype=np.float64)
    for row, column in np.argwhere(values > limit if missing else ~(values <= limit))[:1]:
        value, place = x[row, column], f"row {first_row + row}, column {column}"
        if np.isfinite(value):
            raise ValueError(
                f"{name} holds {value:.3g} at {place}, too large to square and sum in "
                f"{np.dtype(dtype)}. Rescale it to within ±{limit:.0e}."
            )
        kind = "NaN" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} holds {kind} at {place}. Drop such rows or fill them in.")


def number(
    name: str,
    value: Any,
    dtype: DTypeLike = float,
    *,
    low: float = 0,
    high: float = math.inf,
    positive: bool = False,
) -> Array:
    """A hyperparameter as a scalar array of one fixed type, so that no value retraces."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    array = _numbers(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number. To try several, use ujax.sweep.")
    if isinstance(array, np.ndarray):
        whole = jnp.issubdtype(dtype, jnp.integer)
        inside = np.isfinite(array) and low <= array <= high and (array > 0 or not positive)
        if not inside or (whole and array % 1):
            raise ValueError(
                f"{name} must be a {'whole' if whole else 'finite'} number "
                f"{'above 0' if positive else f'of at least {low:g}'}"
                f"{f' and at most {high:g}' if high < math.inf else ''}, not {array}."
            )
        return jax.device_put(array.astype(dtype))
    return jax.lax.convert_element_type(array, dtype)


def size(name: str, value: Any, low: int = 1) -> int:
    """A whole number that sets a shape."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(
            f"{name} sets a shape, so it cannot be traced. In ujax.sweep, pass static=[{name!r}]."
        )
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    return int(value)


def choice(name: str, value: Any, options: Any) -> None:
    """Refuse a value that is not among ``options``, a `Literal` or a sequence."""
    options = get_args(options) or tuple(options)
    if not (isinstance(value, str | None) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def key(value: Any) -> Array:
    """A typed random key, from a typed or a raw one."""
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    if shape == () and jnp.issubdtype(dtype, jax.dtypes.prng_key):  # type: ignore[arg-type]
        return value
    if shape == (2,) and dtype == np.uint32:
        return jax.random.wrap_key_data(value)
    raise ValueError("key must be one JAX random key. Pass jax.random.key(0), or another seed.")


def _numbers(name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        return value
    try:
        if hasattr(value, "toarray"):
            raise TypeError("it is sparse, and needs .toarray()")
        array = np.asarray(value)
        if np.ma.is_masked(value):
            array = np.where(value.mask, np.nan, array)
        elif array.dtype.kind == "O":
            # A DataFrame of mixed or nullable columns. Its own method turns NA into NaN.
            is_frame = hasattr(value, "isna")
            array = value.to_numpy(float, na_value=np.nan) if is_frame else array.astype(float)
        if array.dtype.kind in "SUMmc":
            raise TypeError(f"its type is {array.dtype}")
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold real numbers, in rows of equal length ({error}). "
            "Leave text and dates out, or encode them as numbers."
        ) from None
    return array


def _check_cast(x: np.ndarray, dtype: DTypeLike) -> None:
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


class _Checked:
    """The device arrays that `dataset` made, so that ``fit``, ``init`` and a loop check once."""

    def __init__(self) -> None:
        self._arrays: weakref.WeakValueDictionary[tuple[int, bool], Array]
        self._arrays = weakref.WeakValueDictionary()

    def add(self, x: Array, missing: bool) -> None:
        self._arrays[id(x), missing] = x

    def holds(self, x: Any, missing: bool) -> bool:
        return (id(x), False) in self._arrays or (id(x), missing) in self._arrays


_checked = _Checked()
