"""The step that needs no learning rate.

The covariance of the rows so far is held as a few orthonormal axes A with a variance each. A batch
moves them by Oja's Δw, with the inverse covariance of the outputs for a rate, as in Yang (1995),
"Projection approximation subspace tracking". A small axis then learns as fast as a large one.
Within their new span the axes are turned straight to Sanger's fixed point, where the outputs are
uncorrelated.

With C the covariance, H = A C Aᵀ = L Lᵀ and S = A C, the moved axes are H⁻¹ S. One singular value
decomposition of L⁻¹ S gives both their ordered basis and its variances.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ujax.core.tracing import namespace
from ujax.hebbian.eigen import cholesky, principal, resolution
from ujax.numerics.sums import divide, dot


class Sketch(NamedTuple):
    """The covariance is about axesᵀ diag(variances) axes. An axis that is not in use is zero."""

    axes: Array
    variances: Array


def advance(
    sketch: Sketch, keep: Array, yx: Array, yy: Array, power: Array, live: Array
) -> tuple[Sketch, Array]:
    """The sketch of ``keep`` times the old covariance plus a batch's, and how far each axis is off.

    ``yx`` and ``yy`` are the batch's share of S and H. ``power`` is the diagonal of ``yy`` before
    it was centred, which sets the size of its rounding errors. ``live`` masks the axes in use.
    """
    limits = jnp.finfo(yx.dtype)
    # The floor keeps an axis with no variance yet from landing on a column that never varies.
    floor = limits.eps**2 * power.sum() + 1e3 * limits.tiny
    past = jnp.where(live, keep * sketch.variances + floor, 1)
    _, inverse = cholesky(yy, power, past)
    axes, variances = principal(dot(inverse, past[:, None] * sketch.axes + yx))

    overlap = dot(axes, sketch.axes.T)
    sign = jnp.where(jnp.diag(overlap) < 0, -1, 1) * live
    moved = Sketch(axes * sign[:, None], variances * live)
    outside = axes - dot(overlap, sketch.axes)
    return moved, _remaining(outside, past + jnp.diag(yy), variances, live)


def nearest_basis(previous: Any, axes: Any) -> Any:
    """The orthonormal basis of the span of ``axes`` that follows on from ``previous``.

    A row that is zero in both stays so.
    """
    xp = namespace(previous, axes)
    with jax.default_matmul_precision("highest"):
        # Gram and Schmidt's basis, in which each row depends only on those above it.
        q, r = xp.linalg.qr(axes @ previous.T + xp.diag(~axes.any(axis=1)))
        return xp.where(xp.diag(r)[:, None] < 0, -q.T, q.T) @ axes


def _remaining(outside: Array, before: Array, after: Array, live: Array) -> Array:
    """An estimate of each axis's angle from its goal, or its variance's relative change if more.

    Each full step multiplies the turn ``outside`` the old span by about the ratio of the last
    variance to the axis's own. Turns within the span do not count: tied axes may turn for ever.
    """
    outside, before, after = jax.lax.stop_gradient((outside, before, after))
    last, larger = jnp.min(after, where=live, initial=jnp.inf), jnp.maximum(before, after)
    turns_to_come = divide(last, jnp.maximum(after - last, last / 3))
    angle = jnp.linalg.norm(outside, axis=1) * turns_to_come
    change = jnp.maximum(angle, divide(abs(after - before), larger))
    return jnp.where(larger > resolution(after.sum()), change, 0)
