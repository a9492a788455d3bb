"""M2's state, and its model and guide as NumPyro programs.

model   y ~ p(y) = prior      z ~ N(0, I)      x ~ likelihood(decoder(z, y))
guide   q(y | x) = softmax(classifier(x))      q(z | x, y) = N(encoder(x, y))
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ujax.core import targets
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative import labels
from ujax.generative.likelihoods import Likelihood, Model, SharedNoiseNormal, broadcasting, normal
from ujax.networks import Network

Objective = Literal["consistency", "paper"]


class Hyper(Struct):
    learning_rate: Schedule
    alpha: Schedule
    beta: Schedule
    consistency: Schedule
    push: Array
    prior_rate: Array
    weight_decay: Array


class State(Model):
    prior: Array  # p(y).
    likelihood: Likelihood
    key: Array
    latent: int = static()
    objective: Objective = static()
    summed: int = static()
    classifier: Network = static()
    encoder: Network = static()
    decoder: Network = static()

    @property
    def classes(self) -> int:
        return self.prior.shape[-1]

    @property
    def code_width(self) -> int:
        """The length of z with the class beside it."""
        return self.latent + 1

    def check_targets(self, y: np.ndarray) -> None:
        targets.check_below(y, self.classes)


@broadcasting()
def log_q_y(state: State, values: Array) -> Array:
    """log q(y | x), for rows in the likelihood's units. A class of prior 0 is ruled out."""
    logits = state.classifier.apply(state.params["classifier"], state.likelihood.inputs(values))
    return jax.nn.log_softmax(jnp.where(state.prior > 0, logits, labels.IMPOSSIBLE))


@broadcasting()
def q_z(state: State, values: Array, y: Array) -> dist.Normal:
    """q(z | x, y)."""
    inputs = state.likelihood.inputs(values), jax.nn.one_hot(y, state.classes, dtype=state.dtype)
    return normal(state.encoder.apply(state.params["encoder"], *inputs))


@broadcasting()
def p_x(state: State, z: Array, y: Array) -> dist.Distribution:
    """p(x | y, z)."""
    one_hot = jax.nn.one_hot(y, state.classes, dtype=state.dtype)
    return state.likelihood.distribution(state.decoder.apply(state.params["decoder"], z, one_hot))


@broadcasting()
def model(state: State, x: Array | None = None, y: Array | None = None, rows: int = 1) -> None:
    """p(y) p(z) p(x | y, z) in NumPyro. ``x`` is in the likelihood's units."""
    given = y if x is None else x
    with numpyro.plate("rows", rows if given is None else len(given), dim=-1):
        y = numpyro.sample("y", dist.Categorical(logits=labels.log(state.prior)), obs=y)
        z = numpyro.sample("z", dist.Normal(jnp.zeros(state.latent, state.dtype)).to_event(1))
        numpyro.sample("x", p_x(state, z, y), obs=x)


@broadcasting()
def guide(state: State, x: Array, y: Array | None = None, log_q: Array | None = None) -> None:
    """q(y | x) q(z | x, y) in NumPyro. ``log_q`` stands in for the classifier's answer."""
    with numpyro.plate("rows", len(x), dim=-1):
        if y is None:
            logits = log_q_y(state, x) if log_q is None else log_q
            y = numpyro.sample("y", dist.Categorical(logits=logits))
        q = q_z(state, x, y)
        numpyro.sample("z", SharedNoiseNormal(q.loc, q.scale, validate_args=False).to_event(1))
