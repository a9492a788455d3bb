"""A column's scale, measured so that a few extreme cells and a skew do not set it.

``x`` is one column or a table of them. NaN cells and rows of weight 0 are skipped, and the unit of
the weights does not matter. Known values are measured on the host in float64, where a timestamp
keeps its digits and nothing compiles. All but `bulk` and `knee` can also be traced.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ujax.core.tracing import namespace

_CELLS_A_STRAY = 50  # One cell in so many, at each end, may be a stray.
_UNTIED_CELLS_A_STRAY = 10  # Or one in so many of those that differ from the median, if fewer.
_REACH = 1.5  # A stray is this many of the other cells' ranges beyond them: 8σ in a Gaussian.
_FEWEST_CELLS = 8  # That can show one of them to be a stray.
_QUANTILES = 512
_LEAST_GAIN = 0.04  # Nats a row, for which a column is worth drawing in.


def fences(x: Any, weight: Any = None) -> tuple[Any, Any]:
    """The values below and above which a cell is a stray, far beyond all the others.

    Cells that tie with the median have no say, so a column that is mostly zeros is judged by the
    rest. If those are only one or two, they are the strays.
    """
    xp = namespace(x, weight)
    values, mass = _ordered(x, weight)
    count = (mass > 0).sum(0)
    median = _at(values, mass, count / 2)
    mass = xp.where(values == median[None], 0, mass)
    untied = (mass > 0).sum(0)
    cut = xp.minimum(count // _CELLS_A_STRAY, untied // _UNTIED_CELLS_A_STRAY) + 1.5
    low, high = (xp.where(untied < 3, median, _at(values, mass, at)) for at in (cut, untied - cut))
    low, high = xp.minimum(low, median), xp.maximum(high, median)
    reach = xp.where(count < _FEWEST_CELLS, np.inf, _REACH * (high - low))
    return low - reach, high + reach


def usual(x: Any, weight: Any = None) -> Any:
    """Which cells set the scale: those within the `fences`, or all if those are one value."""
    xp = namespace(x, weight)
    x, (low, high) = _cells(x, weight), fences(x, weight)
    return xp.where((low == high)[None], x == x, (low[None] <= x) & (x <= high[None]))


def bulk(column: ArrayLike) -> np.ndarray:
    """One column's `usual` cells, in order."""
    values = np.sort(np.asarray(column, float))
    return values[usual(values)] if len(values) else values


def moments(x: Any, weight: Any = None, counted: Any = None) -> tuple[Any, Any]:
    """The mean and standard deviation of the ``counted`` cells, by default the `usual` ones.

    A constant's deviation is exactly 0.
    """
    xp, x = namespace(x, weight, counted), _cells(x, weight)
    counted = usual(x, weight) if counted is None else counted
    share = xp.where(counted, 1 if weight is None else _by_row(weight, x), 0).astype(x.dtype)
    share = share / xp.where(counted.any(0), share.sum(0), 1)[None]
    origin = xp.take_along_axis(xp.where(counted, x, 0), counted.argmax(0)[None], 0)
    deviations = xp.where(counted, x - origin, 0)
    offset = (share * deviations).sum(0)
    mean, variance = origin[0] + offset, (share * (deviations - offset[None]) ** 2).sum(0)
    varies = variance > (xp.finfo(x.dtype).eps * mean) ** 2 * 4
    return mean, xp.where(varies, xp.sqrt(xp.where(varies, variance, 1)), 0)


def centre_and_scale(x: Any, weight: Any = None) -> tuple[Any, Any]:
    """The `moments` to standardise by. A constant's scale is 1."""
    centre, scale = moments(x, weight) if len(x) else (0.0, 0.0)
    return centre, scale + (scale == 0)


def quantiles(x: Any, shares: Sequence[float], weight: Any = None) -> list[Any]:
    """For each share, the least cell that has so much of the weight at or below it."""
    values, mass = _ordered(x, weight)
    # Rounding must not decide between two cells, or the weights' unit would.
    return [_at(values, mass, share * (mass > 0).sum(0) * (1 - 1e-6)) for share in shares]


def knee(column: ArrayLike) -> float:
    """The c for which asinh(x / c) best evens out a skewed amount, or ∞ if it needs none.

    Two groups of one width are also a skewed column, and a warp would only blur them. So each
    warp is judged by the likelihood of x, as one Gaussian or as two of one width.
    """
    values = np.sort(np.asarray(column, float))
    values = values[: np.searchsorted(values, np.nan)]
    count, cut = len(values), len(values) // _CELLS_A_STRAY + 1
    if count < 20:
        return np.inf
    x = values[np.linspace(cut, count - 1 - cut, min(count - 2 * cut, _QUANTILES)).astype(int)]
    if len(np.unique(x)) < 8:
        return np.inf
    # Below the smallest sizes, the likelihood would grow without bound on a tie at 0.
    knees = np.quantile(abs(x[x != 0]), [0.9, 0.5, 0.1, 0.1]) * [1, 1, 1, 0.25]
    fits = [_fit(np.arcsinh(x / c)) - np.log(np.hypot(x, c)).mean() for c in knees]
    gain = max(fits) - _fit(x)
    return float(knees[np.argmax(fits)]) if gain > _LEAST_GAIN + 2 / count else np.inf


def draw_in(x: Any, knees: Any, reach: Any = 0) -> Any:
    """c asinh(x / c) for each column's `knee` c, which is x itself if c is ∞.

    Given a ``reach``, only the part of x beyond ± that is drawn in.
    """
    return _bend(namespace(x, knees, reach).arcsinh, x, knees, reach)


def draw_out(u: Any, knees: Any, reach: Any = 0) -> Any:
    """The inverse of `draw_in`."""
    return _bend(namespace(u, knees, reach).sinh, u, knees, reach)


def _bend(curve: Any, x: Any, knees: Any, reach: Any) -> Any:
    xp, x = namespace(x, knees, reach), _cells(x, None)
    bent = xp.broadcast_to(xp.isfinite(knees), x.shape)
    knees, reach = (
        xp.broadcast_to(xp.asarray(part, x.dtype), x.shape)
        for part in (xp.where(xp.isfinite(knees), knees, 1), reach)
    )
    near = xp.clip(x, -reach, reach)
    return xp.where(bent, near + knees * curve(xp.where(bent, x - near, 0) / knees), x)


def _cells(x: Any, weight: Any) -> Any:
    """``x`` as floats, with NaN in the rows of weight 0."""
    xp = namespace(x, weight)
    x = np.asarray(x, float) if xp is np else xp.asarray(x)
    return x if weight is None else xp.where(_by_row(weight, x) > 0, x, np.nan)


def _by_row(weight: Any, x: Any) -> Any:
    return namespace(weight, x).asarray(weight).reshape(-1, *[1] * (x.ndim - 1))


def _ordered(x: Any, weight: Any) -> tuple[Any, Any]:
    """Each column in order, and the weights of its cells."""
    xp, x = namespace(x, weight), _cells(x, weight)
    if weight is None:
        values = xp.sort(x, axis=0)
        return values, (values == values).astype(x.dtype)
    order = xp.argsort(x, axis=0)
    values = xp.take_along_axis(x, order, 0)
    return values, xp.where(values == values, xp.asarray(weight, x.dtype)[order], 0)


def _at(values: Any, mass: Any, rank: Any) -> Any:
    """The ordered value at which the running ``mass`` reaches ``rank`` cells of average mass."""
    xp, running = namespace(values, mass), mass.cumsum(0)
    wanted = rank * running[-1] / xp.maximum((mass > 0).sum(0), 1)
    place = xp.minimum((running < wanted[None]).sum(0), len(values) - 1)
    return xp.take_along_axis(values, place[None], 0)[0]


def _fit(u: np.ndarray) -> float:
    """The mean log-likelihood of sorted values, less a constant, under their best cut in two."""
    u = u - u.mean()
    share = np.arange(1, len(u)) / len(u)
    between = (np.cumsum(u)[:-1] / len(u)) ** 2 / (share * (1 - share))
    within = np.maximum(u.var() - between, 1e-12 * u.var())
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    return max(np.max(-np.log(within) / 2 - entropy), -np.log(u.var()) / 2)
