"""Gaussians on rows with NaN cells: the density of what was seen, and what to expect of the rest.

After whitening, an unknown cell j is an unknown step along column j of the whitening matrix.
Projecting those directions out of the whitened residual leaves the marginal distance, and their
orthonormal basis gives the conditional covariance. Gram-Schmidt does this for all rows at once,
in as many passes as the worst row has holes, so no row needs a factorisation of its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ujax.numerics.gaussian.density import (
    LOG_2PI,
    Evaluated,
    Gaussians,
    Moments,
    multiply,
    product,
    scatter,
)


class Completed(NamedTuple):
    """Each component's view of each row."""

    log_joint: Array  # log(weight × density of the observed cells)
    residuals: Array  # E[x | observed cells] - μ
    basis: Array  # whitened directions that are unknown; for diagonals, the NaN mask
    passes: Array | int
    white: Array  # the whitened residuals


def complete(g: Gaussians, x: Array, differentiable: bool = False) -> Completed:
    """Condition every component on every row's observed cells.

    ``differentiable`` makes the loops run to their full, static length, as reverse mode needs.
    """
    holes = jnp.isnan(x.T)
    residuals = jnp.where(holes[None], 0, jnp.where(holes, 0, x.T)[None] - g.means[:, :, None])
    white = multiply(g.whitening, residuals)
    log_peak = g.log_peak[:, None] + holes.sum(0, dtype=x.dtype)[None] * LOG_2PI / 2
    if g.diagonal:
        log_peak += product("kd,dt->kt", jnp.log(g.factor), holes.astype(x.dtype))
        return Completed(log_peak - jnp.square(white).sum(1) / 2, residuals, holes, 0, white)

    width = len(holes)
    ordinal = jnp.where(holes, jnp.cumsum(holes, axis=0), 0)
    passes = width if differentiable else ordinal.max()

    def without(vectors: Array, unit: Array) -> Array:
        return vectors - unit * (unit * vectors).sum(1, keepdims=True)

    def project(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        basis, white, log_peak = carry
        hole = ordinal == i + 1
        direction = product("kij,jt->kit", g.whitening, hole.astype(x.dtype))
        earlier = width if differentiable else i
        direction = lax.fori_loop(0, earlier, lambda j, v: without(v, basis[j]), direction)
        length = jnp.sqrt(jnp.square(direction).sum(1) + ~hole.any(0, keepdims=True))
        unit = direction / length[:, None]
        return basis.at[i].set(unit), without(white, unit), log_peak - jnp.log(length)

    basis = jnp.zeros((width, len(g.factor), *holes.shape), x.dtype)
    basis, white, log_peak = lax.fori_loop(0, passes, project, (basis, white, log_peak))
    residuals = jnp.where(holes[None], multiply(g.factor, white), residuals)
    return Completed(log_peak - jnp.square(white).sum(1) / 2, residuals, basis, passes, white)


def evaluate(g: Gaussians, x: Array, differentiable: bool = False) -> Evaluated:
    """Like ``density.evaluate``, with the expected moments given the observed cells."""
    log_joint, residuals, basis, passes, _ = complete(g, x, differentiable)

    def moments(share: Array) -> Moments:
        mass, first, second = scatter(g, residuals, share)
        if g.diagonal:
            unknown = product("kt,dt->kd", share, basis.astype(x.dtype))
            return Moments(mass, first, second + unknown * jnp.square(g.factor))
        share = share.sum(0, keepdims=True) if g.shared else share

        def add(i: Array, total: Array) -> Array:
            directions = multiply(g.factor, basis[i])
            return total + product("kit,kjt->kij", directions * share[:, None], directions)

        return Moments(mass, first, lax.fori_loop(0, passes, add, second))

    return log_joint, moments


def column_views(g: Gaussians, x: Array) -> tuple[Array, Array, Array]:
    """log(weight × density) of each row, of it less each cell, and of each cell alone.

    Covariances must be full. The last two results are components × features × rows, and their
    entries for NaN cells mean nothing.
    """
    log_joint, residuals, basis, passes, white = complete(g, x)

    def less_unknown(i: Array, precision: Array) -> Array:
        return precision - jnp.square(multiply(g.whitening.mT, basis[i]))

    whole = jnp.broadcast_to(jnp.square(g.whitening).sum(1)[:, :, None], white.shape)
    precision = jnp.where(jnp.isnan(x.T)[None], 1, lax.fori_loop(0, passes, less_unknown, whole))
    pull = multiply(g.whitening.mT, white)
    given_rest = (jnp.log(precision) - jnp.square(pull) / precision - LOG_2PI) / 2

    variance = jnp.square(g.factor).sum(2)[:, :, None]
    alone = -(jnp.log(variance) + jnp.square(residuals) / variance + LOG_2PI) / 2
    return log_joint, log_joint[:, None] - given_rest, jnp.log(g.weights)[:, None, None] + alone
