"""The eigenvectors of a covariance that is given by a few rows, with its small ones intact."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ujax.numerics.sums import divide, dot

_WIDE = 2**13  # From this many cells, matrix products beat LAPACK, whose threads also fight XLA's.
_MOST_PASSES = 8
_MOST_SUBSTITUTED = 128  # Rows, beyond which a loop is too slow.
_Loop = tuple[Array, Array, Array, Array]


@jax.custom_jvp
def principal(factor: Array) -> tuple[Array, Array]:
    """The eigenvectors, as rows, and the eigenvalues of factorᵀ factor, largest first.

    Forming that product would square the spread of the values, and lose the small ones.
    """
    is_wide = factor.size >= _WIDE and factor.shape[1] >= 4 * len(factor)
    small, basis = _reduce(factor) if is_wide else (factor, None)
    axes, spread, _ = jnp.linalg.svd(small.T, full_matrices=False)
    return axes.T if basis is None else dot(axes.T, basis), spread**2


@principal.defjvp
def _principal_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """JAX's own derivative is NaN where values tie or vanish, as those of unused axes do."""
    (factor,), (tangent,) = primals, tangents
    axes, variances = principal(factor)
    pushed = dot(dot(axes, factor.T), tangent) + dot(dot(axes, tangent.T), factor)
    within = dot(pushed, axes.T)
    gaps = variances[:, None] - variances[None]
    zero = resolution(variances.sum())
    tie = zero + 30 * jnp.finfo(gaps.dtype).eps * variances[None]
    turn = dot(divide(within, gaps * (abs(gaps) > tie)), axes)
    turn += divide(pushed - dot(within, axes), (variances * (variances > zero))[:, None])
    return (axes, variances), (turn, jnp.diag(within))


def resolution(total_variance: Array) -> Array:
    """The variance below which an axis is only rounding error."""
    return (30 * jnp.finfo(total_variance.dtype).eps) ** 2 * total_variance


def cholesky(products: Array, power: Array, extra: Array) -> tuple[Array, Array]:
    """L and its inverse, for L Lᵀ = ``products`` + diag(``extra``).

    ``power`` is the diagonal that sets the size of the products' rounding errors. Shrinking a
    little toward it makes them definite, and leaves uncorrelated ones as they are.
    """
    shrink = 1e3 * jnp.finfo(products.dtype).eps
    matrix = (1 - shrink) * products + jnp.diag(shrink * power + extra)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lower, _inverse(lower)


def _inverse(lower: Array) -> Array:
    """By forward substitution. LAPACK's leaves threads spinning all through the next pass."""
    unit = jnp.eye(len(lower), dtype=lower.dtype)
    if len(lower) > _MOST_SUBSTITUTED:
        return solve_triangular(lower, unit, lower=True)

    def add_row(i: Array, inverse: Array) -> Array:
        return inverse.at[i].set((unit[i] - dot(lower[i], inverse)) / lower[i, i])

    return lax.fori_loop(0, len(lower), add_row, jnp.zeros_like(lower))


def _reduce(rows: Array) -> tuple[Array, Array]:
    """A square matrix and orthonormal rows whose product is ``rows``, by repeated Cholesky QR."""

    def one_pass(loop: _Loop) -> _Loop:
        small, basis, _, passes = loop
        gram = dot(basis, basis.T)
        power = jnp.diag(gram)
        lower, inverse = cholesky(gram, power, power == 0)
        skew = jnp.sum(jnp.tril(divide(lower, jnp.diag(lower)[:, None]), -1) ** 2)
        return dot(small, lower), dot(inverse, basis), skew, passes + 1

    # A pass leaves a ten-thousandth of the skew that it finds, once that is small.
    scale = abs(rows).sum(axis=1)
    start = jnp.diag(scale), divide(rows, scale[:, None]), jnp.ones((), rows.dtype), jnp.int32(0)
    return lax.while_loop(
        lambda loop: (loop[2] > 1e-4) & (loop[3] < _MOST_PASSES), one_pass, start
    )[:2]
