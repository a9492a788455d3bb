"""Fit a map: on full batches, or online."""

import math
from typing import Any

from jax import Array
from jax.sharding import Mesh

from ujax.competitive import lattice as lattices
from ujax.competitive.som import batch_map
from ujax.competitive.som.by_row import update_by_row
from ujax.competitive.som.rule import Info, State, update
from ujax.competitive.som.start import BATCH_MAP_STEPS, Course, init
from ujax.core import fitting, validation
from ujax.core.batch import Batch
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.tracing import is_traced
from ujax.core.validation import Data
from ujax.numerics import sequential

_ROWS_A_UNIT = 100  # The online rule sees at least so many, by default.


@fitting.entry(init, converge, train, without=["steps"])
def fit(
    key: Array,
    x: Data,
    grid: int | tuple[int, ...],
    *,
    weight: Any = None,
    sigma: Course | None = None,
    learning_rate: Course | None = None,
    start: Any = "pca",
    epochs: int | None = None,
    batch_size: Any = "auto",
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train a map.

    ``batch_size=None`` fits the batch map, in 24 epochs, and a number fits the online rule. By
    default it is 1 if there is a ``learning_rate``, and None if not. Pairs (first, last) span the
    whole run, and the online η falls from 0.5 to 0 by default. Only the ratios between the rows'
    weights matter.

    A wide neighbourhood averages over many rows, so while the default σ or a pair shrinks, the
    batch map reads only a sample. Its last epoch reads every row, and so do all of them when
    ``start`` is an array.
    """
    key, units = validation.key(key), lattices.make(grid).units
    data = validation.dataset(x, weight=weight, missing=True, mesh=mesh)
    data = data.replace(y=None).with_mean_weight_1()
    if isinstance(batch_size, str) and batch_size == "auto":
        batch_size = None if learning_rate is None else 1
    options |= {"sigma": sigma, "start": start}

    if batch_size is None:
        options["epochs"], has_tol = epochs, options.get("tol") is not None
        plan = fitting.full_batches(options, max_steps=BATCH_MAP_STEPS, tol=0.0)
        state = init(key, data, grid, learning_rate=learning_rate, steps=plan.steps, **options)
        shrinks = plan.steps > 1 and (sigma is None or isinstance(sigma, tuple))
        rule = batch_map.rule(key, state, data, sampled=shrinks and isinstance(start, str))
        if is_traced(state, data, key) and not has_tol:  # Gradients pass through a known length.
            watch = {n: v for n, v in plan.options.items() if n not in ("max_steps", "tol")}
            return train(rule, state, data, epochs=plan.steps, batch_size=None, **watch)
        return plan.run(rule, state, data, key)

    usual = max(2, math.ceil(_ROWS_A_UNIT * units / len(data)))
    plan = fitting.mini_batches(
        options, len(data), batch_size, epochs, usual_epochs=usual, usual_steps=(500, math.inf)
    )
    rate = (0.5, 0.0) if learning_rate is None else learning_rate
    state = init(key, data, grid, learning_rate=rate, steps=plan.steps, **options)
    if batch_size > 1:
        return plan.run(update, state, data, key)
    by_row = _update_by_complete_row if data.has_nan is False else update_by_row
    return plan.run(by_row, state, data, key, batch_size=sequential.BLOCK)


def _update_by_complete_row(state: State, batch: Batch) -> tuple[State, Info]:
    return update_by_row(state, batch, missing=False)
