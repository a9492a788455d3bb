"""A batch of rows, and the update that is made of additive statistics."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ujax.core.struct import Struct
from ujax.numerics.sums import divide

Update = Callable[[Any, Any], tuple[Any, Any]]

# By identity and not as attributes, which a wrapper that changes the rule would inherit.
_parts: WeakKeyDictionary[Any, tuple[Any, Update]] = WeakKeyDictionary()


class Batch(Struct):
    """Rows ``x``, with an optional target ``y`` and ``weight`` for each.

    A row of weight 0 is padding: it changes nothing, whatever it holds. Classes are integers from
    0, and -1 is unlabelled. Regression targets are floats, and NaN is unlabelled.
    """

    x: Any
    y: Any = None
    weight: Any = None


def unpack(batch: Any, features: int, dtype: DTypeLike) -> tuple[Array, Any, Array]:
    """``x, y, weight`` of an array or a `Batch`, as the first line of an ``update``.

    ``x`` and ``weight`` are cast to ``dtype``. Padding rows are zeroed, since 0 x NaN is NaN.
    """
    batch = batch if isinstance(batch, Batch) else Batch(batch)
    x = jnp.asarray(batch.x, dtype)
    check_width(x.shape, features)
    check_lengths(len(x), batch.y, batch.weight)
    if batch.weight is None:
        return x, batch.y, jnp.ones(len(x), dtype)
    weight = jnp.asarray(batch.weight, dtype)
    return jnp.where(weight[:, None] > 0, x, 0), batch.y, weight


def batch_update(statistics: Callable[[Any, Any], Any], apply: Update) -> Update:
    """The jitted ``update`` of a batch rule: ``apply(state, statistics(state, batch))``.

    ``statistics`` must be a weighted sum over the rows of a `Batch`, so that the loops can add it
    up over the chunks of a stream and the devices of a mesh.
    """

    def update(state: Any, batch: Any) -> tuple[Any, Any]:
        """One step: gather the batch's `statistics`, then `apply` them."""
        return apply(state, statistics(state, batch))

    update.__module__ = statistics.__module__
    jitted = jax.jit(update)
    _parts[jitted] = statistics, apply
    return jitted


def batch_parts(update: Any) -> tuple[Any, Update] | None:
    """The ``statistics`` and ``apply`` of an ``update`` that `batch_update` made, or else None."""
    return _parts.get(update) if isinstance(update, jax.stages.Wrapped) else None


def remembered(memory: Array, mass: Array, window: Array) -> Array:
    """The weight that a batch rule leaves to the past, after a batch of weight ``mass``.

    It is ``memory``, or more if that is needed to average over a weight of ``window``.
    """
    unseen = jnp.where(mass < 0.999 * window, 1 - divide(mass, window), 0)
    return jnp.where(mass > 0, jnp.maximum(memory, unseen), 1)


def check_width(shape: tuple[int, ...], features: int) -> None:
    """Refuse anything but rows of ``features`` columns."""
    if len(shape) != 2:
        raise ValueError(
            f"x has shape {shape}, but must be 2-D: (rows, {features}). "
            f"Use x.reshape(-1, {features})."
        )
    if shape[1] != features:
        raise ValueError(
            f"x has {shape[1]} columns, but the state was made for {features}. "
            "Pass the same columns as to init or fit."
        )
    if shape[0] == 0:
        raise ValueError("x has no rows. Pass at least one.")


def check_lengths(rows: int, y: Any, weight: Any) -> None:
    """Refuse targets or weights that are not one a row."""
    if y is not None and jnp.shape(y)[:1] != (rows,):
        raise ValueError(f"y has shape {jnp.shape(y)}, but x has {rows} rows. Pass one a row.")
    if weight is not None and jnp.shape(weight) != (rows,):
        raise ValueError(
            f"weight has shape {jnp.shape(weight)}, but x has {rows} rows. Pass one number a row."
        )
