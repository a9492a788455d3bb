"""A map's sums over rows, in a time that does not go with rows x units x features.

Rows with one winner pull alike. So they are summed by winner, and only those sums are spread over
the lattice.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ujax.competitive import units
from ujax.competitive.lattice import Lattice, Neighborhood, neighborhood, smooth
from ujax.core.tracing import namespace
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import dot, unit_sums
from ujax.numerics.tiles import sum_tiles


class Statistics(NamedTuple):
    """Weighted sums over rows. A NaN cell is in none of them."""

    deviation: Array  # Σ f (x - wᵢ), units x features
    count: Array  # type: ignore[assignment]  # Σ f, units x features, or units x 1 if all alike
    error: Array  # Σ |x - winner|²
    weight: Array


def length(x: Any) -> Any:
    """Each row's length, as if its NaN cells were like its others. A row of zeros gets 1."""
    xp = namespace(x)
    known = ~xp.isnan(x)
    squared = xp.sum(xp.where(known, x, 0) ** 2, axis=1, keepdims=True)
    share = xp.mean(known, axis=1, keepdims=True, dtype=squared.dtype)
    return xp.sqrt(xp.where(squared > 0, squared, 1) / xp.where(squared > 0, share, 1))


def as_seen(metric: units.Metric, x: Any) -> Any:
    """Rows as they compete: under the cosine, at length 1."""
    return x if metric == "euclidean" else namespace(x).asarray(x) / length(x)


def directly(
    prototypes: Array, x: Array, weight: Array, lattice: Lattice, sigma: Array, kind: Neighborhood
) -> Statistics:
    """What `by_winner` and `spread` give, sooner for a row or two."""
    winner, distance, *_ = nearest(x, prototypes, missing=True)
    f = weight[:, None] * neighborhood(lattice, winner, sigma, kind)
    difference = jnp.where(jnp.isnan(x[:, None]), 0, x[:, None] - prototypes[None])
    deviation = jnp.sum(f[:, :, None] * difference, axis=0)
    return Statistics(deviation, dot(f.T, ~jnp.isnan(x)), dot(weight, distance), weight.sum())


def by_winner(prototypes: Array, x: Array, weight: Array, missing: bool) -> Statistics:
    """The `Statistics` of a neighbourhood that holds the winner alone."""

    def of_tile(x: Array, weight: Array) -> Statistics:
        winner = nearest(x, prototypes, missing=missing).index
        filled = jnp.where(jnp.isnan(x), prototypes[winner], x) if missing else x
        won = units.statistics(filled, weight, winner, prototypes)
        count = won.count[:, None]
        if missing:
            count = unit_sums(weight[:, None] * ~jnp.isnan(x), winner, len(prototypes))
        return Statistics(won.deviation, count, won.error.sum(), weight.sum())

    return sum_tiles(of_tile, x, weight, units.summed_rows(*prototypes.shape))


def spread(
    won: Statistics, prototypes: Array, lattice: Lattice, sigma: Array, kind: Neighborhood
) -> Statistics:
    """Share each winner j's sums with its neighbours i, by x - wᵢ = (x - wⱼ) + wⱼ - wᵢ."""
    centred = prototypes - prototypes.mean(0, keepdims=True)
    features = prototypes.shape[1]
    sums = jnp.concatenate([won.deviation + won.count * centred, won.count], axis=1)
    total, count = jnp.split(smooth(lattice, sums, sigma, kind), [features], axis=1)
    return won._replace(deviation=total - count * centred, count=count)
