"""The default way to train Oja's and Sanger's units on rows in memory."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import schedules, validation
from ujax.core.batch import Batch
from ujax.core.driver import DivergedError, History
from ujax.core.loops import converge, loop_options, train
from ujax.hebbian.linear import (
    Rule,
    State,
    Statistics,
    apply,
    init,
    rows_a_tile,
    statistics,
    update,
)
from ujax.numerics.tiles import sum_tiles, take

_SMALL_CELLS = 2**22  # Up to here, full passes cost less than compiling a head start.
_HEAD_START_STEPS = 64


def fit(
    rule: type[Rule],
    key: Array,
    x: Any,
    k: int,
    *,
    weight: Any = None,
    epochs: int | None = None,
    **options: Any,
) -> tuple[Rule, History]:
    """Train ``k`` units. The other options are those of `linear.init` and of the loop.

    By default a streamed sample gets close, and `ujax.converge` then takes full passes until each
    axis is within about ``tol=0.03`` radians. Given a ``learning_rate``, ``epochs`` or
    ``batch_size``, the loop is `ujax.train`, for 10 epochs by default.
    """
    data = validation.dataset(x, weight=weight, mesh=options.pop("mesh", None))
    data = Batch(data.x, weight=data.weight)
    online = epochs, options.get("learning_rate"), options.get("batch_size")
    if any(option is not None for option in online):
        loop = loop_options(options, train)
        loop["epochs"] = 10 if epochs is None else epochs
        state, history = train(update, init(rule, key, data, k, **options), data, key=key, **loop)
        _check_stable(state)
        return state, history

    loop = {"max_steps": 100, "tol": 0.03} | loop_options(options, converge)
    options.pop("batch_size", None)
    few = validation.sample(data)
    state = init(rule, key, few, k, **options)
    hyper = state.hyper
    if data.x.size > _SMALL_CELLS:
        state = _head_start(state, few)
    forgetful = hyper.replace(memory=validation.number("memory", 0, state.dtype))
    state, history = converge(update, state.replace(hyper=forgetful), data, **loop)
    return state.replace(hyper=hyper), history


@jax.jit
def _head_start(state: Rule, data: Batch) -> Rule:
    """Stream a bounded sample in batches that each span the data, which saves full passes."""
    assert state.sketch is not None
    n, tile = len(data.x), rows_a_tile(state.sketch.axes)
    size = min(n, max(tile, 16 * len(state.sketch.axes)))
    # With an axis for every column, a full pass is exact from any start.
    steps = min(n // size, 2 if len(state.sketch.axes) == state.features else _HEAD_START_STEPS)
    rows = np.linspace(0, n - 1, steps * min(n // steps, 2 * size), dtype=np.int32)

    def step(state: Rule, rows: Any) -> tuple[Rule, None]:
        # Rows are gathered a tile at a time, so that they stay in the cache.
        def of_tile(rows: Array, weight: Array) -> Statistics:
            weight = weight if data.weight is None else weight * take(data.weight, rows)
            return statistics(state, Batch(take(data.x, rows), weight=weight))

        stats = sum_tiles(of_tile, rows, jnp.ones(len(rows), state.dtype), tile)
        return apply(state, stats)[0], None

    return jax.lax.scan(step, state, rows.reshape(-1, steps).T)[0]


def _check_stable(state: State) -> None:
    """Just past the edge of stability the weights stay finite, but oscillate for ever."""
    if state.covariance is None or validation.is_traced(state):
        return
    rate = float(schedules.at(state.hyper.learning_rate, state.step - 1))
    if rate * np.linalg.eigvalsh(state.covariance)[-1] > 1:
        raise DivergedError(
            f"Training diverged: at learning_rate={rate:.3g} the weights oscillate. Lower it to "
            f"well under {1 / float(state.total_variance):.3g}, or leave it out."
        )
