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

from ujax.core import limits, sharding
from ujax.core.batch import Batch, check_lengths
from ujax.core.cells import aligned as aligned
from ujax.core.cells import check_cast
from ujax.core.cells import check_cells as check_cells
from ujax.core.cells import float_dtype as float_dtype
from ujax.core.cells import to_device as to_device
from ujax.core.rows import Rows, is_large_file


def is_traced(*trees: Any) -> bool:
    """Whether any value is unknown just now, or `jax.jit` is recording what is computed."""
    leaves = [_constant(), *jax.tree.leaves(trees)]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


@jax.jit
def _constant() -> int:
    return 0


def dataset(
    data: Any,
    y: Any = None,
    weight: Any = None,
    *,
    missing: bool = False,
    dtype: DTypeLike | None = None,
    mesh: Any = None,
) -> Batch:
    """Checked training data on the device, from rows or a `Batch`. Rows of weight 0 are dropped.

    ``missing`` allows NaN cells. Arrays that this function returned are not checked again. A large
    memory-mapped ``x``, or one that a ``mesh`` is to split, stays on the host as `Rows`.
    """
    if isinstance(data, Batch):
        y, weight = data.y if y is None else y, data.weight if weight is None else weight
        data = data.x
    x = data if isinstance(data, Rows) else table(data)
    y = None if y is None else _numbers("y", y)
    check_integers(y)
    weight = None if weight is None else _numbers("weight", weight)
    check_lengths(len(x), y, weight)
    if mesh is not None and is_traced(x, y, weight):
        raise ValueError(sharding.NOT_TRACEABLE)
    if isinstance(x, np.ndarray) and (mesh is not None or is_large_file(x)):
        x = Rows(x)
    if mesh is not None and x.mesh is None:
        x = x.across(mesh)
        y, weight = (None if part is None else x.joined(part) for part in (y, weight))
    weight = None if weight is None else weights(weight, len(x))
    if isinstance(weight, np.ndarray) and isinstance(x, np.ndarray | Rows) and weight.min() == 0:
        data, kept = None, np.flatnonzero(weight)
        x, y, weight = (None if part is None else part[kept] for part in (x, y, weight))

    dtype = float_dtype(x) if dtype is None else dtype
    if isinstance(x, Rows):
        rows: Any = x.read_as(dtype, missing)
    else:
        rows = _on_device(data, x, dtype, missing, isinstance(weight, jax.core.Tracer))
    if y is not None:
        with jax.ensure_compile_time_eval():  # Labels that a jitted caller closes over stay known.
            y = to_device(y, dtype if jnp.issubdtype(y.dtype, jnp.floating) else jnp.int32)
    return Batch(rows, y, None if weight is None else to_device(weight, dtype))


def sample(
    data: Any, y: Any = None, weight: Any = None, *, missing: bool = False, least: int = 0
) -> Batch:
    """What an ``init`` looks at: the `dataset` if it is in memory, or else a bounded sample of it.

    The sample has at least ``least`` rows, if there are so many, and is the same on every host.
    """
    data = dataset(data, y, weight, missing=missing)
    return part(data, data.x.sample(data.y, least)) if isinstance(data.x, Rows) else data


def in_memory(data: Batch) -> Batch:
    """A `dataset` with all its rows on one device, for what cannot work on a part at a time."""
    if not isinstance(data.x, Rows):
        return data
    limits.check(f"Holding all {len(data.x):,} rows of x", data.x.size, data.x.dtype, copies=2)
    return part(data, np.arange(len(data.x)))


def part(data: Batch, indices: np.ndarray) -> Batch:
    """Some rows of a `dataset`, on one device."""

    def cut(leaf: Any) -> Array:
        if isinstance(leaf, jax.core.Tracer):
            return leaf[indices]
        values = leaf.take(indices) if isinstance(leaf, Rows) else np.asarray(leaf)[indices]
        with jax.ensure_compile_time_eval():
            return jax.device_put(values)

    return jax.tree.map(cut, data)


def has_nan(x: Any) -> bool | None:
    """Whether ``x`` has NaN cells, or None if it is traced or too large to look through."""
    cells = x if isinstance(x, Rows) else table(x)
    if not isinstance(cells, np.ndarray) or is_large_file(cells):
        return None
    return bool(np.isnan(cells.min()))


def check_columns(x: Any) -> None:
    """Refuse a column of nothing but NaN."""
    if not isinstance(x, jax.core.Tracer) and np.isnan(np.asarray(x)[0]).any():
        for column in np.flatnonzero(np.isnan(np.fmax.reduce(np.asarray(x)))):
            raise ValueError(f"Column {column} of x has no values, only NaN. Leave it out.")


def check_integers(y: Any) -> None:
    """Refuse classes that int32 cannot hold, and a -1 that an unsigned type has wrapped around."""
    if not isinstance(y, np.ndarray) or y.dtype.kind not in "iu" or not y.size:
        return
    top = y.max()
    if y.dtype.kind == "u" and top == np.iinfo(y.dtype).max and not (y == top - 1).any():
        raise ValueError(
            f"y holds {top}, which is what -1 becomes in {y.dtype}. "
            "Use y.astype(int) before you mark rows as unlabelled."
        )
    if top >= 2**31 or y.min() < -(2**31):
        raise ValueError(f"y runs from {y.min()} to {top}. Number classes from 0, or use floats.")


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


def _on_device(given: Any, x: Any, dtype: DTypeLike, missing: bool, may_pad: bool) -> Array:
    """``x``, the `table` of ``given``, checked. Rows that a traced weight pads go unchecked."""
    if isinstance(x, np.ndarray) and not _checked.holds(given, missing):
        if not may_pad:
            check_cells(x, dtype, missing=missing)
        check_cast(x, dtype)
    if isinstance(given, jax.Array) and given.ndim == 2 and given.dtype == dtype:
        return given
    rows = to_device(x, dtype)
    if not may_pad:
        _checked.add(rows, missing)
    return rows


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
