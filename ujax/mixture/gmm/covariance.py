"""The four shapes of covariance, and the floor that keeps each from collapsing.

A state stores them as scikit-learn does. The kernels take matrices or diagonals, with a leading
axis of length k, or 1 when tied.
"""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core.tracing import namespace
from ujax.numerics.gaussian.density import diagonals, factorize, product
from ujax.numerics.sums import dot

Covariance = Literal["full", "tied", "diag", "spherical"]


def has_matrices(kind: Covariance) -> bool:
    """Whether columns may be correlated within a component."""
    return kind in ("full", "tied")


def shape(kind: Covariance, k: int, features: int) -> tuple[int, ...]:
    """That of the stored covariances."""
    each = (features,) * (2 if has_matrices(kind) else kind == "diag")
    return each if kind == "tied" else (k, *each)


def widen(kind: Covariance, stored: Any, features: int) -> Any:
    """Stored covariances in the kernels' form."""
    if kind == "spherical":
        return namespace(stored).broadcast_to(stored[:, None], (len(stored), features))
    return stored[None] if kind == "tied" else stored


def narrow(kind: Covariance, wide: Any) -> Any:
    """The inverse of `widen`. Unequal variances are averaged into a spherical one."""
    return wide.mean(1) if kind == "spherical" else wide[0] if kind == "tied" else wide


def from_variances(kind: Covariance, variances: Array, k: int) -> Array:
    """``k`` equal covariances with this diagonal, as stored."""
    one = jnp.diag(variances) if kind in ("full", "tied") else variances
    return narrow(kind, jnp.broadcast_to(one, (k, *one.shape)))


def widened_by(kind: Covariance, stored: Any, variances: Any) -> Any:
    """Stored covariances with these added along the columns. A sphere takes the least of them."""
    if kind == "spherical":
        return stored + variances.min()
    added = namespace(variances).diag(variances) if has_matrices(kind) else variances
    return stored + (added if kind == "tied" else added[None])


def variances(wide: Any) -> Any:
    """Each component's variance along each column."""
    if wide.ndim == 2:
        return wide
    return wide.diagonal(axis1=1, axis2=2) if isinstance(wide, np.ndarray) else diagonals(wide)


def parameter_count(kind: Covariance, k: Any, features: int) -> Any:
    """The free parameters in the covariances of ``k`` components."""
    triangle = features * (features + 1) // 2
    counts = {"full": triangle, "tied": 0, "diag": features, "spherical": 1}
    return k * counts[kind] + (triangle if kind == "tied" else 0)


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
    scaled, identity = lax.stop_gradient(wide / unit), np.eye(features, dtype=wide.dtype)[None]

    # Rounding hides the small eigenvalues λ of a matrix, but not the large ones of (1 + λ)⁻¹.
    whitening = factorize(scaled + identity)[1]

    def shortfall() -> Array:
        below = _positive_subspace(2 * product("kli,klj->kij", whitening, whitening) - identity)
        return dot(dot(below, identity - scaled), below)

    is_above = (jnp.square(whitening).sum((1, 2)) < 0.5).all()  # That is Σ (1 + λ)⁻¹.
    wide += unit * lax.cond(is_above, lambda: jnp.zeros_like(wide), shortfall)
    return (wide + wide.mT) / 2


def _positive_subspace(matrices: Array) -> Array:
    """Projectors onto the eigenvectors of positive eigenvalues, which must be within ±1.7.

    The Newton-Schulz iteration takes each eigenvalue to its sign, unless it is within 0.001 of 0.
    It is all products, where `eigh` would take a tenth of a second to load LAPACK.
    """

    def sharpen(step: Array, signs: Array) -> Array:
        signs = signs * jnp.where(step < 9, 1.5, 1).astype(signs.dtype)  # Overshooting is faster.
        return 1.5 * signs - 0.5 * dot(signs, dot(signs, signs))

    signs = lax.fori_loop(0, 15, sharpen, matrices / 1.5)
    return (signs + np.eye(signs.shape[1], dtype=signs.dtype)[None]) / 2
