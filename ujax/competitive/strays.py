"""Tell the few rows that lie far beyond all the others, so that they set no scale.

`numerics.scales` does so for each column's cells. Here whole rows are judged, by the distance that
units compete on.
"""

from typing import Any

import numpy as np
from jax import Array

from ujax.competitive import coreset
from ujax.core import passes
from ujax.core.batch import Batch, unpack
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.numerics.contest import squared_distance

_ROWS_A_STRAY = 20  # One row in so many may be a stray.
_REACH = 4  # A stray is this many times as far from the middle as any other row.
_FEWEST_ROWS = 8  # That can show one of them to be a stray.


def fence(x: Any, weight: Any) -> tuple[Any, Any, Any]:
    """The columns' medians, each row's squared distance to them, and the most that is usual.

    ``x`` is rows x features, or a stack of such groups. NaN cells and rows of weight 0 are skipped.
    """
    xp = namespace(x, weight)
    known = ~xp.isnan(x) & (weight > 0)[..., None]
    ordered = xp.sort(xp.where(known, x, np.inf), axis=-2)
    middle = xp.take_along_axis(ordered, known.sum(-2, keepdims=True) // 2, -2)
    middle = xp.where(xp.isfinite(middle), middle, 0)
    apart = xp.sum(xp.where(known, x - middle, 0) ** 2, axis=-1)
    # If most rows are one and the same, the others are judged among themselves.
    others = xp.sum(apart > 0, axis=-1, keepdims=True)
    place = xp.maximum(x.shape[-2] - 2 - others // _ROWS_A_STRAY, 0)
    usual = _REACH**2 * xp.take_along_axis(xp.sort(apart), place, -1)
    return middle, apart, xp.where(others < _FEWEST_ROWS, np.inf, usual)


def bulk(data: Source, rows: int) -> Source:
    """About so many ``rows``. Strays have weight 0, and NaN cells are their column's median."""
    few = data.sample(most=rows).whole()
    weight = np.ones(len(few.x), data.dtype) if few.weight is None else few.weight
    xp, (middle, apart, usual) = namespace(few), fence(few.x, weight)
    x = xp.where(xp.isnan(few.x) | (weight <= 0)[:, None], middle, few.x)
    weight = xp.where(apart > usual, 0, weight)
    return Source(x, weight=weight, dtype=data.dtype, takes_nan=False, has_nan=False)


def centred(rows: Source) -> tuple[Any, Any]:
    """The weighted mean of a `bulk`, and its rows less that, each times the root of its share."""
    share = rows.weight / rows.weight.sum()
    origin = rows.x[share.argmax()]
    offset = (share[:, None] * (rows.x - origin[None])).sum(
        0
    )  # About a row, so that nothing cancels.
    root = namespace(share).where(share > 0, share, 1) ** 0.5 * (share > 0)
    return origin + offset, (rows.x - origin[None] - offset[None]) * root[:, None]


def farthest(data: Source, count: int) -> Any:
    """The rising indices of the rows that add most to the variance. It takes a pass."""
    rows = data.replace(y=None)
    middle = centred(bulk(rows, 64))[0][None]
    scatter = data.joined(passes.each(_scatter, middle, rows))
    return namespace(scatter).sort(coreset.highest(scatter, count))


def _scatter(middle: Array, batch: Batch) -> Array:
    x, _, weight = unpack(batch, middle.shape[1], middle.dtype)
    return weight * squared_distance(x, middle, missing=True)
