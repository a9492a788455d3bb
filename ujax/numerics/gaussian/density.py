"""Weighted Gaussians on one tile of rows, from the differences x - μ themselves.

Tiles are laid out components × features × rows, so that the long axis is the vectorised one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

LOG_2PI = math.log(2 * math.pi)


class Gaussians(NamedTuple):
    """k weighted Gaussians with covariances L Lᵀ, factorised once for any number of rows.

    ``factor`` is L and ``whitening`` its inverse. Their shape is (k, d, d), or (1, d, d) when the
    components share them, or (k, d) when they are diagonal.
    """

    weights: Array
    means: Array
    factor: Array
    whitening: Array
    log_peak: Array  # log of weight × density at the mean

    @property
    def diagonal(self) -> bool:
        return self.factor.ndim == 2

    @property
    def shared(self) -> bool:
        return len(self.factor) < len(self.means)

    def component(self, j: Array) -> "Gaussians":
        """Component ``j`` alone. The slice clamps, so a shared factor serves every j."""
        return Gaussians(*(lax.dynamic_slice_in_dim(part, j, 1) for part in self))


class Moments(NamedTuple):
    """Σ r, Σ r (x - μ) and Σ r (x - μ)(x - μ)ᵀ over rows, the last shaped like ``factor``."""

    mass: Array
    first: Array
    second: Array


# log(weight × density), components × rows, and a function from responsibilities to sums.
Evaluated = tuple[Array, Callable[[Array], Any]]


def product(subscripts: str, *operands: Array) -> Array:
    """``einsum`` in full precision, where a GPU would default to TF32."""
    return jnp.einsum(subscripts, *operands, precision="highest")


def multiply(matrices: Array, columns: Array) -> Array:
    """Each component's matrix (or diagonal) times its own columns."""
    if matrices.ndim == 2:
        return matrices[:, :, None] * columns
    return jnp.matmul(matrices, columns, precision="highest")


def factorize(covariances: Array) -> tuple[Array, Array]:
    """The Cholesky factors of matrices, and their inverses."""
    factor = jnp.linalg.cholesky(covariances, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return factor, solve_triangular(factor, identity, lower=True)


def prepare(weights: Array, means: Array, covariances: Array) -> Gaussians:
    """Factorise ``covariances``, which are shaped as :class:`Gaussians` describes."""
    if covariances.ndim == 2:
        factor = pivots = jnp.sqrt(covariances)
        whitening = 1 / factor
    else:
        factor, whitening = factorize(covariances)
        pivots = jnp.diagonal(factor, axis1=1, axis2=2)
    log_weights = jnp.where(weights > 0, jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf)
    log_peak = log_weights - (jnp.log(pivots) + LOG_2PI / 2).sum(1)
    return Gaussians(weights, means, factor, whitening, log_peak)


def scatter(g: Gaussians, residuals: Array, share: Array) -> Moments:
    """The moments of ``residuals``, with each row counted ``share`` times for each component."""
    weighted = residuals * share[:, None]
    if g.diagonal:
        second = (weighted * residuals).sum(2)
    else:
        second = product("kit,kjt->kij", weighted, residuals)
        second = second.sum(0, keepdims=True) if g.shared else second
    return Moments(share.sum(1), weighted.sum(2), second)


def evaluate(g: Gaussians, x: Array) -> Evaluated:
    """Complete rows, accurate however far apart the components are."""
    residuals = x.T[None] - g.means[:, :, None]
    distances = jnp.square(multiply(g.whitening, residuals)).sum(1)
    return g.log_peak[:, None] - distances / 2, lambda share: scatter(g, residuals, share)
