"""Values that change with the step.

A schedule is a callable pytree, so its numbers can be swept and never cause a compile. Wherever a
rule takes a schedule, a float stands for a constant one.
"""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from ujax.core import validation
from ujax.core.struct import Struct, static
from ujax.core.tracing import as_pytree

Shape = Literal["exponential", "linear", "inverse", "cosine"]


class Decay(Struct):
    """From ``start`` at step 0 to ``end`` at ``steps``, and level after that."""

    start: Any
    end: Any
    steps: Any
    warmup: Any
    shape: Shape = static()

    def __call__(self, step: ArrayLike) -> Array:
        done = jnp.clip((step - self.warmup) / jnp.maximum(self.steps - self.warmup, 1), 0, 1)
        if self.shape == "cosine":
            done = (1 - jnp.cos(jnp.pi * done)) / 2
        value = self.start * (1 - done) + self.end * done
        if self.shape in ("exponential", "inverse"):
            positive = (self.start > 0) & (self.end > 0)
            start, end = jnp.where(positive, self.start, 1), jnp.where(positive, self.end, 1)
            if self.shape == "exponential":
                curved = start * (end / start) ** done
            else:
                curved = start / (1 + (start / end - 1) * done)
            value = jnp.where(positive, curved, value)
        return value * jnp.minimum(1, (step + 1) / (self.warmup + 1))


Schedule = ArrayLike | Callable[[Any], ArrayLike]
"""A number, a `Decay`, or any function of the step."""


def decay(
    start: ArrayLike,
    end: ArrayLike,
    steps: ArrayLike,
    *,
    shape: Shape = "exponential",
    warmup: ArrayLike = 0,
) -> Decay:
    """Go from ``start`` to ``end`` over ``steps`` updates, then stay there.

    ``shape`` is exponential, linear, inverse (1/t) or cosine. Exponential and inverse curves never
    reach 0, so with 0 at either end they are linear. The first ``warmup`` of the steps ramp up to
    ``start``.
    """
    validation.choice("shape", shape, Shape)
    return Decay(
        validation.number("start", start),
        validation.number("end", end),
        validation.number("steps", steps, low=1),
        validation.number("warmup", warmup),
        shape,
    )


def cosine(peak: ArrayLike, steps: ArrayLike, *, warmup: ArrayLike = 0) -> Decay:
    """Ramp up to ``peak`` over ``warmup`` updates, then fall to 0 at ``steps`` on a cosine."""
    return decay(peak, 0.0, steps, shape="cosine", warmup=warmup)


def cast(name: str, schedule: Schedule, dtype: DTypeLike, **limits: Any) -> Schedule:
    """Check a schedule against the ``limits`` of `validation.number`, and cast it, for ``init``."""
    if isinstance(schedule, Decay):
        for value in (schedule.start, schedule.end):
            validation.number(name, value, **limits)
        return jax.tree.map(lambda leaf: validation.number(name, leaf, dtype), schedule)
    if callable(schedule):
        return jax.tree_util.Partial(_typed, as_pytree(schedule), validation.number(name, 0, dtype))
    return validation.number(name, schedule, dtype, **limits)


def _typed(schedule: Callable[[Any], ArrayLike], like: Array, step: ArrayLike) -> Array:
    return jnp.asarray(schedule(step), like.dtype)


def at(schedule: Schedule, step: ArrayLike) -> Array:
    """The schedule's value at ``step``, for ``update``."""
    return jnp.asarray(schedule(step) if callable(schedule) else schedule)
