"""The fast path: densities and moments as two matrix products with the rows' quadratic features.

A log-density is linear in (1, z, z zᵀ), and the moments are sums of those same features, so all
components share one feature matrix and its symmetry halves the work. But expanding (z - m)² loses
digits when a component is narrow and far from the origin. So z is taken about a point within the
mixture, the loss is estimated for each component, and the *sharp* ones, where it would show, are
evaluated from differences instead.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.numerics.gaussian import density
from ujax.numerics.gaussian.density import Evaluated, Gaussians, Moments, factorize, product
from ujax.numerics.sums import divide

# Rounding errors in a log-density add up like a random walk over the features. This much
# cancellation for each root feature keeps them near 1e-4 in float32.
MAX_CANCELLATION = 400.0


class Expansion(NamedTuple):
    """The frame z = whitening (x - centre), and each component's coefficients in it."""

    centre: Array
    factor: Any  # None for diagonal covariances, which need only centring
    whitening: Any
    offsets: Array  # the means, in the frame
    coefficients: Array
    sharp: Array
    sharp_first: Array  # the components' indices, those of the sharp ones leading


class Sums(NamedTuple):
    """What a tile adds. ``recentre`` turns the total into moments."""

    features: Array  # features × components; a sharp component's are those of x - μ, not of z
    pooled: tuple[Array, Array] | None  # if the covariance is shared: Σ z zᵀ, and the sharp part


def _pairs(g: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """The two entries of (1, z) whose product is each feature. Those with the 1 come first."""
    every = np.arange(1 + g.means.shape[1])
    if not g.diagonal and not g.shared:
        return np.triu_indices(len(every))
    squares = every[1:] if g.diagonal else every[:0]
    return np.r_[0 * every, squares], np.r_[every, squares]


def feature_count(g: Gaussians) -> int:
    """Floats in one row's expansion."""
    d = g.means.shape[1]
    return 1 + d + (d if g.diagonal else 0 if g.shared else d * (d + 1) // 2)


def _frame(g: Gaussians, apart: Array) -> tuple[Array, Array]:
    """A factor of the whole mixture's covariance, or of the shared one, and its inverse."""
    if g.shared:
        return g.factor[0], g.whitening[0]
    spread = jnp.concatenate([g.factor, apart[:, :, None]], axis=2)
    total = product("kil,kjl->ij", spread * g.weights[:, None, None], spread)
    return factorize(total + 1e-4 * jnp.diag(jnp.diag(total)))


def expand(g: Gaussians) -> Expansion:
    """Plan the products, once for any number of rows."""
    d = g.means.shape[1]
    mean = product("k,kd->d", g.weights, g.means)
    factor: Any = None
    whitening: Any = None
    if not g.diagonal:
        factor, whitening = _frame(g, g.means - mean[None])

    def in_frame(centre: Array) -> Array:
        offsets = g.means - centre[None]
        return offsets if whitening is None else product("ij,kj->ki", whitening, offsets)

    # Each component's precision along the frame's axes, and the cancellation within it.
    axial = jnp.square(g.whitening) if g.diagonal else jnp.ones_like(g.means)
    inner: Array | int = 0
    if not g.diagonal and not g.shared:
        root = product("kij,jl->kil", g.whitening, factor)
        precision, axial = product("kli,klj->kij", root, root), jnp.square(root).sum(1)
        inner = jnp.square(product("ij,kjl->kil", whitening, g.factor)).sum(2)

    def sharp_about(centre: Array) -> Array:
        cancellation = (axial * (jnp.square(in_frame(centre)) + inner)).sum(1)
        return ~(cancellation <= MAX_CANCELLATION * math.sqrt(d)) & (g.weights > 0)

    # Broad components don't mind where the origin is, so it may be better among the narrow ones.
    need = jnp.where(g.weights > 0, (axial * jnp.square(in_frame(mean))).sum(1), 0)
    centres = jnp.stack([mean, product("k,kd->d", divide(need, need.sum()), g.means)])
    sharp = jax.vmap(sharp_about)(centres)
    better = jnp.where(need.sum() > 0, sharp.sum(1).argmin(), 0)
    centre, sharp = centres[better], sharp[better]

    offsets = in_frame(centre)
    if g.diagonal or g.shared:
        linear, quadratic = axial * offsets, -axial[:, : d * g.diagonal] / 2
    else:
        i, j = np.triu_indices(d)
        linear = product("kij,kj->ki", precision, offsets)
        quadratic = precision[:, i, j] * np.where(i == j, -0.5, -1.0).astype(centre.dtype)[None]
    constant = g.log_peak - (linear * offsets).sum(1) / 2
    coefficients = jnp.concatenate([constant[:, None], linear, quadratic], axis=1)
    return Expansion(centre, factor, whitening, offsets, coefficients, sharp, jnp.argsort(~sharp))


def evaluate(g: Gaussians, plan: Expansion, x: Array) -> Evaluated:
    """Like ``density.evaluate``, but the sums are :class:`Sums`."""
    columns = density.transpose(x)
    z = columns - plan.centre[:, None]
    z = z if plan.whitening is None else product("ij,jt->it", plan.whitening, z)
    extended, (left, right) = jnp.pad(z, ((1, 0), (0, 0)), constant_values=1), _pairs(g)
    features = extended[left] * extended[right]
    log_joint = product("kp,pt->kt", plan.coefficients, features)
    if g.shared:
        log_joint -= jnp.square(z).sum(0, keepdims=True) / 2

    def redo(i: Array, log_joint: Array) -> Array:
        j = plan.sharp_first[i]
        return log_joint.at[j].set(density.evaluate_columns(g.component(j), columns)[0][0])

    def sums(share: Array) -> Sums:
        def resum(i: Array, total: Sums) -> Sums:
            j = plan.sharp_first[i]
            scatter = density.evaluate_columns(g.component(j), columns)[1]
            mass, (first,), (second,) = scatter(share[j][None])
            quadratic = np.s_[len(extended) :]
            packed = second if g.diagonal else second[left[quadratic] - 1, right[quadratic] - 1]
            own = total.features.at[:, j].set(jnp.concatenate([mass, first, packed]))
            return Sums(own, total.pooled and (total.pooled[0], total.pooled[1] + second))

        pooled = None
        if g.shared:
            broad = product("k,kt->t", 1 - plan.sharp.astype(x.dtype), share)
            pooled = product("it,jt->ij", z * broad[None], z), jnp.zeros_like(g.factor[0])
        expanded = Sums(product("pt,kt->pk", features, share), pooled)
        return lax.fori_loop(0, plan.sharp.sum(), resum, expanded)

    return lax.fori_loop(0, plan.sharp.sum(), redo, log_joint), sums


def recentre(g: Gaussians, plan: Expansion, sums: Sums) -> Moments:
    """Moments about each component's mean, in the data's coordinates."""
    m, sharp, d = plan.offsets, plan.sharp[:, None], g.means.shape[1]
    mass, raw_first, raw_second = jnp.split(sums.features.T, [1, 1 + d], axis=1)
    first = raw_first - mass * m
    if g.diagonal:
        second = jnp.where(sharp, raw_second, raw_second - m * (raw_first + first))
        return Moments(mass[:, 0], jnp.where(sharp, raw_first, first), second)

    def unwhiten(matrices: Array) -> Array:
        return product("ij,kjl,ml->kim", plan.factor, matrices, plan.factor)

    shift = m[:, :, None] * raw_first[:, None] + first[:, :, None] * m[:, None]
    if sums.pooled is not None:
        shift = jnp.where(sharp[:, None], 0, shift).sum(0, keepdims=True)
        second = unwhiten(sums.pooled[0][None] - shift) + sums.pooled[1][None]
    else:
        position = np.zeros((d, d), np.int32)
        position[np.triu_indices(d)] = np.arange(raw_second.shape[1])
        raw_second = raw_second[:, np.maximum(position, position.T)]
        second = jnp.where(sharp[:, None], raw_second, unwhiten(raw_second - shift))
    first = jnp.where(sharp, raw_first, product("ij,kj->ki", plan.factor, first))
    return Moments(mass[:, 0], first, second)
