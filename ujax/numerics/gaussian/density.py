"""Weighted Gaussians on one tile of rows, from the differences x - μ themselves.

Tiles are laid out components × features × rows, so that the long axis is the vectorised one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ujax.numerics.sums import dot

LOG_2PI = math.log(2 * math.pi)
_WIDEST_BY_ELIMINATION = 24
_WIDEST_BY_PRODUCTS = 128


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
    return dot(matrices, columns)


def _one_by_one(lapack: Callable[[Array], Any], matrices: Array) -> Any:
    """A routine of LAPACK's on one matrix or a stack.

    Given a stack, it would wait for XLA's threads, and for ever if each of those did the same.
    """
    return lapack(matrices) if matrices.ndim == 2 else lax.map(lapack, matrices)


def factorize(covariances: Array) -> tuple[Array, Array]:
    """The Cholesky factors of matrices, and their inverses."""
    if (d := covariances.shape[-1]) <= _WIDEST_BY_ELIMINATION:
        return _eliminated(covariances)
    factor = _one_by_one(partial(jnp.linalg.cholesky, symmetrize_input=False), covariances)
    identity = jnp.eye(d, dtype=factor.dtype)
    if d > _WIDEST_BY_PRODUCTS:
        return factor, _one_by_one(partial(solve_triangular, b=identity, lower=True), factor)

    # LAPACK's solver wakes threads that then spin beside XLA's, at more cost than the solve. So
    # invert diagonal blocks of doubling size: [A 0; B C]⁻¹ has -C⁻¹ B A⁻¹ in its corner.
    apart = jnp.broadcast_to(np.bitwise_xor.outer(np.arange(d), np.arange(d)), factor.shape)

    def double(level: Array, inverse: Array) -> Array:
        corners = jnp.where(apart >> level == 1, factor, 0)
        return inverse - dot(inverse, dot(corners, inverse))

    pivots = jnp.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    start = jnp.broadcast_to(identity, factor.shape) / pivots
    return factor, lax.fori_loop(0, (d - 1).bit_length(), double, start)


@jax.jit
def _eliminated(covariances: Array) -> tuple[Array, Array]:
    """Row operations turn [Σ | I] into [Lᵀ | L⁻¹], in a loop that compiles as a single kernel."""
    d = covariances.shape[-1]
    identity = jnp.broadcast_to(np.eye(d, dtype=covariances.dtype), covariances.shape)

    def clear_column(j: Array, both: Array) -> Array:
        def part(array: Array, axis: int) -> Array:
            return lax.dynamic_slice_in_dim(array, j, 1, axis, allow_negative_indices=False)

        row, column = part(both, -2), part(both, -1)
        pivot, place = part(row, -1), lax.broadcasted_iota(j.dtype, both.shape, both.ndim - 2)
        cleared = lax.select(place > j, both - column / pivot * row, both)
        return lax.select(place == j, both / lax.sqrt(pivot), cleared)

    both = lax.fori_loop(0, d, clear_column, jnp.concatenate([covariances, identity], -1))
    return jnp.tril(both[..., :d].mT), both[..., d:]


def diagonals(matrices: Array) -> Array:
    """Each matrix's diagonal, as a slice, which unlike a gather fuses into its uses."""
    k, d, _ = matrices.shape
    return lax.slice(matrices.reshape(k, -1), (0, 0), (k, d * d), (1, d + 1))


def prepare(weights: Array, means: Array, covariances: Array) -> Gaussians:
    """Factorise ``covariances``, which are shaped as :class:`Gaussians` describes."""
    if covariances.ndim == 2:
        factor = pivots = jnp.sqrt(covariances)
        whitening = 1 / factor
    else:
        factor, whitening = factorize(covariances)
        pivots = 1 / diagonals(whitening)  # So that most programs never write the factor out.
    log_weights = jnp.where(weights > 0, jnp.log(jnp.where(weights > 0, weights, 1)), -jnp.inf)
    log_peak = log_weights - (jnp.log(pivots) + LOG_2PI / 2).sum(1)
    return Gaussians(weights, means, factor, whitening, log_peak)


def scatter(g: Gaussians, residuals: Array, share: Array) -> Moments:
    """The moments of ``residuals``, with each row counted ``share`` times for each component."""
    if g.diagonal:
        second = product("kit,kt->ki", jnp.square(residuals), share)
    else:
        second = product("kit,kjt->kij", residuals * share[:, None], residuals)
        second = second.sum(0, keepdims=True) if g.shared else second
    return Moments(share.sum(1), product("kit,kt->ki", residuals, share), second)


def transpose(x: Array) -> Array:
    """``x.T``, made once. Left to itself, XLA transposes again inside every use."""
    return lax.optimization_barrier(x.T)


def evaluate(g: Gaussians, x: Array) -> Evaluated:
    """Complete rows, accurate however far apart the components are."""
    return evaluate_columns(g, transpose(x))


def evaluate_columns(g: Gaussians, columns: Array) -> Evaluated:
    """`evaluate` for rows that are transposed already."""
    residuals = columns[None] - g.means[:, :, None]
    distances = jnp.square(multiply(g.whitening, residuals)).sum(1)
    return g.log_peak[:, None] - distances / 2, lambda share: scatter(g, residuals, share)
