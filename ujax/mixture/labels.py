"""Check targets, and find the rows that have them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import validation
from ujax.core.batch import Batch
from ujax.core.classes import checked


def with_classes(data: Batch, count: Any, name: str) -> Batch:
    """``data`` with int32 labels, which must be below ``count``, the argument called ``name``."""
    if data.y is None:
        return data
    y = checked(data.y, len(data.x))
    if not validation.is_traced(y, count) and y.max() >= int(count):
        raise ValueError(
            f"y holds {y.max()}, but classes must be 0 to {int(count) - 1}, or -1 for unlabelled. "
            f"Renumber them, or raise {name}."
        )
    return Batch(data.x, jax.device_put(y), data.weight)


def with_targets(data: Batch, classes: int | None) -> tuple[Batch, int]:
    """``data`` checked, and the outputs that it needs: one a class, or one a column of floats."""
    y = data.y
    if y is None or y.ndim > 2:
        raise ValueError("y must hold a class, a number or a row of numbers for each row of x.")
    values = None if isinstance(y, jax.core.Tracer) else np.asarray(y).reshape(len(y), -1)
    if classes is None and jnp.issubdtype(y.dtype, jnp.floating):
        if values is not None:
            validation.check_cells(values, y.dtype, missing=True, name="y")
            if np.isnan(values).any(1).all():
                raise ValueError("y has NaN in every row. Give some rows a target.")
        return data, y.size // len(y)
    if classes is None:
        if values is None:
            raise ValueError("y is traced, so the classes cannot be counted. Pass classes=.")
        classes = max(int(values.max()) + 1, 2)
        if classes > max(len(y) // 2, 100):
            raise ValueError(
                f"y holds integers up to {classes - 1}, which are read as classes. For regression "
                "pass y.astype(float), or else renumber them from 0."
            )
    return with_classes(data, validation.size("classes", classes, low=2), "classes"), classes


def known(y: Any, weight: Array) -> tuple[Array, Array]:
    """``y`` with 0 for what is unknown, and ``weight`` with 0 for those rows."""
    if y is None:
        raise ValueError("This rule needs targets. Pass ujax.Batch(x, y).")
    y = jnp.asarray(y)
    is_float = jnp.issubdtype(y.dtype, jnp.floating)
    unknown = (jnp.isnan(y) if is_float else y < 0).reshape(len(y), -1).any(1) | (weight == 0)
    y = jnp.where(unknown.reshape(-1, *[1] * (y.ndim - 1)), 0, y)
    return y, jnp.where(unknown, 0, weight)
