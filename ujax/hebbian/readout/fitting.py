"""Start and fit a supervised linear layer."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax.competitive import strays
from ujax.core import cells, fitting, limits, passes, schedules, targets, validation
from ujax.core.batch import Batch
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.schedules import Schedule
from ujax.core.source import Source
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.hebbian.readout.rule import Hyper, State, update
from ujax.hebbian.start import centred
from ujax.numerics.running import Mean

_SAMPLE_ROWS = 256


def init(
    key: Array,
    x: Data,
    y: Any = None,
    *,
    weight: Any = None,
    classes: int | None = None,
    learning_rate: Schedule | None = None,
    ridge: ArrayLike = 1e-4,
    memory: ArrayLike = 1.0,
) -> State:
    """Make a layer of zero weights from rows like ``x`` to targets like ``y``.

    Args:
        key: Unused, since the start is not random.
        x: Rows, or a `Batch`.
        y: Integer classes, with -1 unlabelled, or float targets, with NaN unlabelled.
        weight: A weight a row.
        classes: Their number, by default read from ``y``.
        learning_rate: η, a number or a schedule. By default the layer solves for its weights.
        ridge: Without a rate, the share of each input's variance that is added to it.
        memory: Without a rate, the weight that each step leaves to the past.
    """
    validation.key(key)
    data, classes = _with_targets(validation.dataset(x, y, weight), classes)
    dtype, features, solves = data.dtype, data.features, learning_rate is None
    count = classes or int(np.prod(data.y.shape[1:]))
    numbers = (features + count) ** 2 if solves else features * count
    limits.check(f"A layer from {features:,} columns to {count:,}", numbers, dtype, copies=10)
    if learning_rate is not None:
        learning_rate = schedules.cast("learning_rate", learning_rate, dtype)
    hyper = Hyper(
        learning_rate=learning_rate,
        ridge=validation.scalar("ridge", ridge, dtype),
        memory=validation.scalar("memory", memory, dtype, high=1),
    )
    zeros: Any = functools.partial(np.zeros, dtype=dtype)
    width, running = features + count, None
    if solves:  # The first sums are taken about the mean, so that an offset costs no precision.
        running = Mean(_mean(data, classes), zeros(()), (zeros(width), zeros(())))
    state = State(
        weights=zeros((count, features)),
        origin=zeros(features),
        bias=zeros(count),
        seen=zeros(count, dtype=bool),
        running=running,
        covariance=zeros((width, width)) if solves else None,
        step=zeros((), dtype=np.int32),
        hyper=hyper,
        classes=classes,
        target_shape=data.y.shape[1:],
        header=data.header,  # type: ignore[arg-type]
    )
    return cells.placed(state)


@fitting.entry(init, converge, train)
def fit(
    key: Array,
    x: Data,
    y: Any = None,
    *,
    weight: Any = None,
    classes: int | None = None,
    batch_size: int | Literal["auto"] | None = "auto",
    epochs: int | None = None,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Solve for the layer by least squares, in one pass over the rows that have a target.

    Given a ``learning_rate`` it runs the delta rule, by default on batches of 32 rows.
    """
    data, classes = _with_targets(validation.dataset(x, y, weight, mesh=mesh), classes)
    has_rate = options.get("learning_rate") is not None
    size: Any = (32 if has_rate else None) if str(batch_size) == "auto" else batch_size
    data = data if has_rate else _with_far_rows_capped(data)
    if has_rate or size is not None or (epochs is not None and options.get("tol") is None):
        plan = fitting.mini_batches(options, len(data), size, epochs)
    else:
        plan = fitting.plan(options, len(data), None, epochs, max_steps=1)
    return plan.run(update, init(key, data, classes=classes, **options), data, key)


def _with_targets(data: Source, classes: int | None) -> tuple[Source, int | None]:
    """The rows that have a target, and the number of classes, or None for regression."""
    classes = None if classes is None else validation.size("classes", classes)
    data, classes = targets.outputs(data, classes)
    return targets.labelled(data), classes


def _with_far_rows_capped(data: Source) -> Source:
    """Lighten each far row until it has only some ten times the spread of all the others.

    The fit still passes through it. At its full weight it would set the scale of the ridge and of
    the rounding errors, which would then drown the other rows.
    """
    rows = data.sample(most=_SAMPLE_ROWS)
    weight = np.ones(len(rows), data.dtype) if rows.weight is None else rows.weight
    middle, apart, usual = jax.lax.stop_gradient(strays.fence(rows.x, weight))
    if rows is not data:
        apart = data.joined(passes.each(_squared_distances, middle, data))
    xp, weight = namespace(data), 1 if data.weight is None else data.weight
    is_far = apart > usual
    if xp is np and not is_far.any():
        return data
    most = xp.where(is_far, data.mass / 4 * (usual / xp.where(is_far, apart, 1)), np.inf)
    return data.replace(weight=xp.minimum(weight, most).astype(data.dtype))


def _squared_distances(middle: Array, batch: Batch) -> Array:
    return jax.lax.stop_gradient(jnp.sum((batch.x - middle) ** 2, axis=1))


def _mean(data: Source, classes: int | None) -> Any:
    """The mean of [x, t] over a sample."""
    rows = data.sample(most=_SAMPLE_ROWS)
    xp, y, dtype = namespace(rows), rows.y.reshape(len(rows), -1), data.dtype
    t = y if classes is None else y == np.arange(classes)[None]
    weight = targets.is_known(y) * (1 if rows.weight is None else rows.weight)
    joined = xp.concatenate([rows.x, t.astype(dtype)], axis=1)
    return centred(Source(joined, weight=weight.astype(dtype), dtype=dtype))[0]
