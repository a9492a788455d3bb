"""A Gaussian mixture, p(x) = Σᵢ πᵢ N(x | μᵢ, Σᵢ), fitted by expectation-maximisation.

    E:  rᵢ = πᵢ N(x | μᵢ, Σᵢ) / p(x)
    M:  Nᵢ ← m Nᵢ + Σ rᵢ,    πᵢ ← Nᵢ / Σⱼ Nⱼ,    μᵢ ← ⟨x⟩ᵢ,    Σᵢ ← ⟨(x - μᵢ)(x - μᵢ)ᵀ⟩ᵢ

⟨·⟩ᵢ averages over rows with weights rᵢ, and m is ``memory``: 0 gives the EM of Dempster, Laird and
Rubin (1977), and more gives the stepwise EM of Neal and Hinton (1998), in which past rows still
count. A NaN cell enters by its expectation given the rest of its row. A row of known class has
rᵢ = 1 there.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ujax.core import schedules
from ujax.core.batch import batch_update, remembered, unpack
from ujax.mixture.gmm import averages
from ujax.mixture.gmm.state import State
from ujax.numerics.gaussian import passes
from ujax.numerics.gaussian.density import Moments
from ujax.numerics.sums import divide


class Info(NamedTuple):
    loss: Array  # The mean negative log-likelihood, before the step.
    change: Array  # What `converge` stops on: `shift`, or how far the loss is from the last one.
    shift: Array  # The largest move of a parameter, in standard deviations for μ and Σ.


class Statistics(NamedTuple):
    moments: Moments  # Σ r, Σ r (x - μ) and Σ r (x - μ)(x - μ)ᵀ
    log_likelihood: Array


def posterior(log_joint: Array, y: Array | None = None) -> tuple[Array, Array]:
    """rᵢ and log p(x), from log πᵢ N(x | μᵢ, Σᵢ) with a component to a row of the array."""
    if y is not None:
        allowed = (y[None] < 0) | (y[None] == jnp.arange(len(log_joint))[:, None])
        log_joint = jnp.where(allowed, log_joint, -jnp.inf)
    best = jax.lax.stop_gradient(log_joint.max(0))
    joint = jnp.exp(log_joint - best[None])
    density = joint.sum(0)
    return joint * (1 / density)[None], best + jnp.log(density)


@partial(jax.jit, static_argnames="has_nan")
def statistics(state: State, batch: Any, has_nan: bool | None = None) -> Statistics:
    """The E step, summed over rows. ``has_nan`` says whether any cell is NaN, if you know."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    return Statistics(*passes.moments(posterior, state.gaussians, x, y, weight, has_nan))


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """The M step. A component with no rows keeps its mean and covariance."""
    hyper, mass = state.hyper, stats.moments.mass.sum()
    memory = remembered(schedules.at(hyper.memory, state.step), mass, hyper.window)
    return _stepped(state, averages.merge(state, stats.moments, memory.astype(state.dtype)), stats)


@jax.jit
def apply_afresh(state: State, stats: Statistics) -> tuple[State, Info]:
    """`apply` for a ``memory`` of 0, which compiles in half the time."""
    return _stepped(state, averages.maximise(state, stats.moments), stats)


def _stepped(state: State, new: State, stats: Statistics) -> tuple[State, Info]:
    loss = -divide(stats.log_likelihood, stats.moments.mass.sum())
    shift = averages.largest_move(state, new)
    change = shift if state.stop == "parameters" else jnp.abs(state.loss - loss)
    return new.replace(loss=loss, step=state.step + 1), Info(loss, change, shift)


update = batch_update(statistics, apply)


@jax.jit
def e_step(state: State, batch: Any) -> Array:
    """The responsibilities rᵢ, rows × k. Unlike `predict_proba`, it honours a `Batch`'s labels."""
    x, y, _ = unpack(batch, state.features, state.dtype)
    return passes.read(lambda log_joint, y: posterior(log_joint, y)[0].T, state.gaussians, x, y)


@jax.jit
def m_step(state: State, batch: Any, responsibilities: Array) -> State:
    """The likeliest parameters given any ``responsibilities``, rows × k, with no memory."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    given = jnp.asarray(responsibilities, state.dtype)
    if given.shape != (len(x), len(state.means)):
        raise ValueError(
            f"responsibilities has shape {given.shape}, "
            f"but must be (rows, k) = {len(x), len(state.means)}."
        )
    given = jnp.where(weight[:, None] > 0, given, 0)
    moments, _ = passes.moments(lambda _, r: (r.T, r[:, 0]), state.gaussians, x, given, weight)
    return averages.merge(state, moments, jnp.zeros((), state.dtype)).replace(step=state.step + 1)
