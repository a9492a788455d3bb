"""A few weighted rows that stand for all the data, far ones included.

A row's chance follows its sensitivity (Bachem, Lucic and Krause 2018), which is high if the row is
far from some rough prototypes, or if few others share its prototype or its ring of distances. The
rings keep one very far row from hiding those that are only far. Rows are drawn by priority
(Duffield, Lund and Thorup 2007), so none comes twice and the rarest come for certain.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core import passes
from ujax.core.batch import Batch, unpack
from ujax.core.source import Source
from ujax.core.tracing import has_tracer, namespace
from ujax.numerics import noise
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, dot, unit_sums

_RINGS = 64


class _Rough(NamedTuple):
    prototypes: Array
    mask: Array | None
    seed: Array
    sums: Any = None  # The weight of rows for each prototype and each ring, and the total error.


def draw(key: Array, data: Source, prototypes: Any, size: int, mask: Any = None) -> Source:
    """``size`` rows whose weighted sums are unbiased for those of ``data``. It takes two passes.

    ``mask`` says which of the rough ``prototypes`` count. NaN cells count as no distance.
    """
    if len(data) <= size:
        return data
    rough = _Rough(prototypes, mask, noise.seed(key))
    count, priority = _FOR_NAN if data.takes_nan and data.has_nan is not False else _FOR_NUMBERS
    rough = rough._replace(sums=passes.total(count, rough, data.replace(y=None)))
    numbered = data.replace(y=np.arange(len(data), dtype=np.int32))
    priorities = data.joined(passes.each(priority, rough, numbered))

    xp, ranked = namespace(priorities), highest(priorities, size + 1)
    rows, threshold = xp.sort(ranked[:-1]), priorities[ranked[-1]]
    part = data.part(rows)
    sensitivity = priorities[rows] * _luck(rough.seed, rows)
    boost = xp.maximum(threshold / xp.where(sensitivity > 0, sensitivity, np.inf), 1)
    return part.replace(
        weight=(boost * (1 if part.weight is None else part.weight)).astype(data.dtype)
    )


def middle(data: Source) -> Any:
    """One rough prototype: the mean of a few rows."""
    few = data.sample(most=64).whole()
    xp = namespace(few)
    counts = xp.isfinite(few.x) & (True if few.weight is None else few.weight[:, None] > 0)
    total = xp.where(counts, few.x, 0).sum(0, keepdims=True)
    return total / xp.maximum(counts.sum(0, keepdims=True), 1).astype(data.dtype)


def highest(values: Any, count: int) -> Any:
    """The places of the ``count`` highest values, from the top down."""
    if has_tracer(values):
        return lax.top_k(values, count)[1]
    places = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return places[np.argsort(-values[places], kind="stable")[:count]]


def _luck(seed: Any, rows: Any) -> Any:
    return noise.uniform((1,), seed, rows)


def _passes(missing: bool) -> tuple[Any, Any]:
    def match(rough: _Rough, batch: Batch) -> tuple[Array, Array, Array, Array]:
        x, _, weight = unpack(batch, rough.prototypes.shape[1], rough.prototypes.dtype)
        winner, distance, *_ = nearest(x, rough.prototypes, rough.mask, missing=missing)
        # A float's exponent is its logarithm, so each ring is four times as far out as the last.
        ring = lax.bitcast_convert_type(distance.astype(jnp.float32), jnp.int32) >> 25
        return winner, ring, distance, weight

    @jax.jit
    def count(rough: _Rough, batch: Batch) -> tuple[Array, Array, Array]:
        winner, ring, distance, weight = match(rough, batch)
        by_winner = unit_sums(weight, winner, len(rough.prototypes))
        return by_winner, unit_sums(weight, ring, _RINGS), dot(weight, distance)

    @jax.jit
    def priority(rough: _Rough, batch: Batch) -> Array:
        (winner, ring, distance, weight), (by_winner, by_ring, error) = (
            match(rough, batch),
            rough.sums,
        )
        rarity = _rarity(by_winner)[winner] / 4 + _rarity(by_ring)[ring] / 16
        sensitivity = weight * (1 / by_winner.sum() + rarity + divide(distance, error))
        return sensitivity / _luck(rough.seed, batch.y)

    return count, priority


def _rarity(counts: Array) -> Array:
    """A chance for each unit of weight, such that every group gets the same in all."""
    return divide(jnp.ones_like(counts), counts * jnp.sum(counts > 0))


_FOR_NUMBERS, _FOR_NAN = _passes(missing=False), _passes(missing=True)
