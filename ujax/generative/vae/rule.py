"""The variational autoencoder: model M1 of Kingma, Rezende, Mohamed and Welling (2014).

    z ~ N(0, I)      x ~ p(x | z) = likelihood(decoder(z))      q(z | x) = N(encoder(x))

    loss = -E_q[log p(x | z)] + β KL(q(z | x) ‖ p(z))

z has ``latent`` dimensions. With β (``beta``) at 1 the loss is minus the ELBO.
"""

from typing import Any, NamedTuple

import jax
import numpyro.distributions as dist
from jax import Array

from ujax.core import gradient, schedules
from ujax.core.batch import unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative.likelihoods import Columns, Model, broadcasting, normal
from ujax.networks import Network
from ujax.numerics.sums import divide


class Hyper(Struct):
    learning_rate: Schedule
    beta: Schedule
    weight_decay: Array


class State(Model):
    """``params`` holds Flax variables under "encoder" and "decoder"."""

    likelihood: Columns
    key: Array
    latent: int = static()
    encoder: Network = static()
    decoder: Network = static()


class Info(NamedTuple):
    """Means over the batch, in nats. ``loss`` is β ``kl`` - ``reconstruction``."""

    loss: Array
    reconstruction: Array
    kl: Array


@broadcasting()
def q_z(state: State, values: Array) -> dist.Normal:
    """q(z | x), for rows in the likelihood's units."""
    return normal(state.encoder.apply(state.params["encoder"], state.likelihood.inputs(values)))


@broadcasting()
def p_x(state: State, z: Array) -> dist.Distribution:
    """p(x | z), over rows in the likelihood's units."""
    return state.likelihood.distribution(state.decoder.apply(state.params["decoder"], z))


@broadcasting()
def terms(state: State, key: Array, x: Array) -> tuple[Array, Array]:
    """Each row's log p(x | z) at one draw of z, and its analytic KL(q(z | x) ‖ p(z))."""
    data_key, z_key = jax.random.split(key)
    values = state.likelihood.draw(data_key, x)
    q = q_z(state, values)
    reconstruction = p_x(state, q.sample(z_key)).log_prob(values) + state.likelihood.log_jacobian(x)
    return reconstruction, dist.kl_divergence(q, dist.Normal()).sum(-1)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step on the batch's mean loss."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    share, key = divide(weight, weight.sum()), jax.random.fold_in(state.key, state.step)
    beta = schedules.at(state.hyper.beta, state.step)

    def loss(params: Any) -> tuple[Array, Info]:
        reconstruction, kl = (
            (share * term).sum() for term in terms(state.replace(params=params), key, x)
        )
        info = Info(beta * kl - reconstruction, reconstruction, kl)
        return info.loss, info

    return gradient.step(state, loss)
