"""The state and the step that Hebb's, Oja's and Sanger's rules share.

Each rule gives its own equation, as ``State.pull``. With a ``learning_rate``, a step is the batch's
mean Δw. Without one, the step sizes come from the data: see `sketch`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import schedules
from ujax.core.batch import batch_update, unpack
from ujax.core.model import Model
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.hebbian.products import Products, products
from ujax.hebbian.sketch import Sketch, advance
from ujax.numerics.running import Mean
from ujax.numerics.sums import divide, dot


class Hyper(Struct):
    learning_rate: Schedule | None
    memory: Array
    active: Array


class State(Model):
    """``components`` holds the wᵢ, k x features, which act on x less the ``mean``."""

    components: Array  # wᵢ, units x features. Those past `active` are zero.
    running: Mean
    total_variance: Array
    residual_variance: Array  # What the units leave unexplained.
    horizon: Array  # The weight of the rows behind the variances.
    covariance: Array | None  # Of the outputs, when there is a learning rate.
    sketch: Sketch | None  # When there is not.
    step: Array
    hyper: Hyper
    center: bool = static()
    whiten: bool = static()
    spare: int = static()

    @staticmethod
    def pull(w: Array, yx: Array, yy: Array) -> Array:
        """The rule's Δw / η, from the products yᵢ x and yᵢ yⱼ."""
        raise NotImplementedError

    def fixed_point(self, axes: Array) -> Array:
        """Where the rule takes the components, if these are the top principal axes."""
        raise NotImplementedError

    def masks(self, axes: int) -> tuple[Any, Any]:
        """Which units are in use, and which of so many axes of a sketch."""
        active = self.hyper.active
        return np.arange(self.k) < active, np.arange(axes) < active + self.spare

    @property
    def mean(self) -> Array:
        return self.running.value

    @property
    def k(self) -> int:
        return self.components.shape[-2]

    @property
    def features(self) -> int:
        return self.components.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.components.dtype


class Info(NamedTuple):
    loss: Array  # The mean squared error of reconstruction, before the step.
    change: Array  # Roughly the largest angle between a unit and where this batch would have it.


@jax.jit
def statistics(state: State, batch: Any) -> Products:
    """Sum the products of inputs and outputs."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    axes = state.components if state.sketch is None else state.sketch.axes
    return products(axes, x, weight, state.mean)


@jax.jit
def apply(state: State, stats: Products) -> tuple[State, Info]:
    """Move the units, the mean and the variances."""
    memory = jnp.where(stats.mass > 0, state.hyper.memory, 1)
    running = state.running.add(stats.x * state.center, stats.mass, memory)
    moved = divide(stats.mass, running.count) * state.center  # How far, toward the batch's mean.
    # Variances fade faster than the mean. Under a learning rate the old ones belong to other
    # weights. Without one, fading keeps the rounding errors of each step from piling up.
    if state.sketch is None:
        fade = jnp.minimum(3 * divide(stats.mass, running.count), 1)
    else:
        fade = jnp.where(stats.mass > 0, 100 * jnp.finfo(state.dtype).eps, 0)
    horizon = memory * (1 - fade) * state.horizon + stats.mass
    share = divide(stats.mass, horizon)

    # The batch's part in each new moment, once that is taken about the new mean.
    batch = Products(*(divide(value, stats.mass) for value in stats))
    shift = moved * (moved - 2 * share)
    yx = share * batch.yx + shift * jnp.outer(batch.y, batch.x)
    yy = share * batch.yy + shift * jnp.outer(batch.y, batch.y)
    total = (1 - share) * state.total_variance + share * batch.xx + shift * dot(batch.x, batch.x)

    if state.sketch is None:
        state, info = _textbook_step(state, batch, share, yy)
    else:
        state, info = _tuned_step(state, state.sketch, batch, share, yx, yy, total)
    total = jnp.maximum(total, 0)
    state = state.replace(running=running, horizon=horizon, total_variance=total)
    return state.replace(step=state.step + 1), info


update = batch_update(statistics, apply)


def _textbook_step(state: State, batch: Products, share: Array, yy: Array) -> tuple[State, Info]:
    assert state.covariance is not None and state.hyper.learning_rate is not None
    w, rate = state.components, schedules.at(state.hyper.learning_rate, state.step)
    pull = state.pull(w, batch.yx, batch.yy)
    loss = jnp.maximum(batch.xx - 2 * jnp.trace(batch.yy) + jnp.sum(batch.yy * dot(w, w.T)), 0)
    change = divide(jnp.linalg.norm(jax.lax.stop_gradient(pull), axis=1), jnp.diag(batch.yy))
    state = state.replace(
        components=w + rate * pull,
        covariance=(1 - share) * state.covariance + yy,
        residual_variance=(1 - share) * state.residual_variance + share * loss,
    )
    return state, Info(loss, change.max())


def _tuned_step(
    state: State, old: Sketch, batch: Products, share: Array, yx: Array, yy: Array, total: Array
) -> tuple[State, Info]:
    k, power = state.k, jnp.diag(batch.yy)
    active, live = state.masks(len(old.axes))
    new, remaining = advance(old, 1 - share, yx, yy, share * power, live)
    state = state.replace(
        components=state.fixed_point(new.axes[:k] * active[:, None]),
        sketch=new,
        residual_variance=jnp.maximum(total - jnp.sum(new.variances[:k], where=active), 0),
    )
    loss = jnp.maximum(batch.xx - jnp.sum(power[:k], where=active), 0)
    return state, Info(loss, divide(jnp.max(remaining[:k] * active), share))
