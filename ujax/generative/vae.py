"""The variational autoencoder: model M1 of Kingma, Rezende, Mohamed and Welling (2014).

    z ~ N(0, I)      x ~ p(x | z) = likelihood(decoder(z))      q(z | x) = N(encoder(x))

    loss = -E_q[log p(x | z)] + β KL(q(z | x) ‖ p(z))

z has ``latent`` dimensions. With β (``beta``) at 1 the loss is minus the ELBO.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from ujax import networks
from ujax.core import gradient, sampling, schedules, validation
from ujax.core.batch import unpack
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.generative import columns
from ujax.generative.likelihoods import Columns, Model, broadcasting, normal, readout
from ujax.networks import Network
from ujax.numerics.sums import divide

LIVE_SPREAD = 0.1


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


def init(
    key: Array,
    x: Any,
    *,
    latent: int | None = None,
    hidden: int | Sequence[int] | None = None,
    likelihood: columns.Name = "auto",
    learning_rate: Schedule = 1e-3,
    beta: Schedule = 1.0,
    weight_decay: ArrayLike = 0.04,
    encoder: Network = None,
    decoder: Network = None,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained model.

    Args:
        key: Seeds the weights and the noise of training.
        x: Rows, which set each column's likelihood and scale.
        latent: The size of z. By default 50, or the number of columns if that is less.
        hidden: Each network's layer widths. By default two of 128 to 500, by the size of ``x``.
        likelihood: "bernoulli" for values in [0, 1], "gaussian", or "auto" to suit each column.
        learning_rate: A number or a schedule.
        beta: The weight of the KL term, a number or a schedule.
        weight_decay: Shrinks weights by this share of the learning rate each step.
        encoder: Your Flax module from rows to ``latent`` means, then as many raw scales.
        decoder: Your Flax module from z to a logit a column if all columns are Bernoulli, and
            otherwise to a mean or logit a column, then as many raw scales.
        optimizer: A function from a learning rate to an Optax optimiser. By default Adam.
    """
    x = validation.dataset(x).x
    key, columns_key = jax.random.split(validation.key(key))
    chosen = columns.choose(columns_key, x, likelihood)
    latent = min(50, x.shape[1]) if latent is None else validation.size("latent", latent)
    width = networks.default_width(*x.shape)
    hidden = networks.widths((width, width) if hidden is None else hidden)
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, x.dtype),
        schedules.cast("beta", beta, x.dtype),
        validation.number("weight_decay", weight_decay, x.dtype),
    )
    blank = State(
        params=None,
        opt_state=None,
        step=jnp.int32(0),
        hyper=hyper,
        optimizer=optimizer,
        likelihood=chosen,
        key=key,
        latent=latent,
        encoder=encoder or networks.MLP(hidden, 2 * latent),
        decoder=decoder or networks.MLP(hidden[::-1], chosen.outputs),
    )
    return _with_weights(blank)


@jax.jit
@broadcasting()
def _with_weights(state: State) -> State:
    key, first, second = jax.random.split(state.key, 3)
    x, z = (jnp.zeros((1, size), state.dtype) for size in (state.features, state.latent))
    params = {
        "encoder": networks.start("encoder", state.encoder, first, 2 * state.latent, x),
        "decoder": networks.start("decoder", state.decoder, second, state.likelihood.outputs, z),
    }
    return state.replace(params=params, opt_state=gradient.start(state.optimizer, params), key=key)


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


@readout
def posterior(state: State, x: Array) -> tuple[Array, Array]:
    """The means and the scales of q(z | x)."""
    q = q_z(state, state.likelihood.values(x))
    return q.loc, q.scale


def encode(state: State, x: Any, key: Array | None = None) -> Array:
    """The posterior means or, given a key, a draw from the posterior."""
    mean, scale = posterior(state, x)
    return mean if key is None else dist.Normal(mean, scale).sample(validation.key(key))


@partial(readout, width="latent")
def decode(state: State, z: Array) -> Array:
    """The mean of p(x | z) in the data's units, or for a warped column its median."""
    return state.likelihood.restore(p_x(state, z).mean)


@jax.jit
@broadcasting()
def generate(state: State, key: Array, z: Array) -> Array:
    """A draw from p(x | z) for each row of ``z``, in the data's units."""
    return state.likelihood.restore(p_x(state, z).sample(key).astype(state.dtype))


def sample(state: State, key: Array, n: int) -> Array:
    """``n`` new rows. For smooth pictures, `decode` draws of z instead."""
    z_key, x_key = jax.random.split(validation.key(key))
    z = jax.random.normal(z_key, (state.sample_size(n), state.latent), state.dtype)
    return generate(state, x_key, z)


def live(state: State, x: Any, threshold: float = LIVE_SPREAD) -> Array:
    """The mask of latents in use: those whose mean has a standard deviation above ``threshold``."""
    return encode(state, x).std(0) > threshold


@readout
def elbo(state: State, x: Array, key: Array | None = None) -> Array:
    """Each row's lower bound on log p(x), from one draw. Grey Bernoulli cells are binarised."""
    reconstruction, kl = terms(state, state.key if key is None else validation.key(key), x)
    return reconstruction - kl


def log_prob(state: State, x: Any, key: Array | None = None, samples: int = 100) -> Array:
    """Each row's importance-weighted log p(x), which is tighter with more ``samples``."""
    key = state.key if key is None else validation.key(key)
    return _importance_weighted(state, x, key, validation.size("samples", samples))


@readout
def _importance_weighted(state: State, x: Array, key: Array, samples: int) -> Array:
    data_key, z_key = jax.random.split(key)
    values = state.likelihood.draw(data_key, x)
    q = q_z(state, values)

    def add(i: Array, total: Array) -> Array:
        z = q.sample(jax.random.fold_in(z_key, i))
        ratio = (dist.Normal().log_prob(z) - q.log_prob(z)).sum(-1)
        return jnp.logaddexp(total, p_x(state, z).log_prob(values) + ratio)

    total = jax.lax.fori_loop(0, samples, add, jnp.full(len(x), -jnp.inf, x.dtype))
    return total - jnp.log(samples) + state.likelihood.log_jacobian(x)


def fit(
    key: Array,
    x: Any,
    *,
    epochs: int | None = None,
    batch_size: int | None = 250,
    learning_rate: Schedule = 2e-3,
    **options: Any,
) -> tuple[State, History]:
    """Train a model. The other options are those of `init` and of `ujax.train`.

    By default it runs 300 epochs, but no fewer than 2,000 steps and no more than 72,000. A number
    as ``learning_rate`` is the peak of a warm-up and a cosine decay.
    """
    data = validation.dataset(x, mesh=options.pop("mesh", None))
    rows, loop = len(data.x), loop_options(options, train)
    init_key, train_key = jax.random.split(validation.key(key))
    default_steps = int(np.clip(300 * rows // 250, 2000, 72_000))
    epochs, steps = sampling.length(rows, batch_size, epochs, default_steps)
    state = init(init_key, data.x, learning_rate=gradient.annealed(learning_rate, steps), **options)
    return train(update, state, data, key=train_key, epochs=epochs, batch_size=batch_size, **loop)
