"""Choose each column's likelihood from the data."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from ujax.core import cores, validation
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.generative.likelihoods import Columns, broadcasting
from ujax.numerics import scales

Name = Literal["auto", "bernoulli", "gaussian"]

# A table is read as intensities when its variance is above this share of what it would be after
# binarising. That share is 1 for binary data, 0.8 for MNIST and 1/3 for uniform noise.
_INTENSITY_SHARE = 0.4
_SATURATED_SHARE, _FAINTEST_SHADE = 0.2, 0.09
# Where asinh turns from linear to logarithmic, in mean absolute deviations. The first leaves a
# column as it is.
_KNEES = (1000.0, 2.0, 0.7, 0.25, 0.08, 0.025, 0.008)
_SAMPLE_ROWS, _WARP_ROWS = 4096, 2048
_LEAST_REACH = 6  # In standard deviations.


@broadcasting()
def choose(data: Source, likelihood: Name) -> Columns:
    """The likelihood of that name, scaled to the rows but not to their stray cells.

    "auto" makes a table of intensities on one scale, such as pixels, all Bernoulli. In any other
    table a column with two values is Bernoulli, and the rest are Gaussian after the asinh that
    best removes their skew and heavy tails.
    """
    validation.choice("likelihood", likelihood, Name)
    x, weight = _examples(data)
    xp = namespace(x)
    extremes, flags = xp.stack([x.min(0), x.max(0)]), np.ones(data.features, bool)

    def columns(kind: str, binary: Any, *numbers: Any, extremes: Any = None) -> Columns:
        parts = (xp.broadcast_to(part, len(flags)).astype(x.dtype) for part in numbers)
        return Columns(kind, binary, *parts).replace(extremes=extremes)

    def bernoulli(low: Any, high: Any, extremes: Any = None) -> Columns:
        rate = xp.average(xp.clip((x - low) / (high - low), 0, 1), 0, weight)
        return columns("bernoulli", flags, low, high - low, rate, 1, extremes=extremes)

    if likelihood == "bernoulli":
        (chosen := bernoulli(0, 1)).check(extremes, slack=1e-6)
        return chosen
    if likelihood == "gaussian":
        usual = scales.usual(x, weight)
        centre, scale = scales.moments(x, weight, usual)
        reach = _reach((x - centre) / _positive(scale), usual)
        return columns("gaussian", ~flags, centre, _positive(scale), 0, 1, reach)

    shades = _without_strays(x)
    intensities = _are_intensities(shades)
    # "mixed" covers every case, and "bernoulli" is its cheaper form when the data is at hand.
    if xp is np and intensities:
        return bernoulli(shades.min(), shades.max(), extremes)
    usual = scales.usual(x, weight) | intensities
    low = xp.where(intensities, shades.min(), x.min(0, where=usual, initial=np.inf))
    high = xp.where(intensities, shades.max(), x.max(0, where=usual, initial=-np.inf))
    binary = intensities | ((x == low) | (x == high) | ~usual).all(0) & (low < high)
    shift, scale = _best_warp(xp.clip(x, low, high), weight, usual, low, high)
    shift, scale = xp.where(binary, low, shift), xp.where(binary, high - low, scale)
    u = (x - shift) / scale
    warped = xp.where(binary, xp.clip(u, 0, 1), xp.arcsinh(u))
    mean, std = scales.moments(warped, weight, usual)
    reach = _reach((warped - mean) / _positive(std), usual)
    return columns("mixed", binary, shift, scale, mean, _positive(std), reach, extremes=extremes)


def _examples(data: Source) -> tuple[Any, Any]:
    """A sample and its weights, with each column's extremes: a Bernoulli range must cover them."""
    few = data.replace(y=None).sample(most=_SAMPLE_ROWS).with_mean_weight_1().whole()
    xp, x, weight = namespace(few), few.x, few.weight
    if has_tracer(weight):  # Padding may hold anything.
        x = jnp.where(weight[:, None] > 0, x, jnp.asarray(x)[weight.argmax()])
    if len(x) == len(data):
        return x, weight
    if xp is np:
        ends = data.extremes()
    else:
        counts = True if data.weight is None else data.weight[:, None] > 0
        real = jnp.where(counts, data.x, x[0])
        ends = xp.stack([real.min(0), real.max(0)])
    return xp.vstack([x, ends]), None if weight is None else xp.pad(weight, (0, 2), "mean")


def _without_strays(x: Any) -> Any:
    """``x`` less the cells that are strays both in the whole table and in their own column."""
    xp = namespace(x)
    low, high = scales.fences(x[:: -(-x.size // 2**16)].ravel())
    is_stray = ((x < low) | (x > high)) & (low < high)
    if xp is np and not is_stray.any():
        return x
    low, high = scales.fences(x)
    is_stray &= (x < low) | (x > high)
    return xp.where(is_stray, x.min(where=~is_stray, initial=np.inf), x)


def _are_intensities(x: Any) -> Any:
    xp = namespace(x)
    p = (x - x.min()) / _positive(x.max() - x.min())
    rate, wide = p.mean(0), xp.ptp(p, axis=0) > 0.5
    lows, highs = x == x.min(0), x == x.max(0)
    grey = ~(lows | highs).all(0)
    # A shared scale is one that most grey columns span, and that drowns no column of flags.
    flags = ~grey & (xp.minimum((~lows).mean(0), (~highs).mean(0)) > 0.05)
    shared = ((grey & wide).sum() >= 0.75 * grey.sum()) & ~(flags & ~wide).any()
    contrast = p.var(0).sum(where=grey) > _INTENSITY_SHARE * (rate * (1 - rate)).sum(where=grey)
    # Pixels saturate and have many shades. Far-apart clusters lack the one, and ratings the other.
    saturated = ((p == 0) | (x == x.max())).mean(0).sum(where=grey) > _SATURATED_SHARE * grey.sum()
    shaded = p.min(where=p > 0, initial=1) < _FAINTEST_SHADE
    are_pixels = shared & contrast & saturated & shaded
    return (p.max() > 0) & (are_pixels | ((x == x.min()) | (x == x.max())).all())


def _best_warp(x: Any, weight: Any, usual: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The shift and scale under which asinh leaves each column nearest to normal."""
    xp, few = namespace(x), slice(None, None, -(-len(x) // _WARP_ROWS))
    x, share = x[few], (usual if weight is None else usual * weight[:, None])[few].astype(x.dtype)
    share /= _positive(share.sum(0))
    middle = scales.quantiles(x, [0.5], None if weight is None else weight[few])[0].astype(x.dtype)
    deviation = _positive((share * abs(x - middle)).sum(0), otherwise=_positive(high - low))
    shifts = xp.tile(xp.stack([middle, low, high]), (len(_KNEES), 1))
    widths = np.repeat(np.array(_KNEES, x.dtype), 3)[:, None] * deviation

    def misfit(warp: tuple[Any, Any]) -> Any:
        """Jarque and Bera's distance from a normal, but forgiving of light tails."""
        u = xp.arcsinh((x - warp[0]) / warp[1])
        u -= (share * u).sum(0)
        z = u / xp.sqrt(_positive((share * u * u).sum(0)))
        cubes = share * z * z * z
        return cubes.sum(0) ** 2 + xp.maximum((cubes * z).sum(0) - 3, 0) ** 2 / 4

    if xp is np:
        misfits = np.array(cores.results(misfit, list(zip(shifts, widths, strict=True))))
    else:
        misfits = lax.map(misfit, (shifts, widths))
    # The mildest warp that is nearly the best, so that sampling noise bends nothing.
    best = xp.argmax(misfits <= 1.1 * misfits.min(0) + 0.1, axis=0), np.arange(len(low))
    return shifts[best], widths[best]


def _reach(standard: Any, usual: Any) -> Any:
    return abs(standard).max(0, where=usual, initial=_LEAST_REACH)


def _positive(spread: Any, otherwise: Any = 1) -> Any:
    return namespace(spread).where(spread > 0, spread, otherwise)
