"""The first state of a layer of linear units. On known rows it compiles nothing."""

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.core import limits, schedules, validation
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.core.validation import Data
from ujax.hebbian.linear import Hyper, State
from ujax.hebbian.sketch import Sketch
from ujax.numerics import noise
from ujax.numerics.running import Mean

Rule = TypeVar("Rule", bound=State)

# The textbook's step needs a good mean from the first row on. The self-tuned one finds its own.
_SAMPLE_CELLS, _TUNED_SAMPLE_CELLS = 2**18, 2**13


def unplaced(
    rule: type[Rule],
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    learning_rate: Schedule | None = None,
    center: bool = True,
    memory: ArrayLike = 1.0,
    whiten: bool = False,
    spare: int = 16,
    active: ArrayLike | None = None,
) -> Rule:
    """Make ``k`` random orthonormal units for rows like ``x``, as NumPy arrays or tracers.

    Args:
        rule: The rule's state class.
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of units, at most the number of features.
        weight: A weight a row.
        learning_rate: η, a number or a schedule. It is stable below 1 / the largest variance for
            large batches, and 1 / |x|² for single rows. By default the step tunes itself.
        center: Track the mean and subtract it. If False, the mean stays at 0.
        memory: The weight that each step leaves to the past. Below 1 it follows a drifting stream.
        whiten: Have `encode` give uncorrelated outputs of variance 1.
        spare: Hidden axes beyond k, which speed up the self-tuned step. Like k, it sets a shape.
        active: Use only this many units. Unlike k, it can be swept.
    """
    key, k = validation.key(key), validation.size("k", k)
    data, spare = validation.dataset(x, weight=weight), validation.size("spare", spare, low=0)
    features, dtype, is_tuned = data.features, data.dtype, learning_rate is None
    if k > features:
        raise ValueError(
            f"k is {k}, but x has only {features} columns, and so only {features} components. "
            f"Use k={features} or fewer."
        )
    if learning_rate is not None:
        learning_rate = schedules.cast("learning_rate", learning_rate, dtype)
    used = validation.scalar("active", k if active is None else active, "int32", low=1, high=k)
    hyper = Hyper(learning_rate, validation.scalar("memory", memory, dtype, high=1), used)
    count = min(k + spare, features) if is_tuned else k
    limits.check(f"Training {k:,} components", count * features, dtype, copies=16)

    size = max((_TUNED_SAMPLE_CELLS if is_tuned else _SAMPLE_CELLS) // features, 16)
    rows = data.replace(y=None).sample(most=size)
    mean, columns = centred(rows, bool(center))
    is_active, is_live = np.arange(k) < used, np.arange(count) < used + spare * is_tuned
    axes = _random_axes(key, count, features, dtype) * is_live[:, None]
    outputs = _product("ij,jn->in", axes, columns.astype(dtype))
    covariance = _product("in,jn->ij", outputs, outputs)
    xp, total = namespace(covariance), (columns**2).sum().astype(dtype)
    variances, zero = covariance.diagonal(), np.zeros((), dtype)
    mass = zero if is_tuned else namespace(rows.weight).asarray(rows.mass, dtype)
    return rule(
        components=axes[:k] * is_active[:, None],
        running=Mean(mean, mass, (np.zeros(features, dtype), zero)),  # type: ignore[arg-type]
        total_variance=total,
        residual_variance=xp.maximum(total - (variances[:k] * is_active).sum(), 0),
        horizon=zero,  # type: ignore[arg-type]
        covariance=None if is_tuned else covariance,
        sketch=Sketch(axes, variances) if is_tuned else None,
        step=np.int32(0),  # type: ignore[arg-type]
        hyper=hyper,
        center=bool(center),
        whiten=bool(whiten),
        spare=spare,
        header=data.header,  # type: ignore[arg-type]
    )


def centred(rows: Source, center: bool = True) -> tuple[Any, Any]:
    """The mean, and the columns about it, scaled so that columns columnsᵀ is their covariance.

    Known columns are float64.
    """
    share = np.full(len(rows), 1 / len(rows)) if rows.weight is None else rows.weight / rows.mass
    xp = namespace(rows)
    if has_tracer(rows):  # A row of weight 0 may hold anything.
        columns = xp.where(share[None] > 0, rows.x.T, 0)
    else:
        columns = np.array(rows.x.T, float, order="C")
    origin = columns[:, share.argmax()] * center  # About a row, so that a constant gives 0.
    columns -= origin[:, None]
    mean = _product("jn,n->j", columns, share.astype(columns.dtype)) * center
    columns -= mean[:, None]
    columns *= (xp.sqrt(xp.where(share > 0, share, 1)) * (share > 0)).astype(columns.dtype)[None]
    return (origin + mean).astype(rows.dtype), columns


def _random_axes(key: Array, count: int, features: int, dtype: np.dtype) -> Any:
    """Orthonormal rows with no factoring: cosine waves, with random signs, in a random mirror."""
    waves = np.cos(np.outer(np.arange(count), np.arange(features) + 0.5) * (np.pi / features))
    waves = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(dtype)
    draws = noise.uniform((2, features), noise.seed(key)).astype(dtype) - 0.5
    axes, mirror = waves * (draws[:1] / abs(draws[:1])), draws[1] / (draws[1] ** 2).sum() ** 0.5
    return axes - 2 * _product("ij,j->i", axes, mirror)[:, None] * mirror[None]


def _product(pattern: str, a: Any, b: Any) -> Any:
    """NumPy's ``@`` would leave BLAS threads spinning on the cores that the fit needs next."""
    if has_tracer(a, b):
        return jnp.einsum(pattern, a, b, precision="highest")
    return np.einsum(pattern, a, b)
