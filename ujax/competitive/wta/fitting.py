"""Start and train winner-take-all units."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax.competitive import seeding, strays, units
from ujax.competitive.wta.rule import Hyper, State, update
from ujax.core import cells, fitting, schedules, validation
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.validation import Data
from ujax.numerics.sums import normalize

_SPREAD_ROWS = 2048


def _gaussian(key: Array, data: Source, k: int) -> Array:
    return seeding.gaussian(key, strays.bulk(data, _SPREAD_ROWS), k)


_STARTS = seeding.STARTS | {"gaussian": _gaussian, "random": _gaussian}


def init(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    learning_rate: Schedule = 0.05,
    leak: Schedule = 0.0,
    conscience: Schedule = 0.0,
    reserve: ArrayLike = 0,
    vigilance: ArrayLike | None = None,
    metric: units.Metric = "euclidean",
    start: Any = "sample",
    active: ArrayLike | None = None,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Make ``k`` units for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of units.
        weight: A weight a row.
        learning_rate: η, a number or a schedule.
        leak: λ, from 0 to 1. Try 0.01, fading, since a leak pulls every unit to the mean.
        conscience: C. Try 10.
        reserve: How many units are held back at first.
        vigilance: The distance that recruits one. By default it is s.
        metric: "euclidean" or "cosine".
        start: "sample" (rows), "gaussian" (with the data's spread), "k-means++" or an array.
        active: Use only this many units. Unlike k, it can be swept.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, k = validation.key(key), validation.size("k", k)
    metric = "cosine" if str(metric) == "dot" else metric
    validation.choice("metric", metric, units.Metric)
    validation.choice("code", code, units.Code)
    data = validation.dataset(x, weight=weight).replace(y=None)
    seen, dtype, scalar = seeding.as_seen(metric, data, k), data.dtype, validation.scalar
    prototypes = seeding.prototypes(key, seen, k, start, _STARTS)
    variance = (strays.centred(strays.bulk(seen, _SPREAD_ROWS))[1] ** 2).sum()
    hyper = Hyper(
        learning_rate=schedules.cast("learning_rate", learning_rate, dtype),
        leak=schedules.cast("leak", leak, dtype, high=1),
        conscience=schedules.cast("conscience", conscience, dtype),
        vigilance=scalar("vigilance", variance**0.5 if vigilance is None else vigilance, dtype),
        active=scalar("active", k if active is None else active, "int32", low=1, high=k),
        softness=scalar("softness", softness, dtype, positive=True),
    )
    most = int(hyper.active) if isinstance(hyper.active, np.integer) else k
    state = State(
        prototypes=jax.jit(normalize)(prototypes) if metric == "cosine" else prototypes,
        has_won=np.zeros(k, bool),  # type: ignore[arg-type]
        frequency=np.zeros(k, dtype),  # type: ignore[arg-type]
        variance=variance,
        reserve=scalar("reserve", reserve, "int32", high=most - 1),
        step=np.int32(0),  # type: ignore[arg-type]
        hyper=hyper,
        metric=metric,
        code=code,
        header=data.header,  # type: ignore[arg-type]
    )
    return cells.placed(state)


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    learning_rate: Schedule | None = None,
    start: Any = "k-means++",
    epochs: int | None = None,
    batch_size: int | None = 32,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train ``k`` units.

    By default it runs 10 epochs, or the whole epochs that bring it within 500 to 50,000 steps, and
    η falls from 0.1 to 0.001. Only the ratios between the rows' weights matter.
    """
    data = validation.dataset(x, weight=weight, mesh=mesh).replace(y=None).with_mean_weight_1()
    plan = fitting.mini_batches(options, len(data), batch_size, epochs)
    if learning_rate is None:
        learning_rate = schedules.decay(0.1, 0.001, plan.steps)
    state = init(key, data, k, learning_rate=learning_rate, start=start, **options)
    return plan.run(update, state, data, key)
