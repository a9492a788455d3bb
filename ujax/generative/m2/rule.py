"""The semi-supervised model M2 of Kingma, Rezende, Mohamed and Welling (2014).

    L(x, y) = -E_q[log p(x | y, z)] + β KL(q(z | x, y) ‖ p(z)) - log p(y)      labelled rows
    U(x)    = Σ_y q(y | x) L(x, y) - H(q(y | x))                               the others
    loss    = the mean of L and U over all rows + α the mean of -log q(y | x) over labelled rows

That is ``objective="paper"``, with ``alpha`` and ``beta``. The default objective adds the term of
`ujax.generative.consistency`, which takes over from U as the classifier's teacher.
"""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpyro
from jax import Array, lax
from numpyro import handlers
from numpyro.infer import TraceMeanField_ELBO

from ujax.core import gradient, schedules, targets
from ujax.core.batch import unpack
from ujax.generative import consistency, labels
from ujax.generative.likelihoods import broadcasting
from ujax.generative.m2.programs import State, guide, log_q_y, model
from ujax.numerics.sums import divide


class Info(NamedTuple):
    loss: Array
    bound: Array  # The mean of L and U.
    cross_entropy: Array
    consistency: Array


@broadcasting()
def bound(state: State, key: Array, values: Array, y: Array, log_q: Array, share: Array) -> Array:
    """L over the labelled rows and U over the rest, summed with weights ``share``."""
    chex.assert_shape([y, share], (len(values),))
    chex.assert_shape(log_q, (len(values), state.classes))
    class_key, z_key = jax.random.split(key)
    # L is U under a q(y | x) that is sure of the label.
    sure = labels.log(jax.nn.one_hot(y, state.classes, dtype=state.dtype))
    log_q = jnp.where(y[:, None] >= 0, sure, log_q)
    classes, weights = labels.summands(class_key, log_q, state.summed)

    def summed(program: Any) -> Any:
        program = numpyro.plate("classes", len(classes), dim=-2)(program)
        return handlers.scale(handlers.substitute(program, {"y": classes}), weights * share)

    sites: Any = TraceMeanField_ELBO(sum_sites=False).loss(
        z_key,
        {},
        summed(partial(model, state, values)),
        summed(partial(guide, state, values, log_q=log_q)),
    )
    return sites["x"] + sites["y"] + schedules.at(state.hyper.beta, state.step) * sites["z"]


@jax.jit
@broadcasting()
def loss(state: State, key: Array, batch: Any) -> tuple[Info, Array]:
    """The batch's loss with its parts, and its mean q(y | x)."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y, share = targets.of_batch(y, weight), divide(weight, weight.sum())
    data_key, bound_key, push_key = jax.random.split(key, 3)
    drawn = state.likelihood.draw(data_key, x)

    if state.objective == "paper":
        log_q = noisy_log_q = bound_log_q = log_q_y(state, drawn)
        penalty = jnp.zeros((), state.dtype)
    else:
        clean, fixed = (
            state.likelihood.values(x),
            state.replace(params=lax.stop_gradient(state.params)),
        )
        log_q = log_q_y(state, clean)
        bound_log_q = lax.stop_gradient(log_q)
        radius = (y < 0) * state.hyper.push * jnp.sqrt(state.likelihood.in_use).astype(state.dtype)
        noisy = consistency.perturb(
            partial(log_q_y, fixed), push_key, clean, drawn, bound_log_q, radius
        )
        noisy_log_q = log_q_y(state, noisy)
        penalty = consistency.penalty(log_q, noisy_log_q, share, state.prior)

    mean_bound = bound(state, bound_key, drawn, y, bound_log_q, share)
    mean_bound -= share @ state.likelihood.log_jacobian(x)
    cross_entropy = labels.cross_entropy(noisy_log_q, y, weight)
    alpha, kappa = (
        schedules.at(h, state.step) for h in (state.hyper.alpha, state.hyper.consistency)
    )
    total = mean_bound + alpha * cross_entropy + kappa * penalty
    return Info(total, mean_bound, cross_entropy, penalty), share @ jnp.exp(log_q)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step. `labels.Mixed` makes batches that hold enough labelled rows."""
    key = jax.random.fold_in(state.key, state.step)

    def objective(params: Any) -> tuple[Array, tuple[Info, Array]]:
        info, marginal = loss(state.replace(params=params), key, batch)
        return info.loss, (info, marginal)

    state, (info, marginal) = gradient.step(state, objective)
    if state.objective == "paper":
        return state, info
    prior = state.prior + state.hyper.prior_rate * (marginal - marginal.sum() * state.prior)
    return state.replace(prior=prior), info
