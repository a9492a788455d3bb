"""The four shapes of covariance, and the floor that keeps each from collapsing.

A state stores them as scikit-learn does. The kernels take matrices or diagonals, with a leading
axis of length k, or 1 when tied.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array, lax

from ujax.numerics.gaussian.density import factorize, product

Covariance = Literal["full", "tied", "diag", "spherical"]


def widen(kind: Covariance, stored: Array, features: int) -> Array:
    """Stored covariances in the kernels' form."""
    if kind == "spherical":
        return jnp.broadcast_to(stored[:, None], (len(stored), features))
    return stored[None] if kind == "tied" else stored


def narrow(kind: Covariance, wide: Array) -> Array:
    """The inverse of `widen`. Unequal variances are averaged into a spherical one."""
    return wide.mean(1) if kind == "spherical" else wide[0] if kind == "tied" else wide


def from_variances(kind: Covariance, variances: Array, k: int) -> Array:
    """``k`` equal covariances with this diagonal, as stored."""
    one = jnp.diag(variances) if kind in ("full", "tied") else variances
    return narrow(kind, jnp.broadcast_to(one, (k, *one.shape)))


def variances(wide: Array) -> Array:
    """Each component's variance along each column."""
    return wide if wide.ndim == 2 else jnp.diagonal(wide, axis1=1, axis2=2)


def parameter_count(kind: Covariance, k: Array, features: int) -> Array:
    """The free parameters in the covariances of ``k`` components."""
    triangle = features * (features + 1) // 2
    counts = {"full": triangle, "tied": 0, "diag": features, "spherical": 1}
    return k * counts[kind] + (triangle if kind == "tied" else 0)


def resolution(sample: Array, mean: Array, variance: Array, thinning: int) -> Array:
    """Each column's squared resolution: the median gap between its distinct values.

    It scales with the column's unit, yet unlike the variance it does not grow when clusters move
    apart. On rounded data it is the rounding step, below which a variance means nothing. A
    ``sample`` of one row in ``thinning`` has wider gaps, so a lower quantile stands in.
    """
    gaps = jnp.diff(jnp.sort(sample.T, axis=1), axis=1, append=jnp.nan)
    real = gaps > 0
    middle = jnp.maximum(real.sum(1, keepdims=True) - 1, 0) // (2 * thinning)
    gap = jnp.take_along_axis(jnp.sort(jnp.where(real, gaps, jnp.inf), axis=1), middle, axis=1)
    if_constant = 1e-6 * jnp.where(mean == 0, 1, mean**2)
    return jnp.where(variance > 0, jnp.minimum(gap[:, 0] ** 2, variance), if_constant)


def raise_to_floor(kind: Covariance, wide: Array, floor: Array, summed: Array) -> Array:
    """The likeliest covariances that are at least diag(``floor``) in every direction.

    This is the exact M step under that constraint, so EM still never falls, and a covariance that
    is above the floor is left as it is. The floor also covers the rounding error of sums as large
    as the variances ``summed``, since less than that cannot be factorised.
    """
    limits, features = jnp.finfo(wide.dtype), len(floor)
    if kind == "spherical":
        wide, summed = (jnp.broadcast_to(a.mean(1)[:, None], a.shape) for a in (wide, summed))
        floor = floor.min(keepdims=True)
    floor = jnp.maximum(floor[None], limits.eps * (32 + features) * summed) + limits.tiny
    if wide.ndim == 2:
        return jnp.maximum(wide, floor)

    unit = jnp.sqrt(floor)[:, :, None] * jnp.sqrt(floor)[:, None]
    scaled, identity = lax.stop_gradient(wide / unit), jnp.eye(features, dtype=wide.dtype)[None]

    def shortfall() -> Array:
        # Rounding hides the small eigenvalues λ of a matrix, but not the large ones of (1 + λ)⁻¹.
        whitening = factorize(scaled + identity)[1]
        values, vectors = jnp.linalg.eigh(product("kli,klj->kij", whitening, whitening))
        lacking = 2 - 1 / jnp.maximum(values, 0.5)
        return product("kil,kjl->kij", vectors * lacking[:, None], vectors)

    is_above = jnp.isfinite(jnp.linalg.cholesky(scaled - identity)).all()
    wide += unit * lax.cond(is_above, lambda: jnp.zeros_like(wide), shortfall)
    return (wide + wide.mT) / 2
