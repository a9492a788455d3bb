"""Where a mixture starts. Columns are standardised first, so that no unit of measure matters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive import kmeans, seeding
from ujax.core import validation
from ujax.core.batch import Batch, unpack
from ujax.mixture import covariance
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, unit_sums
from ujax.numerics.tiles import map_tiles, sum_tiles, tile_size

_NAMES = ("k-means", "k-means++", "random")
_SAMPLE_ROWS = 2**13
_RESOLUTION_ROWS = 2**9


class Survey(NamedTuple):
    """What a start needs to know of the data."""

    mean: Array
    spread: Array  # The standard deviation, or 0 for a constant column.
    resolution: Array
    mass: Array
    sample: Batch  # At most a few thousand rows, weighted to stand for all.
    standardised: Array  # The sample's rows, with 0 for NaN.


@partial(jax.jit, static_argnames="k")
def survey(key: Array, data: Batch, k: int) -> Survey:
    """Measure the columns over all the rows, and draw the sample."""
    x, _, weight = unpack(data, data.x.shape[1], data.x.dtype)

    def average(function: Any) -> Array:
        def of_tile(x: Array, weight: Array) -> tuple[Array, Array]:
            counted = jnp.where(jnp.isnan(x), 0, weight[:, None])
            return jnp.where(counted > 0, counted * function(x), 0).sum(0), counted.sum(0)

        return divide(*sum_tiles(of_tile, x, weight, tile_size(x.shape[1])))

    # About one of its own values, a constant column's variance is exactly 0.
    origin = jnp.where(jnp.isnan(x) | (weight[:, None] == 0), -jnp.inf, x).max(0)
    mean = origin + average(lambda x: x - origin[None])
    variance = average(lambda x: (x - mean[None]) ** 2)
    spread = jnp.sqrt(jnp.where(variance > 0, variance, 1)) * (variance > 0)

    def standardise(x: Array) -> Array:
        return divide(jnp.where(jnp.isnan(x), 0, x - mean[None]), spread[None])

    sample, size = Batch(x, weight=weight), max(_SAMPLE_ROWS, 32 * k)
    if len(x) > size:
        far = map_tiles(lambda x: jnp.square(standardise(x)).sum(1), x, tile_size(x.shape[1]))
        sample = seeding.importance_sample(key, sample, far, size)
    few = jnp.where(sample.weight[:, None] > 0, sample.x, jnp.nan)
    few = few[:: -(-len(few) // _RESOLUTION_ROWS)]
    resolution = covariance.resolution(few, mean, variance, len(x) // len(few))
    return Survey(mean, spread, resolution, weight.sum(), sample, standardise(sample.x))


def means(key: Array, start: Any, data: Batch, seen: Survey, k: int, active: Array) -> Array:
    """The first means: ``start`` itself, or found in the way that it names."""
    if not isinstance(start, str):
        return seeding.given(start, k, data.x)
    validation.choice("start", start, _NAMES)
    rows = Batch(seen.standardised, weight=seen.sample.weight)
    if start == "k-means" and k > 1:
        # A few centres on a small table are better served by restarts, which compile nothing.
        relocate = k > 4 or len(data.x) > _SAMPLE_ROWS
        centres = kmeans.fit(key, rows, k, active=active, relocate=relocate)[0].prototypes
    else:
        centres = (seeding.sample if start == "random" else seeding.plus_plus)(key, rows, k)
    return _in_own_units(centres, data, seen, active)


@jax.jit
def _in_own_units(centres: Array, data: Batch, seen: Survey, active: Array) -> Array:
    """Undo the scaling. Each labelled class takes its own mean, in place of the nearest centre."""
    if data.y is not None:
        k, (x, y, weight) = len(centres), unpack(data, centres.shape[1], centres.dtype)
        counted = jnp.where(jnp.isnan(x) | (y[:, None] < 0), 0, weight[:, None])
        z = divide(jnp.where(counted > 0, x - seen.mean[None], 0), seen.spread[None])
        mass = unit_sums(counted, y, k)
        class_means, labelled = divide(unit_sums(counted * z, y, k), mass), mass.any(1)

        def claim(taken: Array, j: Array) -> tuple[Array, None]:
            distances = jnp.square(centres - class_means[j][None]).sum(1)
            closest = jnp.argmin(jnp.where(taken, jnp.inf, distances))
            return taken.at[closest].max(labelled[j]), None

        taken = lax.scan(claim, jnp.arange(k) >= active, jnp.arange(k))[0]
        spare = centres[jnp.argsort(taken)[jnp.cumsum(~labelled) - 1]]
        centres = jnp.where(labelled[:, None], class_means, spare)
    return seen.mean[None] + centres * seen.spread[None]


def within_variance(means: Array, seen: Survey, live: Array) -> Array:
    """Each column's variance about the mean that is nearest to each row."""
    x, weight = seen.sample.x, seen.sample.weight
    centres = divide(means - seen.mean[None], seen.spread[None])
    z = jnp.where(jnp.isnan(x), jnp.nan, seen.standardised)
    winner = nearest(z, centres, live, missing=True).index
    counted = jnp.where(jnp.isnan(x), 0, weight[:, None])
    errors = jnp.where(counted > 0, x - means[winner], 0) ** 2
    return divide((counted * errors).sum(0), counted.sum(0))
