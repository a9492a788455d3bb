"""The one reading of ``y``.

Classes are integers from 0, and -1 is unlabelled. Regression targets are floats, and NaN is
unlabelled. A masked or missing entry is unlabelled in both.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ujax.core import cells, frames
from ujax.core.batch import check_lengths
from ujax.core.source import Source


def read(y: Any) -> Any:
    """``y`` as int32 if it is of an integer type, and otherwise as floats. It may be traced."""
    values = cells.numbers("y", y)
    if jnp.issubdtype(values.dtype, jnp.floating) and not frames.holds_integers(y):
        return values
    if isinstance(values, np.ndarray) and values.size and values.dtype.kind in "fiu":
        values = np.nan_to_num(values, nan=-1)
        low, top = int(values.min()), int(values.max())
        if values.dtype.kind == "u" and top == np.iinfo(values.dtype).max and top - 1 not in values:
            raise ValueError(
                f"y holds {top}, which is what -1 becomes in {values.dtype}. "
                "Use y.astype(int) before you mark rows as unlabelled."
            )
        if top >= 2**31 or low < -(2**31):
            raise ValueError(f"y runs from {low} to {top}. Number classes from 0, or use floats.")
    return values.astype(np.int32)


def cast(y: Any, dtype: DTypeLike) -> Any:
    """What `read` gave, with floats checked as the cells of x are, and cast to ``dtype``."""
    if y.dtype == np.int32:
        return y
    if isinstance(y, np.ndarray) and y.size:
        cells.check_cells(y.reshape(len(y), -1), dtype, missing=True, name="y")
        cells.check_cast(y.reshape(len(y), -1), dtype, "y")
    return y.astype(dtype)


def classes(y: Any, rows: int) -> Any:
    """One int32 class a row, of which some are labelled. Whole floats will do, and NaN is -1."""
    y = None if y is None else read(y)
    if y is None or y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError("y must hold one class a row: an integer from 0, or -1 if unlabelled.")
    y = y.reshape(-1)
    check_lengths(rows, y, None)
    if not isinstance(y, np.ndarray):
        return jnp.nan_to_num(y, nan=-1).astype(np.int32)
    y = np.where(np.isnan(y), -1, y)
    for row in np.flatnonzero((y < -1) | (y >= 2**31) | (y != np.floor(y)))[:1]:
        raise ValueError(
            f"y holds {y[row]:g} at row {row}. Classes are integers from 0, and -1 is unlabelled."
        )
    if y.max() < 0:
        raise ValueError("y has no labelled rows. Give some a class of 0 or more.")
    return y.astype(np.int32)


def classified(
    data: Source, count: Any = None, *, name: str = "classes", least: int = 2
) -> tuple[Source, int]:
    """``data`` with its `classes` to learn from, and how many there are.

    ``count`` is the argument called ``name``, already checked, if the user gave it. Without it,
    at least ``least`` classes must have a row.
    """
    y = classes(data.y, len(data))
    if not isinstance(y, np.ndarray):
        if count is None:
            raise ValueError(f"y is traced, so the classes cannot be counted. Pass {name}=.")
        return data.replace(y=y), count
    seen = np.unique(y).tolist()
    if seen == [-1, 1]:
        raise ValueError(
            "y holds only -1 and 1, but -1 means unlabelled. For two classes, pass y > 0. "
            "If the other rows are unlabelled, call the one known class 0."
        )
    if count is None:
        if sum(label >= 0 for label in seen) < least:
            raise ValueError(
                f"y has only class {seen[-1]}, but needs two classes or more. "
                "Label a row of every class."
            )
        if seen[-1] > max(len(y) // 2, 100):
            raise ValueError(
                f"y holds {seen[-1]}, which asks for as many classes. Number them from 0, "
                "or for regression pass y.astype(float)."
            )
        count = seen[-1] + 1
    elif isinstance(count, int):
        check_below(y, count, name)
    return data.replace(y=y), count


def outputs(data: Source, count: int | None) -> tuple[Source, int | None]:
    """For a rule that takes both kinds: `classified` data, or else float targets and None."""
    y = data.y
    if y is None or y.ndim > 2:
        raise ValueError("y must hold a class, a number or a row of numbers for each row of x.")
    if count is not None or y.dtype == np.int32:
        return classified(data, count)
    if isinstance(y, np.ndarray) and not is_known(y).any():
        raise ValueError("y has NaN in every row. Give some rows a target.")
    return data, None


def check_below(y: np.ndarray, count: int, name: str = "classes") -> None:
    """Refuse a class that has no place among ``count``, the argument called ``name``."""
    if (highest := np.fmax.reduce(y, None)) >= count:
        raise ValueError(
            f"y holds {highest:g}, but there are only classes 0 to {count - 1}, and -1 for "
            f"unlabelled. Renumber them, or raise {name}."
        )


def labelled(data: Source) -> Source:
    """The rows that have a target. Traced targets cannot be looked at, so then all the rows."""
    if not isinstance(data.y, np.ndarray) or (known := is_known(data.y)).all():
        return data
    return data.subset(np.flatnonzero(known))


def is_known(y: Any) -> Any:
    """Whether each row has a target."""
    return (y == y if jnp.issubdtype(y.dtype, jnp.floating) else y >= 0).reshape(len(y), -1).all(1)


def of_batch(y: Any, weight: Array) -> Array:
    """A batch's classes. Padding is unlabelled, as is all of a batch with no ``y``."""
    if y is None:
        return jnp.full(len(weight), -1)
    y = jnp.asarray(y)
    return jnp.where((weight > 0) & (y >= 0), y, -1).astype(jnp.int32)


def known(y: Any, weight: Array) -> tuple[Array, Array]:
    """A batch's targets with 0 for what is unknown, and ``weight`` with 0 for those rows."""
    if y is None:
        raise ValueError("This rule needs targets, and the batch has no y. Pass ujax.Batch(x, y).")
    y = jnp.asarray(y)
    counts = is_known(y) & (weight > 0)
    return jnp.where(counts.reshape(-1, *[1] * (y.ndim - 1)), y, 0), jnp.where(counts, weight, 0)
