"""A supervised linear layer, to put on top of an unsupervised one.

    Δwᵢ = η (tᵢ - oᵢ) x,    Δbᵢ = η (tᵢ - oᵢ),    oᵢ = wᵢ·x + bᵢ

This is the delta rule of Widrow and Hoff (1960), "Adaptive switching circuits". η is
``learning_rate``. The target t is ``y``: one-hot if that holds classes, and as it is if it holds
floats. Without a rate, each step goes straight to the rule's fixed point, which is the
least-squares fit to the rows remembered.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve
from jax.typing import ArrayLike

from ujax.core import limits, schedules, validation
from ujax.core.batch import Batch, batch_update, unpack
from ujax.core.classes import classified, of_batch
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.readouts import rowwise
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.running import Mean
from ujax.numerics.sums import divide, dot, moments
from ujax.numerics.tiles import sum_tiles, tile_size


class Hyper(Struct):
    learning_rate: Schedule | None
    ridge: Array
    memory: Array


class State(Struct):
    """``weights`` holds the wᵢ, outputs x features, and ``bias`` the bᵢ."""

    weights: Array  # wᵢ, outputs x features
    origin: Array  # x is taken about this: its mean, or 0 under a learning rate.
    bias: Array  # bᵢ
    seen: Array  # Which outputs have had a target other than 0.
    running: Mean | None  # Of the rows [x, t], when there is no learning rate.
    covariance: Array | None  # Likewise.
    step: Array
    hyper: Hyper
    classes: int | None = static()  # None for regression.
    target_shape: tuple[int, ...] = static()

    @property
    def features(self) -> int:
        return self.weights.shape[-1]

    @property
    def dtype(self) -> Any:
        return self.weights.dtype


class Info(NamedTuple):
    loss: Array  # The mean |t - o|²: before a step with a rate, and after one without.


class Statistics(NamedTuple):
    """Weighted sums over the labelled rows."""

    mass: Array
    targets: Array  # Σ |t|
    sums: tuple[Array, ...]


def init(
    key: Array,
    x: Any,
    y: Any = None,
    *,
    classes: int | None = None,
    learning_rate: Schedule | None = None,
    ridge: ArrayLike = 1e-4,
    memory: ArrayLike = 1.0,
) -> State:
    """Make a layer of zero weights from rows like ``x`` to targets like ``y``.

    Args:
        key: Unused, since the start is not random.
        x: Rows, or a `Batch`.
        y: Integer classes, with -1 unlabelled, or float targets, with NaN unlabelled.
        classes: Their number, by default read from ``y``.
        learning_rate: η, a number or a schedule. By default the layer solves for its weights.
        ridge: Without a rate, the share of each input's variance that is added to it.
        memory: Without a rate, the weight that each step leaves to the past.
    """
    validation.key(key)
    data = validation.sample(x, y)
    if data.y is None or data.y.ndim > 2:
        raise ValueError("y must hold a class, a number or a vector of numbers for each row.")
    if classes is not None or not jnp.issubdtype(data.y.dtype, jnp.floating):
        data, classes = classified(data, None, classes)
    elif not validation.is_traced(data.y):
        targets = validation.table(data.y, "y")
        validation.check_cells(targets, data.x.dtype, missing=True, name="y")
        if np.isnan(targets).any(axis=1).all():
            raise ValueError("y has no row without NaN. Give some rows their targets.")
    dtype, features = data.x.dtype, data.x.shape[1]
    if learning_rate is None:
        limits.check(f"Solving for {features:,} columns", features**2, dtype, copies=10)
    else:
        learning_rate = schedules.cast("learning_rate", learning_rate, dtype)
    hyper = Hyper(
        learning_rate=learning_rate,
        ridge=validation.number("ridge", ridge, dtype),
        memory=validation.number("memory", memory, dtype, high=1),
    )
    return _start(data, hyper, classes)


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Sum the delta rule's terms, or with no rate the moments of [x, t] about their mean."""

    def of_tile(rows: tuple[Array, Array], weight: Array) -> Statistics:
        x, t = rows
        if state.running is None:
            error = t - _outputs(state, x)
            weighted = error.T * weight[None]
            sums = dot(weighted, x), weighted.sum(axis=1), jnp.sum(weighted * error.T)
            return Statistics(weight.sum(), dot(weight, abs(t)), sums)
        z = jnp.concatenate([x, t], axis=1) - state.running.value[None]
        scatter = dot(z.T * weight[None], z)
        return Statistics(weight.sum(), dot(weight, abs(t)), (dot(weight, z), scatter))

    x, y, weight = unpack(batch, state.features, state.dtype)
    if y is None:
        raise ValueError("readout learns from targets. Pass ujax.Batch(x, y).")
    if state.classes is not None and jnp.shape(y)[1:] == (1,):
        y = jnp.asarray(y)[:, 0]
    if jnp.shape(y)[1:] != state.target_shape:
        raise ValueError(
            f"y has shape {jnp.shape(y)}, but the state was made for rows of shape "
            f"{state.target_shape}. Pass y as it was given to init or fit."
        )
    t, weight = _targets(y, weight, state.classes)
    return sum_tiles(of_tile, (x, t), weight, tile_size(state.features))


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Take the mean step of the delta rule, or solve for where it would end."""
    if state.running is None:
        rate = schedules.at(state.hyper.learning_rate, state.step)
        pull, error, loss = (divide(value, stats.mass) for value in stats.sums)
        state = state.replace(weights=state.weights + rate * pull, bias=state.bias + rate * error)
    else:
        state, loss = _least_squares(state, state.running, stats)
    return state.replace(seen=state.seen | (stats.targets > 0), step=state.step + 1), Info(loss)


update = batch_update(statistics, apply)


@rowwise()
def encode(state: State, x: Any) -> Array:
    """The outputs o, rows x outputs."""
    return _outputs(state, x)


@rowwise()
def predict(state: State, x: Any) -> Array:
    """The class of largest output, or the outputs in the shape of the float targets."""
    outputs = _outputs(state, x)
    if state.classes is None:
        return outputs.reshape(len(x), *state.target_shape)
    return jnp.argmax(jnp.where(state.seen[None], outputs, -jnp.inf), axis=1)


def fit(
    key: Array,
    x: Any,
    y: Any = None,
    *,
    weight: Any = None,
    epochs: int | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Fit the layer in one pass. The other options are those of `init`.

    Given a ``learning_rate``, ``epochs`` or ``batch_size``, it runs `ujax.train` with its options.
    """
    data = validation.dataset(x, y, weight, mesh=options.pop("mesh", None))
    online = epochs, options.get("learning_rate"), options.get("batch_size")
    if any(option is not None for option in online):
        loop = loop_options(options, train)
        loop["epochs"] = 10 if epochs is None else epochs
        return train(update, init(key, data, **options), data, key=key, **loop)
    options.pop("batch_size", None)
    loop = {"max_steps": 1} | loop_options(options, converge)
    return converge(update, init(key, data, **options), data, **loop)


def _outputs(state: State, x: Array) -> Array:
    return dot(x - state.origin[None], state.weights.T) + state.bias[None]


def _targets(y: Any, weight: Array, classes: int | None) -> tuple[Array, Array]:
    """The targets t, and the weights with 0 for the rows that have none."""
    if classes is not None:
        y = of_batch(y, weight)
        return jax.nn.one_hot(y, classes, dtype=weight.dtype), weight * (y >= 0)
    t = jnp.asarray(y, weight.dtype).reshape(len(weight), -1)
    known = ~jnp.isnan(t).any(axis=1) & (weight > 0)
    return jnp.where(known[:, None], t, 0), weight * known


def _least_squares(state: State, before: Mean, stats: Statistics) -> tuple[State, Array]:
    assert state.covariance is not None
    d, (deviation, scatter) = state.features, stats.sums
    running = before.add(deviation, stats.mass, jnp.where(stats.mass > 0, state.hyper.memory, 1))
    move = divide(deviation, running.count)
    past = 1 - divide(stats.mass, running.count)
    raw = past * state.covariance + divide(scatter, running.count)
    # The margin covers what the subtraction cancels, so that the result stays definite.
    eps = jnp.finfo(state.dtype).eps
    covariance = raw - jnp.outer(move, move) + jnp.diag(100 * eps * move**2)

    # Scaled by each input's own spread, the system is the same in any units.
    power = jnp.diag(raw)[:d]
    # The floor drops rounding noise, and the units of a soft code that are all but dead.
    floor = jnp.maximum(jnp.minimum(power.max(), 1), running.value[:d] ** 2)
    varies = power > eps**2 * floor
    scale = varies * jax.lax.rsqrt(jnp.where(varies, power, 1))
    ridge = jnp.maximum(state.hyper.ridge, 100 * eps)
    system = covariance[:d, :d] * jnp.outer(scale, scale) + ridge * jnp.eye(d, dtype=state.dtype)
    solved = scale[:, None] * cho_solve(cho_factor(system), scale[:, None] * covariance[:d, d:])

    error = jnp.concatenate([solved, -jnp.eye(len(state.bias), dtype=state.dtype)])
    state = state.replace(
        weights=solved.T,
        origin=running.value[:d],
        bias=running.value[d:],
        running=running,
        covariance=covariance,
    )
    return state, jnp.maximum(jnp.sum(error * dot(covariance, error)), 0)


@partial(jax.jit, static_argnums=2)
def _start(data: Batch, hyper: Hyper, classes: int | None) -> State:
    x, y, weight = unpack(data, data.x.shape[1], data.x.dtype)
    t, weight = _targets(y, weight, classes)
    zeros, solves = partial(jnp.zeros, dtype=x.dtype), hyper.learning_rate is None
    # The first sums are taken about the mean, so that an offset costs no precision.
    mean = jnp.concatenate([moments(part, weight)[0] for part in (x, t)])
    return State(
        weights=zeros((t.shape[1], x.shape[1])),
        origin=zeros(x.shape[1]),
        bias=zeros(t.shape[1]),
        seen=jnp.zeros(t.shape[1], bool),
        running=Mean.start(mean, zeros(())) if solves else None,
        covariance=zeros((len(mean), len(mean))) if solves else None,
        step=jnp.zeros((), jnp.int32),
        hyper=hyper,
        classes=classes,
        target_shape=y.shape[1:],
    )
