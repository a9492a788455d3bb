"""Class labels: integers from 0, with -1 for a row that has none."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import validation
from ujax.core.batch import Batch


def classified(x: Any, y: Any, classes: int | None) -> tuple[Batch, int]:
    """Checked rows with integer labels, and the number of classes."""
    with jax.ensure_compile_time_eval():  # Labels that a jitted caller closes over stay known.
        data = validation.dataset(x, y)
    if data.y is None or data.y.ndim != 1:
        raise ValueError("y must hold one class a row: an integer from 0, or -1 if unlabelled.")
    if isinstance(data.y, jax.core.Tracer):
        if classes is None:
            raise ValueError("y is traced, so the classes cannot be counted. Pass classes=.")
        return data.replace(y=data.y.astype(jnp.int32)), validation.size("classes", classes, low=2)

    y = np.asarray(data.y)
    y = np.where(np.isnan(y), -1, y)
    for row in np.flatnonzero(~((y >= -1) & (y == np.floor(y)) & (y < 2**20)))[:1]:
        raise ValueError(
            f"y holds {y[row]} at row {row}. Classes are integers from 0, and -1 is unlabelled."
        )
    if y.max() < 0:
        raise ValueError("y has no labelled rows. Give at least one row of each class its label.")
    least = int(y.max()) + 1
    if classes is None and len(np.unique(y[y >= 0])) < 2:
        raise ValueError(f"y has only class {least - 1}. Label a row of every class.")
    classes = least if classes is None else validation.size("classes", classes, low=max(least, 2))
    with jax.ensure_compile_time_eval():
        return data.replace(y=validation.to_device(y, jnp.int32)), classes


def of_batch(y: Any, weight: Array) -> Array:
    """A batch's classes. Padding is unlabelled, as is all of a batch with no ``y``."""
    if y is None:
        return jnp.full(len(weight), -1)
    y = jnp.asarray(y)
    return jnp.where((weight > 0) & (y >= 0), y, -1).astype(jnp.int32)
