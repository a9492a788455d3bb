"""Exact PCA: the eigenvectors of the covariance of some rows.

Known rows take NumPy in float64, which compiles nothing and keeps the small variances. Traced rows
take a singular value decomposition, which keeps them in float32.
"""

from typing import Any

import jax
import numpy as np

from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.hebbian.eigen import principal
from ujax.hebbian.sketch import Sketch
from ujax.hebbian.start import Rule, centred
from ujax.numerics.running import Mean


def solved(state: Rule, rows: Source) -> Rule:
    """A self-tuned state at the fixed point of ``rows``, which are all that it remembers."""
    assert state.sketch is not None
    count, dtype = len(state.sketch.axes), state.dtype
    mean, columns = centred(rows, state.center)
    axes, variances = _decomposed(columns)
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


def _decomposed(columns: Any) -> tuple[Any, Any]:
    """All the eigenvectors of columns columnsᵀ, as rows, and the eigenvalues, largest first."""
    if has_tracer(columns):
        features, rows = columns.shape
        return principal(jax.numpy.pad(columns.T, [(0, max(features - rows, 0)), (0, 0)]))
    variances, axes = np.linalg.eigh(columns @ columns.T)
    return axes.T[::-1], np.maximum(variances[::-1], 0)
