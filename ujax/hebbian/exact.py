"""Exact PCA: the eigenvectors of the covariance of some rows.

Known rows take NumPy in float64, which compiles nothing and keeps the small variances. Traced rows
take a singular value decomposition, which keeps them in float32.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ujax.core import cores
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.hebbian.eigen import principal
from ujax.hebbian.sketch import Sketch
from ujax.hebbian.start import Rule, centred
from ujax.numerics.running import Mean

FEW_COLUMNS = 32  # Their covariance costs less than a step of the rule, on any number of rows.
_BLOCK_CELLS = 2**17
_TILE_PRODUCTS = 2**15  # So few that BLAS starts no threads of its own.


def solved(state: Rule, rows: Source) -> Rule:
    """A self-tuned state at the fixed point of ``rows``, which are all that it remembers."""
    assert state.sketch is not None
    count, dtype = len(state.sketch.axes), state.dtype
    mean, axes, variances = (_of_traced if has_tracer(rows) else _of_known)(rows, state.center)
    xp, total = namespace(axes), variances.sum().astype(dtype)
    axes, variances = axes[:count].astype(dtype), variances[:count].astype(dtype)
    # The largest entry of each axis is positive, as in scikit-learn.
    sign = xp.sign(axes[np.arange(count), abs(axes).argmax(axis=1)])
    active, live = state.masks(count)
    axes, variances = axes * (sign * live)[:, None], variances * live
    unexplained = total - (variances[: state.k] * active).sum()
    mass, zero = namespace(rows.weight).asarray(rows.mass, dtype), np.zeros((), dtype)
    return state.replace(
        components=state.fixed_point(axes[: state.k] * active[:, None]),
        running=Mean(mean, mass, (np.zeros(mean.shape, dtype), zero)),  # type: ignore[arg-type]
        total_variance=total,
        residual_variance=namespace(unexplained).maximum(unexplained, 0),
        horizon=mass,
        sketch=Sketch(axes, variances),
    )


def _of_traced(rows: Source, center: bool) -> tuple[Any, Any, Any]:
    mean, columns = centred(rows, center)
    square = jnp.pad(columns.T, [(0, max(rows.features - len(rows), 0)), (0, 0)])
    return mean, *principal(square)


def _of_known(rows: Source, center: bool) -> tuple[Any, Any, Any]:
    d = rows.features
    tile = min(_TILE_PRODUCTS // d**2 if d <= FEW_COLUMNS else len(rows), len(rows))
    length = tile * -(-min(_BLOCK_CELLS // d, len(rows)) // tile)
    # Sums are taken about the middle of three rows, so that an offset or a constant cancels.
    origin = np.sort(rows.rows(0, 3), axis=0)[1].astype(float) * center
    origins = np.tile(origin, tile)

    def of_block(first: int) -> tuple[np.ndarray, np.ndarray]:
        z = (rows.rows(first, length).reshape(-1, tile * d) - origins).reshape(length, d)
        z[len(rows) - first :] = 0
        root = np.ones(length)
        if rows.weight is not None:
            root[: len(rows) - first] = np.sqrt(rows.weight[first : first + length], dtype=float)
            z *= root[:, None]
        z = z.reshape(-1, tile, d)
        return (root.reshape(-1, 1, tile) @ z).sum((0, 1)), (z.mT @ z).sum(0)

    parts = cores.results(of_block, range(0, len(rows), length))
    mean, squares = (sum(each) / rows.mass for each in zip(*parts, strict=True))
    variances, axes = np.linalg.eigh(squares - np.outer(mean, mean) * center)
    mean = (origin + mean * center).astype(rows.dtype)
    return mean, axes.T[::-1], np.maximum(variances[::-1], 0)
