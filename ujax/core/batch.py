"""A batch of rows, and the update that is made of additive statistics."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ujax.core import cells
from ujax.core.struct import Struct
from ujax.core.tracing import as_pytree, has_tracer
from ujax.numerics.sums import divide

Update = Callable[[Any, Any], tuple[Any, Any]]
Statistics = Callable[[Any, Any], Any]
# Adds up ``statistics(state, batch)`` over some rows, given ``statistics`` and ``state``.
Total = Callable[[Statistics, Any], Any]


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


def usual_length(rows: int) -> int:
    """The length that so many rows are padded to. There are few, so that few programs compile."""
    power = 1 << max((rows - 1).bit_length(), 7)
    step = power // (1 if power <= 2**11 else 4 if power <= 2**14 else 8)
    return -(-rows // step) * step


def padded(batch: Batch, length: int | None = None, dtype: DTypeLike | None = None) -> Batch:
    """A copy of ``length`` rows, by default the `usual_length`. Those added have weight 0."""
    rows, dtype = len(batch.x), dtype or batch.x.dtype
    length = length or usual_length(rows)
    y = None if batch.y is None else cells.filled(batch.y, batch.y.dtype, length)
    weight: Any
    if has_tracer(batch.weight):
        weight = jnp.pad(batch.weight, (0, length - rows)).astype(dtype)
    else:
        weight = cells.aligned((length,), dtype)
        weight[:rows], weight[rows:] = 1 if batch.weight is None else np.asarray(batch.weight), 0
    return Batch(cells.filled(batch.x, dtype, length), y, weight)


class Summed(Struct):
    """An update that sees its rows only through sums, which any number of cores can share."""

    def over(self, state: Any, total: Total) -> tuple[Any, Any]:
        """The step, on the rows that ``total`` adds up."""
        raise NotImplementedError

    def shortcut(self, blocks: Any, state: Any) -> tuple[Total, list[Any]] | None:
        """A faster ``total`` for many steps on these `Blocks`, and the arrays that it keeps."""
        return None

    def __call__(self, state: Any, batch: Any) -> tuple[Any, Any]:
        return self.over(state, lambda statistics, given: statistics(given, batch))


class BatchRule(Summed):
    """``apply(state, statistics(state, batch))``. Both must be pytrees, such as a `Partial`."""

    statistics: Statistics
    apply: Update

    def over(self, state: Any, total: Total) -> tuple[Any, Any]:
        return _call(self.apply, state, total(self.statistics, state))


@jax.jit
def _call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def batch_update(statistics: Statistics, apply: Update) -> Update:
    """The jitted ``update`` of a batch rule: ``apply(state, statistics(state, batch))``.

    ``statistics`` must be a weighted sum over the rows of a `Batch`, so that the loops can add it
    up over blocks of rows, cores and devices.
    """
    return jitted(BatchRule(as_pytree(statistics), as_pytree(apply)))


def jitted(rule: Summed) -> Update:
    """A rule's ``update``, in which `summed` finds the rule again."""
    update: Any = jax.jit(rule)
    update.__name__ = "update"
    update.__doc__ = "One step: gather the batch's `statistics`, then `apply` them."
    return update


def summed(update: Any) -> Summed | None:
    """The batch rule inside any number of `jax.jit`. Other wrappers may have changed it."""
    while isinstance(update, type(_call)):
        update = getattr(update, "__wrapped__", None)
    return update if isinstance(update, Summed) else None


def remembered(memory: Array, mass: Array, window: Array) -> Array:
    """The weight that a batch rule leaves to the past, after a batch of weight ``mass``.

    It is ``memory``, or more if that is needed to average over a weight of ``window``.
    """
    unseen = jnp.where(mass < 0.999 * window, 1 - divide(mass, window), 0)
    return jnp.where(mass > 0, jnp.maximum(memory, unseen), 1)


def check_width(shape: tuple[int, ...], features: int) -> None:
    """Refuse anything but rows of ``features`` columns."""
    if len(shape) != 2:
        fits = math.prod(shape) % features == 0
        cure = f"Use x.reshape(-1, {features})" if fits else "Pass the columns that init or fit saw"
        raise ValueError(f"x has shape {shape}, but must be 2-D: (rows, {features}). {cure}.")
    if shape[1] != features:
        raise ValueError(
            f"x has {shape[1]} columns, but the state was made for {features}. "
            "Pass the same columns as to init or fit."
        )
    if shape[0] == 0:
        raise ValueError("x has no rows. Pass at least one.")


def check_lengths(rows: int, y: Any, weight: Any) -> None:
    """Refuse targets or weights that are not one a row."""
    if y is not None and np.shape(y)[:1] != (rows,):
        raise ValueError(f"y has shape {np.shape(y)}, but x has {rows} rows. Pass one a row.")
    if weight is not None and np.shape(weight) != (rows,):
        raise ValueError(
            f"weight has shape {np.shape(weight)}, but x has {rows} rows. Pass one number a row."
        )
