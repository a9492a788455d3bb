"""A sample without its few far rows, from which to measure how the data spreads."""

from typing import Any

import numpy as np

from ujax.core.source import Source
from ujax.core.tracing import namespace

_TAIL = 50  # One row in so many may be a stray.
_REACH = 4  # A stray is this many times as far from the middle as any other row.


def bulk(data: Source, rows: int) -> Source:
    """About so many ``rows``. Strays have weight 0, and NaN cells are their column's median."""
    x, weight = (few := data.sample(most=rows).whole()).x, few.weight
    xp = namespace(few)
    weight = np.ones(len(x), data.dtype) if weight is None else weight
    known = ~xp.isnan(x) & (weight > 0)[:, None]
    ordered = xp.sort(xp.where(known, x, np.inf).T, axis=1)
    middle = ordered[np.arange(data.features), known.sum(0) // 2]
    x = xp.where(known, x, xp.where(known.any(0), middle, 0)[None])

    apart = xp.sum(xp.where(known, x - middle[None], 0) ** 2, axis=1)
    # If most rows are one and the same, the others are judged among themselves.
    others = xp.sum(apart > 0)
    usual = xp.sort(apart)[xp.maximum(len(x) - 2 - others // _TAIL, 0)]
    is_stray = (apart > _REACH**2 * usual) & (others >= 8)
    weight = xp.where(is_stray, 0, weight).astype(data.dtype)
    return Source(x, weight=weight, dtype=data.dtype, takes_nan=False, has_nan=False)


def centred(rows: Source) -> tuple[Any, Any]:
    """The weighted mean of a `bulk`, and its rows less that, each times the root of its share."""
    share = rows.weight / rows.weight.sum()
    origin = rows.x[share.argmax()]
    offset = share @ (rows.x - origin[None])  # About a row, so that nothing cancels.
    root = namespace(share).where(share > 0, share, 1) ** 0.5 * (share > 0)
    return origin + offset, (rows.x - origin[None] - offset[None]) * root[:, None]
