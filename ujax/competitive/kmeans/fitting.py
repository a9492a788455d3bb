"""Fit k-means: a start, a search out of local minima, then Lloyd's steps."""

import warnings
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from ujax.competitive import units
from ujax.competitive.kmeans import relocation
from ujax.competitive.kmeans.bounds import Lloyd
from ujax.competitive.kmeans.rule import Info, State, apply, statistics, update
from ujax.competitive.kmeans.start import init
from ujax.competitive.units import Statistics
from ujax.core import fitting, passes, validation
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.selection import check_enough_rows
from ujax.core.tracing import has_tracer
from ujax.core.validation import Data
from ujax.numerics.sums import divide


@fitting.entry(init, converge, train)
def fit(
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    start: Any = "k-means++",
    relocate: bool | None = None,
    restarts: int = 1,
    stop: Literal["loss", "centres"] = "loss",
    batch_size: int | None = None,
    epochs: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Cluster ``x``: place the centres, relocate them out of local minima, then converge.

    The history is that of the last stage. ``tol`` is 1e-7 after relocation, and otherwise 0.

    Args:
        key: Draws the start and the search.
        x: Rows, or a `Batch`.
        k: The number of centres.
        weight: A weight a row.
        start: As in `init`. From an array, the fit is plain Lloyd until no centre moves.
        relocate: Whether to search for better minima. By default it does, unless given an array.
        restarts: Keep the best of this many starts.
        stop: ``tol`` bounds the share of the "loss" that a step removes or, as in scikit-learn,
            how far the "centres" move.
        batch_size: Finish with mini-batch steps, in place of Lloyd's.
        epochs: The most passes over the rows in the last stage.
        mesh: Split the rows over these devices.
    """
    key, data = validation.key(key), validation.dataset(x, weight=weight, mesh=mesh).replace(y=None)
    check_enough_rows(validation.size("k", k), len(data))
    validation.choice("stop", stop, _LLOYD)
    relocate = isinstance(start, str) if relocate is None else relocate
    plan = fitting.plan(options, len(data), batch_size, epochs, tol=1e-7 if relocate else 0.0)
    data = data if plan.is_full_batch else data.with_mean_weight_1()
    searches = relocate or validation.size("restarts", restarts) > 1

    def attempt(key: Array) -> State:
        state = init(key, data, k, start=start, **options)
        return relocation.search(key, state, data, relocate) if searches else state

    states = map(attempt, fitting.keys(key, restarts))
    state = fitting.best(states, lambda state: relocation.error(state, data))
    if not plan.is_full_batch:
        if searches:  # Counts keep the first batch from undoing the search.
            state = apply(state, passes.total(statistics, state, data))[0]
        return plan.run(update, state, data, key)

    state, history = plan.run(_LLOYD[stop], state, data, key)
    is_exact = not has_tracer(history) and np.asarray(history.loss)[-1] == 0
    if is_exact and (empty := np.asarray(history.empty)[-1]):
        message = f"x has fewer distinct rows than k, so {empty} of the centres have none."
        warnings.warn(message, stacklevel=3)
    return state, history


@jax.jit
def _apply_until_still(state: State, stats: Statistics) -> tuple[State, Info]:
    """`apply`, with scikit-learn's change: Σ |Δw|² over the columns' mean variance."""
    moved, info = apply(state, stats)
    move = jnp.sum((moved.prototypes - state.prototypes) ** 2)
    change = divide(move, units.variance(stats, state.prototypes) / state.features)
    # Only rounding moves centres that have no gain, and a revived centre must settle first.
    is_revived = (info.empty > 0) & (info.change >= 1)
    change = jnp.where(is_revived, jnp.inf, jnp.where(info.change > 0, change, 0))
    return moved, info._replace(change=jnp.minimum(change, jnp.finfo(state.dtype).max))


_LLOYD = {
    "loss": Lloyd(Partial(statistics), Partial(apply)),
    "centres": Lloyd(Partial(statistics), Partial(_apply_until_still)),
}
