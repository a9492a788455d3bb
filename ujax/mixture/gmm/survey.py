"""What a start knows of the data: a few weighted rows that stand for all, and the columns' scales.

This is NumPy in float64, so it compiles nothing, and a far row rounds no other away.
"""

from typing import NamedTuple

import numpy as np

from ujax.core import cores
from ujax.core.source import Source
from ujax.mixture.gmm import centres
from ujax.numerics import scales

_FAR_SHARE = 8  # One row in so many of the sample is there because it is far from the others.
_ROUGH_ROWS = 1024
_DONORS = 256
_CELLS_AT_ONCE = 2**18
_QUANTILES = 32


class Columns(NamedTuple):
    """Scales that follow each column's unit, and that no far row or stray cell sets."""

    middle: np.ndarray
    step: np.ndarray  # The resolution: on rounded data, the rounding step.
    deviation: np.ndarray  # The standard deviation.
    width: np.ndarray  # That of a Gaussian as dense, which stays put when clusters move apart.


class Survey(NamedTuple):
    sample: Source  # Weighted to stand for all the rows.
    filled: np.ndarray  # Its cells, with a likely value for each NaN.
    share: np.ndarray  # Its weights, which sum to 1.
    columns: Columns


def survey(rng: np.random.Generator, data: Source, k: int, size: int, is_even: bool) -> Survey:
    """Measure up to ``size`` rows. Unless ``is_even``, the farthest and scarce labels are in."""
    sample = data.sample() if data.is_streamed else data
    if len(sample) <= size or is_even:
        sample = sample.sample(most=size)
    else:
        sample = _drawn(rng, sample, k, size)
    x = np.asarray(sample.x, float)
    weight = np.ones(len(x)) if sample.weight is None else sample.weight.astype(float)
    columns = _measure(x, thinning=len(data) / len(x))
    return Survey(sample, _filled(rng, x, columns), weight / weight.sum(), columns)


def _measure(x: np.ndarray, thinning: float) -> Columns:
    """The resolution is the median gap between distinct values.

    A sample of one row in ``thinning`` has wider gaps, so a lower quantile stands in.
    """

    def of_column(column: np.ndarray) -> tuple[float, ...]:
        values = scales.bulk(column)
        gaps, middle = np.diff(values), values[len(values) // 2] if len(values) else 0.0
        if not (gaps := np.sort(gaps[gaps > 0])).size:
            size = abs(middle) or 1.0
            return middle, 1e-3 * size, size, size
        step = gaps[int((len(gaps) - 1) / (2 * thinning))]
        count = min(_QUANTILES, len(values) - 1)
        spacings = np.diff(values[np.arange(count + 1) * (len(values) - 1) // count])
        spacings = np.sort(spacings[spacings > 0])
        # At its quartiles, a Gaussian's quantile function has a slope of 3.15 σ.
        width = spacings[(len(spacings) - 1) // 2] * len(spacings) / 3.15
        return middle, step, values.std(), max(width, step)

    return Columns(*np.array([of_column(column) for column in x.T]).T)


def _drawn(rng: np.random.Generator, data: Source, k: int, size: int) -> Source:
    """The rows that are farthest from some rough centres, and an even draw of the others."""
    few = np.asarray(data.sample(most=max(_ROUGH_ROWS, 4 * k)).x, float)
    origin, _, _, width = columns = _measure(few, 1)
    few, length = _filled(rng, few, columns), max(_CELLS_AT_ONCE // max(data.features, k), 1)
    few, even = (few - origin) / width, np.ones(len(few))
    rough = centres.lloyd(few, even, centres.plus_plus(rng, few, even, k), steps=2)

    def distances(first: int) -> np.ndarray:
        z = (data.rows(first, min(length, data.own - first)) - origin) / width
        z = z if data.has_nan is False else np.nan_to_num(z, copy=False)
        return centres.squared_distances(z, rough).min(0)

    parts = cores.results(distances, range(0, data.own, length))
    weight = np.ones(len(data)) if data.weight is None else data.weight.astype(float)
    harm = weight * data.joined(np.concatenate([np.empty(0), *parts]))
    certain = np.argpartition(harm, -size // _FAR_SHARE)[-size // _FAR_SHARE :]
    if data.y is not None:
        scarce = np.bincount(data.y + 1) <= size // _FAR_SHARE
        certain = np.union1d(certain, np.flatnonzero(scarce[data.y + 1]))[: size // 2]

    # Evenly spaced along the running weight, so that heavy rows are sure to come.
    rest, count = weight.copy(), size - len(certain)
    rest[certain] = 0
    spacing, running = rest.sum() / count, np.cumsum(rest)
    drawn = np.searchsorted(running, (np.arange(count) + rng.random(count)) * spacing)
    rows, slots = np.unique(np.r_[certain, drawn.clip(0, len(data) - 1)], return_inverse=True)
    masses = np.bincount(slots, np.r_[weight[certain], np.full(count, spacing)])
    return data.part(rows).replace(weight=masses.astype(data.dtype))


def _filled(rng: np.random.Generator, x: np.ndarray, columns: Columns) -> np.ndarray:
    """Each NaN takes the cell of a row nearby. One value for them all would look like a cluster."""
    unknown = np.isnan(x)
    if not unknown.any():
        return x
    middle = columns.middle
    filled, donors = np.where(unknown, middle, x), rng.permutation(len(x))[:_DONORS]
    z, seen = (filled - middle) / columns.width, 1.0 - unknown
    distances = z**2 @ seen[donors].T - 2 * z @ z[donors].T + seen @ z[donors].T ** 2
    # A cell that the donor lacks counts as one of an unrelated row.
    distances += (z**2 + np.median(z**2, 0)) * seen @ unknown[donors].T
    for column in np.flatnonzero(unknown.any(0)):
        rows, able = unknown[:, column], ~unknown[donors, column]
        choices = donors[able] if able.any() else np.flatnonzero(~rows)[:1]
        nearest = distances[rows][:, able].argmin(1) if able.any() else 0
        filled[rows, column] = x[choices[nearest], column] if len(choices) else 0
    return filled
