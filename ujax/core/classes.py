"""Class labels: integers from 0, with -1 for a row that has none."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import validation
from ujax.core.batch import Batch, check_lengths


def checked(y: Any, rows: int) -> Any:
    """One int32 class a row, as a NumPy array or a tracer. NaN becomes -1."""
    if y is None or np.ndim(y) == 0 or np.shape(y)[1:] not in ((), (1,)):
        raise ValueError("y must hold one class a row: an integer from 0, or -1 if unlabelled.")
    y = validation.table(y, "y")[:, 0]
    check_lengths(rows, y, None)
    if isinstance(y, np.ndarray):
        y = np.where(np.isnan(y), -1, y.astype(float))
        for row in np.flatnonzero((y < -1) | (y >= 2**31) | (y != np.floor(y)))[:1]:
            raise ValueError(
                f"y holds {y[row]:g} at row {row}. "
                "Classes are integers from 0, and -1 is unlabelled."
            )
        if y.max() < 0:
            raise ValueError("y has no labelled rows. Give some a class of 0 or more.")
    return y.astype(np.int32)


def classified(x: Any, y: Any, classes: int | None, mesh: Any = None) -> tuple[Batch, int]:
    """Checked rows with their labels, and the number of classes."""
    with jax.ensure_compile_time_eval():  # Rows that a jitted caller closes over stay known.
        data = validation.dataset(x, y, mesh=mesh)
        y = checked(data.y, len(data.x))
        data = Batch(data.x, jax.device_put(y), data.weight)
    is_known = isinstance(y, np.ndarray)
    if classes is not None:
        return data, validation.size("classes", classes, low=max(y.max() + 1, 2) if is_known else 2)
    if not is_known:
        raise ValueError("y is traced, so the classes cannot be counted. Pass classes=.")
    if len(np.unique(y[y >= 0])) < 2:
        raise ValueError(f"y has only class {y.max()}. Label a row of every class.")
    if y.max() > max(len(y), 100):
        raise ValueError(f"y holds {y.max()}, which asks for as many classes. Number them from 0.")
    return data, int(y.max()) + 1


def of_batch(y: Any, weight: Array) -> Array:
    """A batch's classes. Padding is unlabelled, as is all of a batch with no ``y``."""
    if y is None:
        return jnp.full(len(weight), -1)
    y = jnp.asarray(y)
    return jnp.where((weight > 0) & (y >= 0), y, -1).astype(jnp.int32)
