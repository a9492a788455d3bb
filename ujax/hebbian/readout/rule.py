"""A supervised linear layer, to put on top of an unsupervised one.

    Δwᵢ = η (tᵢ - oᵢ) x,    Δbᵢ = η (tᵢ - oᵢ),    oᵢ = wᵢ·x + bᵢ

This is the delta rule of Widrow and Hoff (1960), "Adaptive switching circuits". η is
``learning_rate``. The target t is ``y``: one-hot if that holds classes, and as it is if it holds
floats. Without a rate, each step goes straight to the rule's fixed point, which is the
least-squares fit to the rows remembered: see `least_squares`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import schedules, targets
from ujax.core.batch import batch_update, unpack
from ujax.core.model import Model
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.hebbian.readout import least_squares
from ujax.numerics.running import Mean
from ujax.numerics.sums import divide, dot


class Hyper(Struct):
    learning_rate: Schedule | None
    ridge: Array
    memory: Array


class State(Model):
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
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    def check_targets(self, y: np.ndarray) -> None:
        if self.classes is not None:
            targets.check_below(y, self.classes)


class Info(NamedTuple):
    loss: Array  # The mean |t - o|²: before a step with a rate, and after one without.


class Statistics(NamedTuple):
    """Weighted sums over the labelled rows."""

    mass: Array
    targets: Array  # Σ |t|
    sums: tuple[Array, ...]


def outputs(state: State, x: Array) -> Array:
    """oᵢ = wᵢ·x + bᵢ"""
    return dot(x - state.origin[None], state.weights.T) + state.bias[None]


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Sum the delta rule's terms, or with no rate the moments of [x, t] about their mean."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    t, weight = _targets(state, *targets.known(y, weight))
    if state.running is None:
        error = t - outputs(state, x)
        weighted = error.T * weight[None]
        sums: tuple[Array, ...] = dot(weighted, x), weighted.sum(1), jnp.sum(weighted * error.T)
    else:
        sums = least_squares.moments(x, t, weight, state.running.value)
    return Statistics(weight.sum(), dot(weight, abs(t)), sums)


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Take the mean step of the delta rule, or solve for where it would end."""
    if state.hyper.learning_rate is not None:
        rate = schedules.at(state.hyper.learning_rate, state.step)
        pull, error, loss = (divide(value, stats.mass) for value in stats.sums)
        state = state.replace(weights=state.weights + rate * pull, bias=state.bias + rate * error)
    else:
        assert state.running is not None and state.covariance is not None
        past = state.running, state.covariance, state.hyper.memory
        running, covariance, power = least_squares.merged(*past, stats.mass, *stats.sums)
        d = state.features
        origin, bias = running.value[:d], running.value[d:]
        weights, loss = least_squares.solve(covariance, origin, power[:d], state.hyper.ridge)
        state = state.replace(running=running, covariance=covariance)
        state = state.replace(weights=weights, origin=origin, bias=bias)
    return state.replace(seen=state.seen | (stats.targets > 0), step=state.step + 1), Info(loss)


update = batch_update(statistics, apply)


def _targets(state: State, y: Array, weight: Array) -> tuple[Array, Array]:
    if state.classes is not None and y.shape[1:] in ((), (1,)):
        return jax.nn.one_hot(y.reshape(-1), state.classes, dtype=state.dtype), weight
    if y.shape[1:] != state.target_shape:
        raise ValueError(
            f"y has shape {y.shape}, but the state was made for rows of shape "
            f"{state.target_shape}. Pass y as it was given to init or fit."
        )
    return y.astype(state.dtype).reshape(len(y), -1), weight
