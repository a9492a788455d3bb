"""Fit Oja's or Sanger's units.

Only with a ``learning_rate`` does `fit` run the rule's own equation. Without one it runs faster
algorithms that have the same fixed point:

- On a small table, or one of few columns, exact PCA (`exact`).
- Otherwise subspace iteration, which is the self-tuned step (`sketch`) on all the rows. On large
  data it starts from that step over a stream of samples.
- Given a ``batch_size``, that step on mini-batches.
"""

from typing import Any, Literal

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.core import cells, fitting, passes, schedules, validation
from ujax.core.history import DivergedError, History
from ujax.core.source import Source
from ujax.core.tracing import is_traced
from ujax.core.validation import Data
from ujax.hebbian import exact, start
from ujax.hebbian.linear import Info, State, apply, statistics, update
from ujax.hebbian.start import Rule

_SMALL_CELLS, _SMALL_COLUMNS = 2**21, 256  # Exact PCA then takes milliseconds.
_SAMPLE_ROWS = 2**12
_QUIET = {"max_steps", "tol", "progress"}  # The options of the loop that need no step to be run.
_ROWS_AN_AXIS = 16  # In a step of the stream.
_STREAM_STEPS = 16


def fit(
    rule: type[Rule],
    key: Array,
    x: Data,
    k: int,
    *,
    weight: Any = None,
    batch_size: int | Literal["auto"] | None = "auto",
    epochs: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[Rule, History]:
    """Train ``k`` units of a ``rule``.

    Args:
        weight: A weight a row.
        batch_size: Rows a step, or None for all. By default it is 32 with a ``learning_rate``,
            and otherwise None.
        epochs: Passes over the rows.
        mesh: Split the rows over these devices.
    """
    data = validation.dataset(x, weight=weight, mesh=mesh).replace(y=None)
    has_rate = options.get("learning_rate") is not None
    size: Any = (32 if has_rate else None) if str(batch_size) == "auto" else batch_size
    # A set number of passes, unlike a tolerance, can be differentiated.
    is_counted = epochs is not None and all(options.get(n) is None for n in ("tol", "max_steps"))
    if has_rate or size is not None or (is_counted and "sampler" not in options):
        plan = fitting.mini_batches(options, len(data), size, epochs)
    else:
        plan = fitting.plan(options, len(data), None, epochs, max_steps=100, tol=0.03)
    state = start.unplaced(rule, key, data, k, **options)
    if has_rate or size is not None:
        state, history = plan.run(update, cells.placed(state), data, key)
        _check_stable(state)
        return state, history

    memory, size = state.hyper.memory, len(data) * data.features
    is_small = size <= _SMALL_CELLS and data.features <= _SMALL_COLUMNS
    if is_small or data.features <= exact.FEW_COLUMNS:
        is_at_hand = data.mesh is None and not data.is_streamed and not is_traced(state, data)
        most = len(data) if is_small or is_at_hand else _SAMPLE_ROWS
        state = exact.solved(state, data.sample(most=most))
        is_watched = any(plan.options[name] is not None for name in plan.options.keys() - _QUIET)
        if is_at_hand and plan.is_full_batch and not is_watched and not is_traced(plan.options):
            validation.scalar("tol", plan.options["tol"])
            return _finished(state, plan.steps)
    elif size > 2 * _SMALL_CELLS:
        state = _streamed(_remembering(state, 1), data)
    state, history = plan.run(update, _remembering(state, 0), data, key)
    return cells.placed(_remembering(state, memory)), history


def _remembering(state: Rule, memory: Any) -> Rule:
    memory = validation.scalar("memory", memory, state.dtype)
    return state.replace(hyper=state.hyper.replace(memory=memory))


def _finished(state: Rule, steps: int) -> tuple[Rule, History]:
    """What the loop would return from the fixed point, if nothing watches or records it."""
    info = Info(*(np.full(steps, value, state.dtype) for value in (state.residual_variance, 0)))  # type: ignore[arg-type]
    one: Any = np.int32(1)
    return cells.placed((state.replace(step=one), History(info, None, one, np.True_)))  # type: ignore[arg-type]


def _streamed(state: Rule, data: Source) -> Rule:
    """Step through a few samples that each span the data, which saves full passes."""
    assert state.sketch is not None
    least = 1 << (_ROWS_AN_AXIS * len(state.sketch.axes) - 1).bit_length()
    size = least << min(max((len(data) // (least * _STREAM_STEPS)).bit_length() - 1, 0), 3)
    steps = min(len(data) // size, _STREAM_STEPS)
    if steps < 2:
        return state
    samples = np.linspace(0, len(data) - 1, steps * size, dtype=np.int32).reshape(-1, steps).T
    if is_traced(state, data):
        return jax.lax.scan(update, state, data.take(jax.device_put(samples)))[0]
    for rows in samples:
        state = apply(state, passes.total(statistics, state, data.subset(rows)))[0]
    return state


def _check_stable(state: State) -> None:
    """Just past the edge of stability the weights stay finite, but oscillate for ever."""
    if state.covariance is None or state.hyper.learning_rate is None or is_traced(state):
        return
    rate = float(schedules.at(state.hyper.learning_rate, state.step - 1))
    if rate * np.linalg.eigvalsh(state.covariance)[-1] > 1:
        raise DivergedError(
            f"Training diverged: at learning_rate={rate:.3g} the weights oscillate. Lower it to "
            f"well under {1 / float(state.total_variance):.3g}, or leave it out."
        )
