"""The M step's arithmetic: running averages that neither cancel nor stall in float32."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.state import State
from ujax.numerics.gaussian.density import Moments
from ujax.numerics.sums import compensated_add, divide


def maximise(state: State, moments: Moments) -> State:
    """The parameters of these rows' ``moments`` alone. It is `merge` with no memory, but leaner."""
    (mass, first, second), limits, kind = moments, jnp.finfo(state.dtype), state.covariance
    share = mass / (mass.sum() + limits.tiny)
    inverse = jnp.where(share > limits.eps**2, 1 / jnp.maximum(mass, limits.tiny), 0)
    move = first * inverse[:, None]
    drift = move * first if second.ndim == 2 else move[:, :, None] * first[:, None]
    if kind == "tied":
        drift, inverse = drift.sum(0, keepdims=True), 1 / (mass.sum(keepdims=True) + limits.tiny)
    inverse = inverse.reshape(-1, *[1] * (second.ndim - 1))
    old = shapes.widen(kind, state.covariances, state.features)
    new = jnp.where(inverse > 0, (second - drift) * inverse + _ridge(state, second), old)
    new = shapes.raise_to_floor(kind, new, state.hyper.floor, shapes.variances(second * inverse))
    return state.replace(
        weights=jnp.where(state.competing, jnp.maximum(share, limits.tiny / limits.eps), 0),
        means=state.means + move,
        covariances=shapes.narrow(kind, jnp.where(_is_sound(new) & (inverse > 0), new, old)),
        counts=mass,
    )


def merge(state: State, moments: Moments, memory: Array) -> State:
    """The parameters of the new rows' ``moments`` pooled with ``memory`` times the old counts.

    Past rows need no sums of their own: the current parameters are their moments.
    """
    hyper, (mass, first, second) = state.hyper, moments
    limits = jnp.finfo(state.dtype)
    count_residual, mean_residual, covariance_residual = state.residuals

    counts, count_residual = compensated_add(memory * state.counts, memory * count_residual, mass)
    lacking = jnp.where(memory > 0, jnp.maximum(hyper.least_count - counts, 0), 0)
    weights = divide(counts + lacking * state.weights, jnp.sum(counts + lacking * state.weights))
    weights = jnp.where(state.competing, jnp.maximum(weights, limits.tiny / limits.eps), 0)

    past = jnp.where(state.competing, memory * state.counts + lacking, 0)
    starved = past + mass <= limits.eps**2 * counts.sum()
    total = jnp.where(starved, 0, past + mass)
    move = divide(first - mass[:, None] * mean_residual, total[:, None])
    means, mean_residual = compensated_add(state.means, mean_residual, move)

    move = divide(first, total[:, None])
    drift = move * first if second.ndim == 2 else move[:, :, None] * first[:, None]
    if state.covariance == "tied":
        past, mass, total, drift = (a.sum(0, keepdims=True) for a in (past, mass, total, drift))
    covariances, covariance_residual = _covariances(state, second, drift, past, mass, total)
    return state.replace(
        weights=weights,
        means=means,
        covariances=covariances,
        counts=counts,
        residuals=(count_residual, mean_residual, covariance_residual),
    )


def _covariances(
    state: State, second: Array, drift: Array, past: Array, mass: Array, total: Array
) -> tuple[Array, Array]:
    """The new covariances and their residual. ``drift`` recentres ``second`` on the new means."""
    kind, hyper = state.covariance, state.hyper
    past, mass, total = (a.reshape(-1, *[1] * (second.ndim - 1)) for a in (past, mass, total))
    old, residual = (
        shapes.widen(kind, a, state.features) for a in (state.covariances, state.residuals[2])
    )
    added = second - drift + mass * _ridge(state, second)

    # Add a small correction to a long past, but never subtract the old from a much smaller new.
    slow = past > mass
    correction = divide(added + jnp.where(slow, -mass, past) * old, total)
    new, residual = compensated_add(slow * old, slow * residual, correction)
    summed = jnp.maximum(shapes.variances(new), shapes.variances(divide(second, total)))
    new = shapes.raise_to_floor(kind, jnp.where(total > 0, new, old), hyper.floor, summed)

    sound = _is_sound(new) & (total > 0)
    new, residual = jnp.where(sound, new, old), jnp.where(sound, residual, 0)
    return shapes.narrow(kind, new), shapes.narrow(kind, residual)


def _ridge(state: State, like: Array) -> Array:
    identity = 1 if like.ndim == 2 else np.eye(state.features, dtype=state.dtype)[None]
    return state.hyper.ridge * identity


def _is_sound(wide: Array) -> Array:
    return jnp.isfinite(wide).all(tuple(range(1, wide.ndim)), keepdims=True)


def largest_move(old: State, new: State) -> Array:
    """The largest change of a weight, or of a mean or covariance in standard deviations."""
    before, after = (shapes.widen(s.covariance, s.covariances, s.features) for s in (old, new))
    spread = jnp.sqrt(shapes.variances(after))
    unit = spread**2 if after.ndim == 2 else spread[:, :, None] * spread[:, None]
    moves = new.weights - old.weights, (new.means - old.means) / spread, (after - before) / unit
    return jnp.stack([jnp.abs(move).max() for move in moves]).max()
