"""Turn what users pass into rows and settings, or into an error that names the cause and the cure.

Values are checked on the host, which compiles nothing. Traced values have only their shapes
checked.
"""

import math
import numbers
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import DTypeLike

from ujax.core import cells, frames, sharding, targets
from ujax.core.batch import Batch, check_lengths
from ujax.core.cells import table as table
from ujax.core.model import Model
from ujax.core.source import Source
from ujax.core.tracing import is_traced as is_traced

Data = Any
"""Rows (an array, a list or a DataFrame), a `Batch` of them, or a `Source`."""

_WEIGHTS = 1e-20, 1e20  # Their products with squared distances must stay within float32.


def dataset(
    data: Data,
    y: Any = None,
    weight: Any = None,
    *,
    missing: bool = False,
    mesh: Mesh | None = None,
    like: Model | None = None,
    dtype: DTypeLike | None = None,
) -> Source:
    """Checked rows, without those of weight 0. A `Source` is not checked again.

    ``missing`` allows NaN cells. ``like`` is a state that the rows must suit: it gives the columns,
    the ``dtype`` and whether NaN is allowed.
    """
    if isinstance(data, Batch):
        y, weight = data.y if y is None else y, data.weight if weight is None else weight
        data = data.x
    if like is not None:
        missing, dtype = like.takes_missing, like.dtype
    if isinstance(data, Source):
        source = data.replace(form="padded")
        source = source if like is None else source.matched(like.header)
    else:
        header: Any = frames.header(data)
        if like is not None and like.header is not None and header is not None:
            data, header = frames.matched(data, like.header), like.header
        x = table(data)
        source = Source(x, dtype=cells.float_dtype(x), header=header)

    y = None if y is None else targets.read(y)
    weight = None if weight is None else cells.numbers("weight", weight)
    check_lengths(source.own, y, weight)
    if mesh is not None and source.mesh is None:
        if is_traced(source, y, weight):
            raise ValueError(sharding.NOT_TRACEABLE)
        source = source.across(mesh)
    dtype = np.dtype(dtype or source.dtype)
    if y is not None:
        source = source.replace(y=source.joined(y))
    if weight is not None:
        weight = weights(source.joined(weight), len(source)).astype(dtype)
        source = source.replace(weight=weight)
        if isinstance(weight, np.ndarray) and weight.min() == 0:
            source = source.subset(np.flatnonzero(weight))
    if source.y is not None and (y is not None or dtype != source.dtype):
        source = source.replace(y=targets.cast(source.y, dtype))
    source = source.checked(dtype, missing)
    if like is not None and isinstance(source.y, np.ndarray):
        like.check_targets(source.y)
    return source


def sample(
    data: Data, y: Any = None, weight: Any = None, *, missing: bool = False, least: int = 0
) -> Source:
    """What an ``init`` looks at: `Source.sample` of the `dataset`."""
    return dataset(data, y, weight, missing=missing).sample(least)


def weights(weight: Any, rows: int) -> Any:
    """A NumPy array of one weight a row, or a tracer."""
    weight = cells.numbers("weight", weight)
    check_lengths(rows, None, weight)
    if not isinstance(weight, np.ndarray):
        return weight
    if not (weight.min() >= 0 and 0 < (top := float(weight.max())) < np.inf):
        raise ValueError(
            "weight must be finite and at least 0, with one row above 0. "
            "Give the rows to leave out a weight of 0."
        )
    if not _WEIGHTS[0] <= top <= _WEIGHTS[1]:
        raise ValueError(f"The largest weight is {top:.3g}. Divide them all by weight.max().")
    return weight


def scalar(
    name: str,
    value: Any,
    dtype: DTypeLike = float,
    *,
    low: float = 0,
    high: float = math.inf,
    positive: bool = False,
) -> Any:
    """One checked number, as a NumPy scalar or a tracer."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    array = cells.numbers(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number. To try several, use ujax.sweep.")
    if isinstance(array, np.ndarray):
        whole = dtype.kind in "iu"
        inside = np.isfinite(array) and low <= array <= high and (array > 0 or not positive)
        if not inside or (whole and array % 1):
            raise ValueError(
                f"{name} must be a {'whole' if whole else 'finite'} number "
                f"{'above 0' if positive else f'of at least {low:g}'}"
                f"{f' and at most {high:g}' if high < math.inf else ''}, not {array}."
            )
        return array.astype(dtype)[()]
    return jax.lax.convert_element_type(array, dtype)


def number(name: str, value: Any, dtype: DTypeLike = float, **limits: Any) -> Array:
    """A hyperparameter as an array of one fixed type, so that no value retraces.

    The ``limits`` are ``low`` (0 by default), ``high`` and ``positive``.
    """
    return cells.placed(scalar(name, value, dtype, **limits))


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
        return sharding.home(value)
    if shape == (2,) and dtype == np.uint32:
        return jax.random.wrap_key_data(sharding.home(value))
    raise ValueError("key must be one JAX random key. Pass jax.random.key(0), or another seed.")
