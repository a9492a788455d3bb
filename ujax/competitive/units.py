"""What the competitive rules share: their state, their sums, their move and their code."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core.batch import Batch, unpack
from ujax.core.model import Model
from ujax.numerics.contest import squared_distance
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, normalize, unit_sums
from ujax.numerics.tiles import sum_tiles, take

Metric = Literal["euclidean", "cosine"]
Code = Literal["one_hot", "soft", "prototype"]


class Codebook(Model):
    """The base of a competitive rule's state: one prototype a unit, units x features."""

    prototypes: Array

    @property
    def features(self) -> int:
        return self.prototypes.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.prototypes.dtype


class Statistics(NamedTuple):
    """Weighted sums over the rows that each unit won, taken about its prototype w."""

    count: Array  # type: ignore[assignment]
    deviation: Array  # Σ (x - w)
    error: Array  # Σ |x - w|²

    @staticmethod
    def zeros(prototypes: Array) -> "Statistics":
        """The sums over no rows."""
        zero = jnp.zeros(len(prototypes), prototypes.dtype)
        return Statistics(zero, jnp.zeros_like(prototypes), zero)

    def gain(self, move: Array) -> Array:
        """The share of the error that a ``move`` to the means removes, or 0 if only rounding."""
        gain = self.count * jnp.sum(move**2, axis=1)
        is_rounding = gain <= (64 * jnp.finfo(move.dtype).eps) ** 2 * self.error
        return divide(jnp.sum(jnp.where(is_rounding, 0, gain)), self.error.sum())


def statistics(x: Array, weight: Array, winner: Array, prototypes: Array) -> Statistics:
    """The `Statistics` of rows whose winners are known."""
    deviation = x - take(prototypes, winner)
    terms = weight, weight[:, None] * deviation, weight * jnp.sum(deviation**2, axis=1)
    return Statistics(*(unit_sums(values, winner, len(prototypes)) for values in terms))


def compete(x: Array, weight: Array, prototypes: Array, mask: Array | None = None) -> Statistics:
    """The `Statistics` of rows that each go to the nearest prototype in the ``mask``."""
    return sums(x, weight, nearest(x, prototypes, mask).index, prototypes)


def sums(x: Array, weight: Array, winner: Array, prototypes: Array) -> Statistics:
    """`statistics` for many rows, a tile at a time."""

    def of_tile(rows: tuple[Array, Array], weight: Array) -> Statistics:
        return statistics(rows[0], weight, rows[1], prototypes)

    return sum_tiles(of_tile, (x, winner), weight, summed_rows(*prototypes.shape))


def summed_rows(k: int, features: int) -> int:
    """Rows a tile: few enough for the cache, but enough to outweigh adding up a tile's sums."""
    return max(min(1 << (2**15 // features).bit_length(), 4096), 1 << k.bit_length())


def variance(stats: Statistics, prototypes: Array) -> Array:
    """The total variance of the rows behind ``stats``."""
    count, mass = stats.count[:, None], stats.count.sum()
    centred = prototypes - prototypes[:1]
    centred -= divide(jnp.sum(count * centred + stats.deviation, 0), mass)[None]
    scatter = stats.error.sum() + jnp.sum(centred * (count * centred + 2 * stats.deviation))
    return divide(scatter, mass)


def online_move(deviation: Array, count: Array, learning_rate: Array) -> Array:
    """Δw of a unit pulled by Σ h (x - w) = ``deviation`` with Σ h = ``count``.

    For one row this is η h (x - w). For many, the unit goes min(1, η Σ h) of the way to their
    weighted mean, so it never overshoots.
    """
    return deviation * (learning_rate / jnp.maximum(1, learning_rate * count))[:, None]


@jax.jit
def directions(batch: Batch) -> Batch:
    """The rows at length 1. A row of zeros has no direction, so it gets no weight."""
    x, y, weight = unpack(batch, batch.x.shape[1], batch.x.dtype)
    return Batch(normalize(x), y, weight * x.any(axis=1))


def seen(metric: Metric, x: Array) -> Array:
    """The rows as they compete."""
    return normalize(x) if metric == "cosine" else x


def inputs(metric: Metric, x: Array, weight: Array) -> tuple[Array, Array]:
    """The rows as `seen`, and their weights."""
    if metric == "euclidean":
        return x, weight
    rows = directions(Batch(x, None, weight))
    return rows.x, rows.weight


def first(active: Array, k: int) -> Array:
    """The mask of the first ``active`` of ``k`` units."""
    return jnp.arange(k) < active


def activity(winner: Array, k: int, dtype: Any = float) -> Array:
    """The units' outputs, rows x units: 1 for the winner and 0 for the rest."""
    return jax.nn.one_hot(winner, k, dtype=dtype)


def encode(
    code: Code,
    x: Array,
    winner: Array,
    prototypes: Array,
    mask: Array | None = None,
    softness: Array | float = 1.0,
    missing: bool = False,
) -> Array:
    """Rows for a next layer: the winner as one-hot, its prototype, or soft activities.

    Soft activities are softmax(-|x - w|² / 2σ²), where σ is ``softness`` times half the typical
    distance between neighbouring prototypes.
    """
    k = len(prototypes)
    if code == "one_hot":
        return activity(winner, k, prototypes.dtype)
    if code == "prototype":
        return prototypes[winner]
    mask = jnp.ones(k, bool) if mask is None else mask
    gaps = nearest(prototypes, prototypes, mask, second=True).second_distance
    variance = softness**2 * jnp.mean(gaps, where=mask) / 4  # type: ignore[arg-type]
    distances = jax.lax.map(
        lambda row: squared_distance(row[None], prototypes, missing),
        x,
        batch_size=max(1, 2**20 // prototypes.size),
    )
    return jax.nn.softmax(-divide(distances, 2 * variance), where=mask[None])
