"""What Hebb's, Oja's and Sanger's rules share, which is all but the limits of one sum.

    Δwᵢ = η yᵢ (x - Σⱼ yⱼ wⱼ),    yᵢ = wᵢ·x

Each rule's ``State.limits`` says which j enter the sum of unit i. With a ``learning_rate``, a step
is the batch's mean Δw. Without one, the step sizes come from the data: see `sketch`.
"""

from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.core import limits, schedules, validation
from ujax.core.batch import Batch, batch_update, unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.running import Mean
from ujax.hebbian.sketch import Sketch, advance, nearest_basis, orthonormal
from ujax.numerics.sums import divide, dot, moments, squared_lengths
from ujax.numerics.tiles import sum_tiles, tile_size

_SAMPLE_CELLS = 2**18  # How much of the data `init` looks at.


class Hyper(Struct):
    learning_rate: Schedule | None
    memory: Array
    active: Array
    spare: Array


class State(Struct):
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

    @staticmethod
    def limits(k: int) -> np.ndarray:
        """Whether unit j enters the sum of unit i, as a k x k mask."""
        raise NotImplementedError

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
    def dtype(self) -> Any:
        return self.components.dtype


class Info(NamedTuple):
    loss: Array  # The mean squared error of reconstruction, before the step.
    change: Array  # Roughly the largest angle between a unit and where this batch would have it.


class Statistics(NamedTuple):
    """Weighted sums over rows, with x taken about the state's mean."""

    mass: Array
    x: Array
    y: Array
    xx: Array  # Σ |x|²
    yx: Array
    yy: Array


Rule = TypeVar("Rule", bound=State)


def init(
    rule: type[Rule],
    key: Array,
    x: Any,
    k: int,
    *,
    learning_rate: Schedule | None = None,
    center: bool = True,
    memory: ArrayLike = 1.0,
    whiten: bool = False,
    spare: int = 16,
    active: ArrayLike | None = None,
) -> Rule:
    """Make ``k`` random orthonormal units for rows like ``x``.

    Args:
        rule: The rule's state class.
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of units, at most the number of features.
        learning_rate: η, a number or a schedule. It is stable below 1 / the largest variance for
            large batches, and 1 / |x|² for single rows. By default the step tunes itself.
        center: Track the mean and subtract it. If False, the mean stays at 0.
        memory: The weight that each step leaves to the past. Below 1 it follows a drifting stream.
        whiten: Have `encode` give uncorrelated outputs of variance 1.
        spare: Hidden axes beyond k, which speed up the self-tuned step.
        active: Use only this many units. Unlike k, it can be swept.
    """
    key, data, k = validation.key(key), validation.sample(x), validation.size("k", k)
    features, dtype = data.x.shape[1], data.x.dtype
    if k > features:
        raise ValueError(
            f"k is {k}, but x has only {features} columns, and so only {features} components. "
            f"Use k={features} or fewer."
        )
    if learning_rate is not None:
        learning_rate = schedules.cast("learning_rate", learning_rate, dtype)
    hyper = Hyper(
        learning_rate=learning_rate,
        memory=validation.number("memory", memory, dtype, high=1),
        active=validation.number("active", k if active is None else active, "int32", low=1, high=k),
        spare=validation.number("spare", spare, "int32"),
    )
    axes = min(k + validation.size("spare", spare, low=0), features)
    limits.check(f"Training {k:,} components", axes * features, dtype, copies=16)
    rows = Batch(data.x, weight=data.weight)
    return _start(rule, key, rows, hyper, k, axes, bool(center), bool(whiten))


def delta(
    rule: type[State], components: Array, x: Array, weight: Array, learning_rate: ArrayLike
) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    return _pull(rule, components, _sums(components, x, weight)) * learning_rate


def _pull(rule: type[State], components: Array, sums: Statistics) -> Array:
    """Σ yᵢ (x - Σⱼ yⱼ wⱼ) over the rows."""
    return sums.yx - dot(sums.yy * rule.limits(len(components)), components)


def _sums(components: Array, x: Array, weight: Array) -> Statistics:
    y = dot(x, components.T)
    weighted = y.T * weight[None]
    squares = squared_lengths(x)
    sums = dot(weight, x), dot(weight, y), dot(weight, squares), dot(weighted, x), dot(weighted, y)
    return Statistics(weight.sum(), *sums)


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Sum the products of inputs and outputs."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    axes = state.components if state.sketch is None else state.sketch.axes
    size = rows_a_tile(axes)
    return sum_tiles(lambda x, weight: _sums(axes, x - state.mean[None], weight), x, weight, size)


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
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
    batch = Statistics(*(divide(value, stats.mass) for value in stats))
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


def _textbook_step(state: State, batch: Statistics, share: Array, yy: Array) -> tuple[State, Info]:
    assert state.covariance is not None
    w, rate = state.components, schedules.at(state.hyper.learning_rate, state.step)
    pull = _pull(type(state), w, batch)
    loss = jnp.maximum(batch.xx - 2 * jnp.trace(batch.yy) + jnp.sum(batch.yy * dot(w, w.T)), 0)
    change = divide(jnp.linalg.norm(jax.lax.stop_gradient(pull), axis=1), jnp.diag(batch.yy))
    state = state.replace(
        components=w + rate * pull,
        covariance=(1 - share) * state.covariance + yy,
        residual_variance=(1 - share) * state.residual_variance + share * loss,
    )
    return state, Info(loss, change.max())


def _tuned_step(
    state: State, old: Sketch, batch: Statistics, share: Array, yx: Array, yy: Array, total: Array
) -> tuple[State, Info]:
    k, power = state.k, jnp.diag(batch.yy)
    active, live = _masks(state.hyper, k, len(old.axes))
    new, remaining = advance(old, 1 - share, yx, yy, share * power, live)
    # Units that enter each other's sums have no order, so they keep the mixture that they had.
    mixing = state.limits(k) & state.limits(k).T & jnp.outer(active, active)
    state = state.replace(
        components=nearest_basis(state.components, new.axes[:k] * active[:, None], mixing),
        sketch=new,
        residual_variance=jnp.maximum(total - jnp.sum(new.variances[:k], where=active), 0),
    )
    loss = jnp.maximum(batch.xx - jnp.sum(power[:k], where=active), 0)
    return state, Info(loss, divide(jnp.max(remaining[:k] * active), share))


def rows_a_tile(axes: Array) -> int:
    """Enough rows to fill the cache, and to outweigh adding up a tile's sums."""
    return max(tile_size(axes.shape[1]), 4 * len(axes))


def _masks(hyper: Hyper, k: int, axes: int) -> tuple[Array, Array]:
    """Which units are in use, and which of the sketch's axes."""
    return jnp.arange(k) < hyper.active, jnp.arange(axes) < hyper.active + hyper.spare


@partial(jax.jit, static_argnums=(0, 4, 5, 6, 7))
def _start(
    rule: type[Rule],
    key: Array,
    data: Batch,
    hyper: Hyper,
    k: int,
    axes: int,
    center: bool,
    whiten: bool,
) -> Rule:
    features, dtype = data.x.shape[1], data.x.dtype
    stride = -(-len(data.x) // max(_SAMPLE_CELLS // features, 16))
    x, _, weight = unpack(jax.tree.map(lambda leaf: leaf[::stride], data), features, dtype)
    mean = moments(x, weight)[0] * center
    tuned = hyper.learning_rate is None
    active, live = _masks(hyper, k, axes)
    basis = orthonormal(jax.random.normal(key, (axes if tuned else k, features), dtype))
    basis *= (live if tuned else active)[:, None]
    sums = _sums(basis, x - mean[None], divide(weight, weight.sum()))
    zero = jnp.zeros((), dtype)
    return rule(
        components=basis[:k] * active[:, None],
        # The textbook's step needs a good mean from the first row on, so the sample counts.
        running=Mean.start(mean, zero if tuned else weight.sum()),
        total_variance=sums.xx,
        residual_variance=jnp.maximum(sums.xx - jnp.sum(jnp.diag(sums.yy)[:k], where=active), 0),
        horizon=zero,
        covariance=None if tuned else sums.yy,
        sketch=Sketch(basis, jnp.diag(sums.yy)) if tuned else None,
        step=jnp.zeros((), jnp.int32),
        hyper=hyper,
        center=center,
        whiten=whiten,
    )
