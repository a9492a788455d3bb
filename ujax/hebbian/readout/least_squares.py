"""Ridge regression from the running mean and covariance of the rows [x, t]."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from ujax.numerics.running import Mean
from ujax.numerics.sums import divide, dot
from ujax.numerics.tiles import sum_tiles, tile_size


def moments(x: Array, t: Array, weight: Array, mean: Array) -> tuple[Array, Array]:
    """Σ z and Σ z zᵀ, for z = [x, t] - mean."""

    def of_tile(rows: tuple[Array, Array], weight: Array) -> tuple[Array, Array]:
        z = jnp.concatenate(rows, axis=1) - mean[None]
        return dot(weight, z), dot(z.T * weight[None], z)

    return sum_tiles(of_tile, (x, t), weight, tile_size(x.shape[1]))


def merged(
    before: Mean, covariance: Array, memory: Array, mass: Array, deviation: Array, scatter: Array
) -> tuple[Mean, Array, Array]:
    """The mean and covariance with a batch's `moments`, and the squares that set their rounding."""
    running = before.add(deviation, mass, jnp.where(mass > 0, memory, 1))
    move = divide(deviation, running.count)
    raw = (1 - divide(mass, running.count)) * covariance + divide(scatter, running.count)
    # The margin covers what the subtraction cancels, so that the result stays definite.
    margin = jnp.diag(100 * jnp.finfo(raw.dtype).eps * move**2)
    return running, raw - jnp.outer(move, move) + margin, jnp.diag(raw)


def solve(covariance: Array, mean: Array, power: Array, ridge: Array) -> tuple[Array, Array]:
    """The weights and their mean squared error. ``mean`` and ``power`` are those of x."""
    d, eps = len(mean), jnp.finfo(mean.dtype).eps
    # The floor drops rounding noise, and the units of a soft code that are all but dead.
    varies = power > eps**2 * jnp.maximum(jnp.minimum(power.max(), 1), mean**2)
    # Scaled by each input's own spread, the system is the same in any units.
    scale = varies * jax.lax.rsqrt(jnp.where(varies, power, 1))
    ridge = jnp.maximum(ridge, 100 * eps) * jnp.eye(d, dtype=mean.dtype)
    system = covariance[:d, :d] * jnp.outer(scale, scale) + ridge
    solved = scale[:, None] * cho_solve(cho_factor(system), scale[:, None] * covariance[:d, d:])
    error = jnp.concatenate([solved, -jnp.eye(solved.shape[1], dtype=mean.dtype)])
    return solved.T, jnp.maximum(jnp.sum(error * dot(covariance, error)), 0)
