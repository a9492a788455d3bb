"""Choose each column's likelihood from the data."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp

from ujax.core import validation
from ujax.core.rows import Rows
from ujax.generative.likelihoods import Columns, broadcasting

Name = Literal["auto", "bernoulli", "gaussian"]

# A table is read as intensities when its variance is above this share of what it would be after
# binarising. That share is 1 for binary data, 0.8 for MNIST and 1/3 for uniform noise.
_INTENSITY_SHARE = 0.4
_SATURATED_SHARE, _FAINTEST_SHADE = 0.2, 0.09
# Where asinh turns from linear to logarithmic, in mean absolute deviations. The first leaves a
# column as it is.
_KNEES = (1000.0, 2.0, 0.7, 0.25, 0.08, 0.025, 0.008)
_SAMPLE_ROWS = 2048


@broadcasting()
def choose(key: jax.Array, x: Any, likelihood: Name) -> Columns:
    """The likelihood of that name, scaled to ``x``.

    "auto" makes a table of intensities on one scale, such as pixels, all Bernoulli. In any other
    table a column with two values is Bernoulli, and the rest are Gaussian after the asinh that
    best removes their skew and heavy tails.
    """
    validation.choice("likelihood", likelihood, Name)
    with jax.ensure_compile_time_eval():
        if isinstance(x, Rows):  # A Bernoulli range must cover the rows outside the sample too.
            few = validation.sample(x).x
            x = few if len(few) == len(x) else jnp.concatenate([few, x.extremes()])
        if likelihood == "gaussian":
            return _gaussian(x)
        if likelihood == "bernoulli":
            columns = _bernoulli(x, 0.0, 1.0)
            columns.check(x, slack=1e-6)
            return columns
        intensities = _are_intensities(x)
        # "mixed" covers every case, and "bernoulli" is its cheaper form when the data is at hand.
        if not isinstance(intensities, jax.core.Tracer) and intensities:
            return _bernoulli(x, x.min(), x.max())
    return _mixed(key, x, intensities)


@jax.jit
def _are_intensities(x: jax.Array) -> jax.Array:
    p = (x - x.min()) / _positive(x.max() - x.min())
    rate, wide = p.mean(0), jnp.ptp(p, axis=0) > 0.5
    lows, highs = x == x.min(0), x == x.max(0)
    grey = ~(lows | highs).all(0)
    # A shared scale is one that most grey columns span, and that drowns no column of flags.
    flags = ~grey & (jnp.minimum((~lows).mean(0), (~highs).mean(0)) > 0.05)
    shared = ((grey & wide).sum() >= 0.75 * grey.sum()) & ~(flags & ~wide).any()
    contrast = p.var(0).sum(where=grey) > _INTENSITY_SHARE * (rate * (1 - rate)).sum(where=grey)
    # Pixels saturate and have many shades. Far-apart clusters lack the one, and ratings the other.
    saturated = ((p == 0) | (x == x.max())).mean(where=grey[None]) > _SATURATED_SHARE
    shaded = p.min(where=p > 0, initial=1) < _FAINTEST_SHADE
    are_pixels = shared & contrast & saturated & shaded
    return (p.max() > 0) & (are_pixels | ((x == x.min()) | (x == x.max())).all())


@jax.jit
def _bernoulli(x: jax.Array, low: jax.Array | float, high: jax.Array | float) -> Columns:
    ones = jnp.ones_like(x[0])
    rate = (x - low).mean(0) / (high - low)
    return Columns("bernoulli", ones > 0, low * ones, (high - low) * ones, rate, ones)


@jax.jit
def _gaussian(x: jax.Array) -> Columns:
    shift, scale = x[0], _positive(jnp.ptp(x, axis=0))
    u = (x - shift) / scale
    return Columns("gaussian", jnp.zeros(len(shift), bool), shift, scale, *_moments(u))


@jax.jit
def _mixed(key: jax.Array, x: jax.Array, intensities: jax.Array) -> Columns:
    low, high = jnp.where(intensities, x.min(), x.min(0)), jnp.where(intensities, x.max(), x.max(0))
    binary = intensities | ((x == low) | (x == high)).all(0) & (low < high)
    sample = x if len(x) <= _SAMPLE_ROWS else jax.random.choice(key, x, (_SAMPLE_ROWS,))
    shift, scale = _best_warp(sample, low, high)
    shift, scale = jnp.where(binary, low, shift), jnp.where(binary, high - low, scale)
    u = (x - shift) / scale
    return Columns("mixed", binary, shift, scale, *_moments(jnp.where(binary, u, jnp.arcsinh(u))))


def _best_warp(x: jax.Array, low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The shift and scale under which asinh leaves each column nearest to normal."""
    middle = jnp.median(x, axis=0)
    deviation = _positive(jnp.abs(x - middle).mean(0), otherwise=_positive(high - low))
    shifts = jnp.tile(jnp.stack([middle, low, high]), (len(_KNEES), 1))
    scales = jnp.repeat(jnp.asarray(_KNEES, x.dtype), 3)[:, None] * deviation
    misfits = jax.lax.map(functools.partial(_misfit, x), (shifts, scales))
    # The mildest warp that is nearly the best, so that sampling noise bends nothing.
    best = jnp.argmax(misfits <= 1.1 * misfits.min(0) + 0.1, axis=0)
    columns = jnp.arange(x.shape[1])
    return shifts[best, columns], scales[best, columns]


def _misfit(x: jax.Array, warp: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Jarque and Bera's distance from a normal, but forgiving of light tails."""
    u = jnp.arcsinh((x - warp[0]) / warp[1])
    mean, std = _moments(u)
    z = (u - mean) / std
    return (z**3).mean(0) ** 2 + jnp.maximum((z**4).mean(0) - 3, 0) ** 2 / 4


def _moments(u: jax.Array) -> tuple[jax.Array, jax.Array]:
    return u.mean(0), _positive(u.std(0))


def _positive(spread: jax.Array, otherwise: jax.Array | float = 1.0) -> jax.Array:
    return jnp.where(spread > 0, spread, otherwise)
