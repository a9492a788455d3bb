"""Networks that compete for rows, under a gate that learns who should answer.

    competitive:  E = -log Σᵢ pᵢ(x) P(y | oᵢ(x))
    cooperative:  E = -log P(y | Σᵢ pᵢ(x) oᵢ(x))

pᵢ is the softmax gate and oᵢ is expert i's output. For regression P is a Gaussian about the output,
whose width each expert learns, and for classes it is a softmax. Competition makes each expert
answer the whole target alone, so experts specialise. From Jacobs, Jordan, Nowlan and Hinton
(1991), "Adaptive mixtures of local experts".
"""

from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import entr
from jax.scipy.stats import norm

from ujax.core import gradient, schedules, targets
from ujax.core.batch import unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.sums import divide

Objective = Literal["competitive", "cooperative"]

_BARRED = -1e30  # The bid of an inactive expert. Infinity would spoil the gradients.
# In standard deviations. Past the second, the square of a cell's error might overflow.
_USUAL_REACH, _FARTHEST = 10, 1e6


class Hyper(Struct):
    learning_rate: Schedule
    weight_decay: Array
    balance: Schedule
    sharpness: Array
    least_noise: Array
    active: Array


class Scaling(NamedTuple):
    """The networks see each column less its mean, over its standard deviation, strays aside."""

    mean: Array
    spread: Array

    def standardise(self, values: Array) -> Array:
        return jnp.clip((values - self.mean[None]) / self.spread[None], -_FARTHEST, _FARTHEST)


class State(gradient.Learner):
    """``params`` holds k of each: Flax variables under "experts" and "gates", and raw "noise"."""

    inputs: Scaling
    targets: Scaling | None  # None for classes.
    objective: Objective = static()
    expert: nn.Module = static()
    gate: nn.Module = static()
    classes: int | None = static(default=None)

    @property
    def features(self) -> int:
        return self.inputs.mean.shape[-1]

    def check_targets(self, y: np.ndarray) -> None:
        if self.classes is not None:
            targets.check_below(y, self.classes)


class Info(NamedTuple):
    loss: Array  # The mean of E, with targets standardised. It is `gradient.tempered`.
    used: Array  # How many experts the gate uses: the perplexity of its mean choice.


def forward(state: State, x: Array) -> tuple[Array, Array]:
    """log pᵢ, experts × rows, and oᵢ, experts × rows × outputs: logits or standardised targets."""
    z = state.inputs.standardise(x)
    bids = _each(state.gate, state.params["gates"], z)[:, :, 0]
    live = jnp.arange(len(bids))[:, None] < state.hyper.active
    log_gate = jax.nn.log_softmax(jnp.where(live, state.hyper.sharpness * bids, _BARRED), axis=0)
    return log_gate, _each(state.expert, state.params["experts"], z)


def _each(network: nn.Module, stacked: Any, z: Array) -> Any:
    return jax.vmap(network.apply, (0, None))(stacked, z)


def error(state: State, x: Array, y: Array) -> tuple[Array, Array]:
    """Each row's E, and the gate's pᵢ."""
    log_gate, outputs = forward(state, x)
    p, noise = jnp.exp(log_gate), state.params["noise"]
    if state.objective == "competitive":
        return -jax.nn.logsumexp(log_gate + _log_likelihood(state, outputs, noise, y), axis=0), p
    blend = jnp.sum(p[:, :, None] * outputs, axis=0, keepdims=True)
    return -_log_likelihood(state, blend, noise[:1], y)[0], p


def _log_likelihood(state: State, outputs: Array, noise: Array, y: Array) -> Array:
    """log P(y | oᵢ), experts × rows."""
    if state.targets is None:
        hot = jax.nn.one_hot(y, outputs.shape[2], dtype=outputs.dtype)
        return jnp.sum(hot[None] * jax.nn.log_softmax(outputs), axis=2)
    target = state.targets.standardise(y.astype(outputs.dtype))
    width = state.hyper.least_noise + jnp.exp(noise)
    return norm.logpdf(target.reshape(1, *outputs.shape[1:]), outputs, width[:, None, None]).sum(2)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step on the mean E of the batch's labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y, weight = targets.known(y, weight)
    # A row's leverage grows as its squared distance, so one far out in x would tilt an expert.
    weight /= jnp.maximum(jnp.max(state.inputs.standardise(x) ** 2, axis=1) / _USUAL_REACH**2, 1)
    share = divide(weight, weight.sum())

    def loss(params: Any) -> tuple[Array, Info]:
        errors, p = error(state.replace(params=params), x, y)
        use = jnp.sum(p * share[None], axis=1)
        info = Info(jnp.sum(share * gradient.tempered(errors, y[0].size)), jnp.exp(entr(use).sum()))
        neglect = -jnp.log(use + 1e-6).sum() / state.hyper.active
        return info.loss + schedules.at(state.hyper.balance, state.step) * neglect, info

    return gradient.step(state, loss)
