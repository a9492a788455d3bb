"""The first state of k-means."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive import seeding, units
from ujax.competitive.kmeans.rule import Empty, Hyper, State
from ujax.core import cells, validation
from ujax.core.validation import Data
from ujax.numerics.sums import normalize

# The second name for "sample" is scikit-learn's.
_STARTS = seeding.STARTS | {"random": seeding.sample}


def init(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    metric: units.Metric = "euclidean",
    start: Any = "k-means++",
    memory: ArrayLike | None = None,
    empty: Empty = "split",
    active: ArrayLike | None = None,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Place ``k`` centres for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of centres.
        weight: A weight a row.
        metric: "euclidean" or "cosine".
        start: "k-means++", "sample" (rows), or an array of centres.
        memory: m. By default it is 0 for a batch as large as ``x``, and for a smaller one just
            enough to average over that many rows.
        empty: A centre with no rows will "split" the cluster of largest error, or "keep" its place.
        active: Use only this many centres. Unlike k, it can be swept.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, k = validation.key(key), validation.size("k", k)
    validation.choice("metric", metric, units.Metric)
    validation.choice("empty", empty, Empty)
    validation.choice("code", code, units.Code)
    data = validation.dataset(x, weight=weight)
    dtype, scalar = data.dtype, validation.scalar
    hyper = Hyper(
        memory=scalar("memory", 0 if memory is None else memory, dtype, high=1),
        window=scalar("weight", seeding.mass(metric, data) if memory is None else 0, dtype),
        active=scalar("active", k if active is None else active, "int32", low=1, high=k),
        softness=scalar("softness", softness, dtype, positive=True),
    )
    prototypes = seeding.prototypes(key, seeding.as_seen(metric, data, k), k, start, _STARTS)
    counts, residual = cells.placed((np.zeros(k, dtype), np.zeros(prototypes.shape, dtype)))
    return State(
        prototypes=jax.jit(normalize)(prototypes) if metric == "cosine" else prototypes,
        counts=counts,
        residuals=(residual, counts),
        step=cells.placed(np.int32(0)),
        hyper=cells.placed(hyper),
        metric=metric,
        empty=empty,
        code=code,
        header=cells.placed(data.header),
    )
