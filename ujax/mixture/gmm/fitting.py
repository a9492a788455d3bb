"""Fit a mixture: several starts, a race among them on a sample, then EM on all the rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ujax.core import cells, cores, fitting, schedules, validation
from ujax.core.batch import Update
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.tracing import is_traced, namespace
from ujax.core.validation import Data
from ujax.mixture.gmm import covariance as shapes
from ujax.mixture.gmm.partitions import USUAL_COUNT, Blur
from ujax.mixture.gmm.start import Starts, counted, init, starts, with_classes
from ujax.mixture.gmm.state import State
from ujax.mixture.gmm.steps import lean_update

_SMALL_CELLS = 2**15
_RACE_STEPS = 60
_LEAD = 1e-4  # In nats a row. With less, a later start has only found the same fit.


@fitting.entry(init, converge, train)
def fit(
    key: Array,
    x: Data,
    k: int,
    *,
    y: Any = None,
    weight: Any = None,
    restarts: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Fit a mixture of ``k`` Gaussians to ``x``. The history is that of EM on all the rows.

    Here ``tol`` is 1e-4 by default, or 1e-5 on a small table, where steps cost next to nothing.

    Args:
        key: Draws the starts.
        x: Rows, or a `Batch`. Cells may be NaN.
        k: The number of components.
        y: Each row's component where it is known, and -1 elsewhere.
        weight: A weight a row.
        restarts: Run EM on a sample from up to this many starts, and go on with the likeliest.
            The default is 5.
        batch_size: Run stepwise EM on batches of this size, with memory rising from 0.5 to 1.
        epochs: The most passes over the rows.
        mesh: Split the rows over these devices.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = with_classes(validation.dataset(x, y, weight, missing=True, mesh=mesh), k)
    tol = 1e-5 if len(data) * data.features <= _SMALL_CELLS else 1e-4
    plan = fitting.plan(options, len(data), batch_size, epochs, tol=tol)
    fitting.keys(key, restarts)  # For its checks.
    if not plan.is_full_batch:
        options.setdefault("memory", schedules.decay(0.5, 1.0, plan.steps, shape="linear"))
    found = starts(key, data, k, restarts or USUAL_COUNT, **options)
    state, step = found.states[0], lean_update(data.has_nan, options.get("memory") is not None)
    is_sampled = len(found.sample) < len(data)
    if len(found.states) > 1 or (is_sampled and isinstance(options.get("start", ""), str)):
        state = _race(step, found, min(plan.steps, _RACE_STEPS), is_sampled)
    return plan.run(step, cells.placed(state), data, key)


def _race(step: Update, found: Starts, steps: int, goes_on: bool) -> State:
    """The start that leads to the likeliest fit to the sample, or if it ``goes_on`` that fit."""

    rows = counted(found.sample)

    def run(start: State) -> tuple[State, Any]:
        zero = np.zeros((), start.dtype)
        plain = start.replace(
            hyper=start.hyper.replace(memory=zero, window=zero), stop="likelihood"
        )
        end = converge(step, plain, found.sample, max_steps=steps, tol=2e-4, progress=False)[0]
        end = end if is_traced(end) else jax.device_get(end)
        fitted = start.replace(weights=end.weights, means=end.means, covariances=end.covariances)
        judged = _blurred(end, found.blur, rows)
        judged = converge(step, judged, found.sample, max_steps=1, progress=False)[0]
        return fitted if goes_on else start, (judged.loss, end.loss)

    if not is_traced(found):
        states, losses = zip(*cores.results(run, found.states), strict=True)
        return states[_winner(np.transpose(losses), rows)]
    states, losses = lax.map(run, jax.tree.map(lambda *each: jnp.stack(each), *found.states))
    return jax.tree.map(lambda leaf: leaf[_winner(losses, rows)], states)


def _blurred(state: State, blur: Blur, rows: Any) -> State:
    """The state with no credit for being narrower than rounding, or than its few rows can show."""
    kind, xp = state.covariance, namespace(state, blur, rows)
    shares = xp.ones(1, state.dtype) if kind == "tied" else state.weights
    wide = shapes.widen(kind, state.covariances, state.features) + blur.for_few(shares * rows)
    widened = shapes.widened_by(kind, shapes.narrow(kind, wide), blur.rounding + blur.ignored())
    return state.replace(covariances=widened.astype(state.dtype))


def _winner(losses: Any, rows: Any) -> Any:
    """The first of the best by the sharp loss, among those that the blurred one cannot part."""
    (blurred, sharp), xp = losses, namespace(losses, rows)
    blurred = xp.nan_to_num(blurred, nan=np.inf)
    sharp = xp.where(blurred <= blurred.min() + 2 / rows, sharp, np.inf)
    return (sharp <= sharp.min() + _LEAD).argmax()
