"""The read-outs of Oja's and Sanger's units."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ujax.core.readouts import rowwise
from ujax.hebbian.eigen import resolution
from ujax.hebbian.linear import State
from ujax.numerics.sums import divide, dot


@rowwise()
def encode(state: State, x: Any) -> Array:
    """The outputs yᵢ = wᵢ·(x - mean), whitened if the state was made with ``whiten=True``."""
    y = _outputs(state, x)
    return _rescale(state, y, -0.5) if state.whiten else y


@rowwise(width="k")
def decode(state: State, code: Any) -> Array:
    """The rows that `encode` maps to ``code``: mean + Σ yᵢ wᵢ."""
    y = _rescale(state, code, 0.5) if state.whiten else code
    return state.mean[None] + dot(y, state.components)


@rowwise()
def whiten(state: State, x: Any) -> Array:
    """The outputs, made uncorrelated and of variance 1. An axis with no variance gives 0."""
    return _rescale(state, _outputs(state, x), -0.5)


@rowwise()
def reconstruction_error(state: State, x: Any) -> Array:
    """Each row's squared distance from what `decode` makes of its code."""
    residual = x - state.mean[None] - dot(_outputs(state, x), state.components)
    return jnp.sum(residual**2, axis=1)


@rowwise()
def familiarity(state: State, x: Any) -> Array:
    """How like the training rows each row is: 1 at their mean, about ½ for most, 0 far away.

    It is 1 / (1 + D² / features). D is the Mahalanobis distance under probabilistic PCA (Tipping
    and Bishop 1999), which spreads the unexplained variance evenly over the other directions.
    """
    limits = jnp.finfo(state.dtype)
    unexplained = jnp.maximum(state.residual_variance, limits.eps * state.total_variance)
    rotation, _, resolved = _spectrum(state)
    others = jnp.maximum(state.features - resolved.sum(), 1)
    y = _outputs(state, x)
    # An axis with no variance explains nothing, so it is one of the other directions.
    idle = jnp.sum(dot(y, rotation) ** 2, axis=1, where=~resolved[None])
    outside = (reconstruction_error(state, x) + idle) * others / (unexplained + limits.tiny)
    inside = jnp.sum(_rescale(state, y, -0.5) ** 2, axis=1)
    return 1 / (1 + (inside + outside) / state.features)


@jax.jit
def explained_variance(state: State) -> Array:
    """The variance of each unit's output, before any whitening."""
    rotation, variances, _ = _spectrum(state)
    return dot(rotation**2, variances)


@jax.jit
def explained_variance_ratio(state: State) -> Array:
    """Each unit's share of the data's total variance."""
    return divide(explained_variance(state), state.total_variance)


def _outputs(state: State, x: Array) -> Array:
    return dot(x - state.mean[None], state.components.T)


def _spectrum(state: State) -> tuple[Array, Array, Array]:
    """The eigenvectors and eigenvalues of the outputs' covariance, and which exceed rounding."""
    if state.sketch is None:
        variances, rotation = jnp.linalg.eigh(state.covariance)
        return rotation, variances, variances > 8 * jnp.finfo(state.dtype).eps * variances[-1]
    axes, variances = (part[: state.k] for part in state.sketch)
    resolved = variances > resolution(state.total_variance)
    active = jnp.arange(state.k) < state.hyper.active
    return dot(state.components, axes.T) * active[None], variances, resolved & active


def _rescale(state: State, y: Array, power: float) -> Array:
    """``y`` times a power of its covariance."""
    rotation, variances, resolved = _spectrum(state)
    gain = jnp.where(resolved, jnp.where(resolved, variances, 1) ** power, 0)
    return dot(dot(y, rotation) * gain[None], rotation.T)
