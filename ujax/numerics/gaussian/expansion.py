"""The fast path: densities and moments as two matrix products with the rows' quadratic features.

A log-density is linear in (1, z, z zᵀ), and the moments are sums of those same features, so all
components share one feature matrix and its symmetry halves the work. But expanding (z - m)² loses
digits when a component is narrow and far from the origin. So z is taken about the mixture's own
centre, the loss is estimated for each component, and the *sharp* ones, where it would show, are
evaluated from differences instead.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.numerics.gaussian import density
from ujax.numerics.gaussian.density import Evaluated, Gaussians, Moments, factorize, product

# Rounding errors in a log-density add up like a random walk over the features. This much
# cancellation for each root feature keeps them near 1e-4 in float32.
MAX_CANCELLATION = 400.0


class Expansion(NamedTuple):
    """The frame z = whitening (x - centre), and each component's coefficients in it."""

    centre: Array
    factor: Array | None  # None for diagonal covariances, which need only centring
    whitening: Array | None
    offsets: Array  # the means, in the frame
    coefficients: Array
    sharp: Array
    sharp_first: Array  # the components' indices, those of the sharp ones leading


class Sums(NamedTuple):
    """What a tile adds. ``recentre`` turns the total into moments."""

    features: Array
    pooled: Array | None  # Σ z zᵀ, when the covariance is shared
    direct: Moments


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
    centre = product("k,kd->d", g.weights, g.means)
    offsets = g.means - centre[None]
    factor = whitening = None
    if not g.diagonal:
        factor, whitening = _frame(g, offsets)
        offsets = product("ij,kj->ki", whitening, offsets)

    if g.diagonal:
        precision = jnp.square(g.whitening)
        linear, quadratic = precision * offsets, -precision / 2
        cancellation = (linear * offsets).sum(1)
    elif g.shared:
        linear, quadratic = offsets, offsets[:, :0]
        cancellation = (linear * offsets).sum(1)
    else:
        root = product("kij,jl->kil", g.whitening, factor)
        precision = product("kli,klj->kij", root, root)
        variances = jnp.square(product("ij,kjl->kil", whitening, g.factor)).sum(2)
        i, j = np.triu_indices(d)
        linear = product("kij,kj->ki", precision, offsets)
        quadratic = precision[:, i, j] * np.where(i == j, -0.5, -1.0).astype(centre.dtype)[None]
        cancellation = (jnp.square(root).sum(1) * (jnp.square(offsets) + variances)).sum(1)

    constant = g.log_peak - (linear * offsets).sum(1) / 2
    coefficients = jnp.concatenate([constant[:, None], linear, quadratic], axis=1)
    sharp = ~(cancellation <= MAX_CANCELLATION * math.sqrt(d)) & (g.weights > 0)
    return Expansion(centre, factor, whitening, offsets, coefficients, sharp, jnp.argsort(~sharp))


def evaluate(g: Gaussians, plan: Expansion, x: Array) -> Evaluated:
    """Like ``density.evaluate``, but the sums are :class:`Sums`."""
    centred = x - plan.centre[None]
    if plan.whitening is None:
        z = lax.optimization_barrier(centred.T)  # Or XLA transposes again for each use.
    else:
        z = product("ij,tj->it", plan.whitening, centred)
    features = jnp.concatenate([jnp.ones_like(z[:1]), z, *([z * z] if g.diagonal else [])])
    if not g.diagonal and not g.shared:
        i, j = np.triu_indices(len(features))
        features = features[i] * features[j]
    log_joint = product("kp,pt->kt", plan.coefficients, features)
    if g.shared:
        log_joint -= jnp.square(z).sum(0, keepdims=True) / 2

    def redo(i: Array, log_joint: Array) -> Array:
        j = plan.sharp_first[i]
        return log_joint.at[j].set(density.evaluate(g.component(j), x)[0][0])

    def sums(share: Array) -> Sums:
        def add(i: Array, total: Moments) -> Moments:
            j = plan.sharp_first[i]
            one = density.evaluate(g.component(j), x)[1](share[j][None])
            return jax.tree.map(lambda t, part: t.at[j % len(t)].add(part[0]), total, one)

        none = Moments(*map(jnp.zeros_like, (g.log_peak, g.means, g.factor)))
        pooled = None
        if g.shared:
            broad = product("k,kt->t", 1 - plan.sharp.astype(x.dtype), share)
            pooled = product("it,jt->ij", z * broad[None], z)
        direct = lax.fori_loop(0, plan.sharp.sum(), add, none)
        return Sums(product("pt,kt->pk", features, share), pooled, direct)

    return lax.fori_loop(0, plan.sharp.sum(), redo, log_joint), sums


def recentre(g: Gaussians, plan: Expansion, sums: Sums) -> Moments:
    """Moments about each component's mean, in the data's coordinates."""
    d = g.means.shape[1]
    features, m = jnp.where(plan.sharp[:, None], 0, sums.features.T), plan.offsets
    mass, raw_first, raw_second = features[:, 0], features[:, 1 : d + 1], features[:, d + 1 :]
    first = raw_first - mass[:, None] * m
    if g.diagonal:
        second = raw_second - m * (raw_first + first)
    else:
        shift = m[:, :, None] * raw_first[:, None] + first[:, :, None] * m[:, None]
        if sums.pooled is not None:
            second = (sums.pooled - shift.sum(0))[None]
        else:
            position = np.zeros((d, d), np.int32)
            position[np.triu_indices(d)] = np.arange(raw_second.shape[1])
            second = raw_second[:, np.maximum(position, position.T)] - shift
        first = product("ij,kj->ki", plan.factor, first)
        second = product("ij,kjl,ml->kim", plan.factor, second, plan.factor)
    return jax.tree.map(jnp.add, Moments(mass, first, second), sums.direct)
