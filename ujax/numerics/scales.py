"""A column's scale, measured so that a few extreme cells and a skew do not set it.

These run on the host in float64, where a timestamp keeps its digits and nothing compiles. Each
takes one column, and skips its NaN cells.
"""

import numpy as np
from numpy.typing import ArrayLike

_TAIL = 0.02  # The share of cells at each end that may be strays.
_REACH = 1.5  # A stray is this many of the other cells' ranges beyond them: 8σ in a Gaussian.
_QUANTILES = 512
_LEAST_GAIN = 0.04  # Nats a row, for which a column is worth drawing in.


def bulk(column: ArrayLike) -> np.ndarray:
    """The cells in order, but for the few that lie far beyond all the others."""
    values = np.sort(np.asarray(column, float))
    values = others = values[: np.searchsorted(values, np.nan)]
    if len(values) < 8:
        return values
    low, high = _ends(values)
    if low == high:  # Nearly all are one value, so the rest are judged among themselves.
        others = values[values != low]
        if len(others) < 3:
            return values
        low, high = np.sort([low, *_ends(others)])[[0, -1]]
    reach = _REACH * (high - low)
    return values[(low - reach <= values) & (values <= high + reach)]


def centre_and_scale(column: ArrayLike) -> tuple[float, float]:
    """The mean and standard deviation of the `bulk`. A constant's scale is 1."""
    values = bulk(column)
    if not len(values):
        return 0.0, 1.0
    origin = values[len(values) // 2]  # About one of its own values, a constant is exactly 0.
    centre, scale = origin + np.mean(values - origin), np.std(values - origin)
    return float(centre), float(scale if scale > 4 * np.spacing(abs(centre)) else 1)


def knee(column: ArrayLike) -> float:
    """The c for which asinh(x / c) best evens out a skewed amount, or ∞ if it needs none.

    Two groups of one width are also a skewed column, and a warp would only blur them. So each
    warp is judged by the likelihood of x, as one Gaussian or as two of one width.
    """
    values = np.sort(np.asarray(column, float))
    values = values[: np.searchsorted(values, np.nan)]
    count, cut = len(values), _cut(len(values))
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


def draw_in(x: ArrayLike, knees: ArrayLike) -> np.ndarray:
    """c asinh(x / c) for each column's `knee` c, which is x itself if c is ∞."""
    return _bend(np.arcsinh, x, knees)


def draw_out(u: ArrayLike, knees: ArrayLike) -> np.ndarray:
    """The inverse of `draw_in`."""
    return _bend(np.sinh, u, knees)


def _bend(curve: np.ufunc, x: ArrayLike, knees: ArrayLike) -> np.ndarray:
    x, knees = np.array(x, float), np.asarray(knees)
    bent = np.isfinite(knees)
    x[..., bent] = knees[bent] * curve(x[..., bent] / knees[bent])
    return x


def _cut(count: int) -> int:
    return int(_TAIL * count) + 1


def _ends(values: np.ndarray) -> tuple[float, float]:
    return values[_cut(len(values))], values[-1 - _cut(len(values))]


def _fit(u: np.ndarray) -> float:
    """The mean log-likelihood of sorted values, less a constant, under their best cut in two."""
    u = u - u.mean()
    share = np.arange(1, len(u)) / len(u)
    between = (np.cumsum(u)[:-1] / len(u)) ** 2 / (share * (1 - share))
    within = np.maximum(u.var() - between, 1e-12 * u.var())
    entropy = -share * np.log(share) - (1 - share) * np.log1p(-share)
    return max(np.max(-np.log(within) / 2 - entropy), -np.log(u.var()) / 2)
