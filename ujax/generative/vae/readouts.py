"""What a trained variational autoencoder says about rows, and the rows that it draws."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial

from ujax.core import cells, validation
from ujax.core.source import Source
from ujax.core.validation import Data
from ujax.generative.likelihoods import broadcasting
from ujax.generative.readouts import blank_rows, drawn, readout, rows_for
from ujax.generative.vae.rule import State, p_x, q_z, terms
from ujax.numerics import scales

LIVE_SPREAD = 0.1


@readout
def posterior(state: State, x: Array) -> tuple[Array, Array]:
    """The means and the scales of q(z | x)."""
    q = q_z(state, state.likelihood.values(x))
    return q.loc, q.scale


def encode(state: State, x: Data, key: Array | None = None) -> Array:
    """The posterior means or, given a key, a draw from the posterior."""
    return posterior(state, x)[0] if key is None else drawn(_draw_z, state, key, rows_for(state, x))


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
    return drawn(_draw_x, state, key, blank_rows(state, n))


def live(state: State, x: Data, threshold: float = LIVE_SPREAD) -> Array:
    """The mask of latents in use: those whose mean has a standard deviation above ``threshold``."""
    data = validation.dataset(x, like=state)
    return cells.placed(spreads(encode(state, data), data) > threshold)


def spreads(means: Array, data: Source) -> Any:
    """Each latent's standard deviation, from the posterior ``means`` of these rows."""
    few = data.replace(y=None).with_rows(means).sample(most=2**14).whole()
    return scales.moments(few.x, few.weight)[1]


def elbo(state: State, x: Data, key: Array | None = None) -> Array:
    """Each row's lower bound on log p(x), from one draw. Grey Bernoulli cells are binarised."""
    return drawn(_elbo, state, state.key if key is None else key, rows_for(state, x))


def log_prob(state: State, x: Data, key: Array | None = None, samples: int = 100) -> Array:
    """Each row's importance-weighted log p(x), which is tighter with more ``samples``."""
    estimate = Partial(_importance_weighted, validation.size("samples", samples))
    return drawn(estimate, state, state.key if key is None else key, rows_for(state, x))


def _draw_z(state: State, key: Array, x: Array) -> Array:
    return q_z(state, state.likelihood.values(x)).sample(key)


def _draw_x(state: State, key: Array, blank: Array) -> Array:
    z_key, x_key = jax.random.split(key)
    return generate(state, x_key, jax.random.normal(z_key, (len(blank), state.latent), state.dtype))


def _elbo(state: State, key: Array, x: Array) -> Array:
    reconstruction, kl = terms(state, key, x)
    return reconstruction - kl


def _importance_weighted(samples: int, state: State, key: Array, x: Array) -> Array:
    data_key, z_key = jax.random.split(key)
    values = state.likelihood.draw(data_key, x)
    q = q_z(state, values)

    def add(i: Array, total: Array) -> Array:
        z = q.sample(jax.random.fold_in(z_key, i))
        ratio = (dist.Normal().log_prob(z) - q.log_prob(z)).sum(-1)
        return jnp.logaddexp(total, p_x(state, z).log_prob(values) + ratio)

    total = jax.lax.fori_loop(0, samples, add, jnp.full(len(x), -jnp.inf, x.dtype))
    return total - jnp.log(samples) + state.likelihood.log_jacobian(x)
