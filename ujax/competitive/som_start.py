"""Where a map's prototypes start."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.competitive import seeding
from ujax.competitive.lattice import Lattice
from ujax.core.batch import Batch, unpack
from ujax.numerics.sums import divide, dot, normalize

_PCA_ROWS = 512
_POWER_STEPS = 12


@partial(jax.jit, static_argnames="missing")
def sample(key: Array, data: Batch, lattice: Lattice, missing: bool) -> Array:
    """A random row for each unit."""
    return _rows(key, data, lattice.units, missing)


@partial(jax.jit, static_argnames="missing")
def pca(key: Array, data: Batch, lattice: Lattice, missing: bool) -> Array:
    """The lattice laid along the main axes of a sample, one standard deviation each way."""
    x = _rows(key, data, min(len(data.x), _PCA_ROWS), missing)
    mean = x[0] + jnp.mean(x - x[:1], axis=0)
    scale = jnp.abs(x - mean[None]).max()
    x = divide(x - mean[None], scale)

    def peel_axis(x: Array, _: None) -> tuple[Array, Array]:
        def power_step(_: int, axis: Array) -> Array:
            return normalize(dot(dot(x, axis), x))

        axis = lax.fori_loop(0, _POWER_STEPS, power_step, x[jnp.argmax(jnp.sum(x * x, axis=1))])
        score = dot(x, axis)
        return x - jnp.outer(score, axis), axis * jnp.sqrt(jnp.mean(score**2))

    layout = jnp.asarray(_flat_layout(lattice), x.dtype)
    _, axes = lax.scan(peel_axis, x, length=layout.shape[1])
    return mean[None] + scale * dot(layout, axes)


def _flat_layout(lattice: Lattice) -> np.ndarray:
    """Each unit's coordinates from -1 to 1, longest side first. A periodic side is a circle."""
    row, half_column = lattice.cells
    sides = [(lattice.columns, half_column / 2), (lattice.rows, row)]
    sides.sort(key=lambda side: -side[0])
    if lattice.periodic:
        angles = [2 * np.pi * place / length for length, place in sides if length > 1] or [row]
        return np.stack([*np.cos(angles), *np.sin(angles)], axis=1)
    return np.stack([2 * (place - place.mean()) / (np.ptp(place) or 1) for _, place in sides], 1)


def _rows(key: Array, data: Batch, count: int, missing: bool) -> Array:
    """Random rows, with each NaN cell set to its column's mean."""
    rows = seeding.sample(key, data, count)
    if not missing:
        return rows
    x, _, weight = unpack(data, data.x.shape[1], data.x.dtype)
    mean = divide(jnp.nansum(weight[:, None] * x, axis=0), dot(weight, ~jnp.isnan(x)))
    return jnp.where(jnp.isnan(rows), mean[None], rows)
