"""Start a transductive SVM, and train it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from ujax.core import cells, fitting, gradient, limits, sampling, schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.history import History
from ujax.core.loops import train
from ujax.core.schedules import Schedule
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.generative import labels
from ujax.generative.tsvm.rule import Hyper, State, kernel, update
from ujax.numerics import scales
from ujax.numerics.sums import dot

_CENTRING_ROWS = 8192
_LANDMARKS_AT_ONCE = 128  # Room is made for so many at a time, so that few programs compile.


def init(
    key: Array,
    x: Data,
    y: Any,
    *,
    weight: Any = None,
    classes: int | None = None,
    landmarks: int = 1000,
    width: ArrayLike = 0.6,
    ridge: ArrayLike = 1e-4,
    unlabelled: Schedule = 1.0,
    learning_rate: Schedule = 0.03,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained machine. ``width`` is σ over the rows' RMS distance from their mean."""
    data, classes = labels.classified(validation.dataset(x, y, weight), classes)
    room = -(-len(data) // _LANDMARKS_AT_ONCE) * _LANDMARKS_AT_ONCE
    dtype, count = data.dtype, min(validation.size("landmarks", landmarks), room)
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, dtype),
        schedules.cast("unlabelled", unlabelled, dtype),
        validation.number("ridge", ridge, dtype),
        validation.number("weight_decay", 0, dtype),
    )
    width = validation.scalar("width", width, dtype, positive=True)
    limits.check(
        f"A kernel on {count:,} landmarks", count * max(count, _CENTRING_ROWS), dtype, copies=4
    )
    few = data.replace(y=None).sample(count, _CENTRING_ROWS)
    origin, spread = scales.moments(few.x, few.weight)
    xp, variance = namespace(spread), (spread**2).sum()
    later: Any = None
    blank = State(
        params=None,
        opt_state=None,
        step=cells.placed(np.int32(0)),
        hyper=hyper,
        optimizer=optimizer,
        bias=(2 * labels.frequencies(data.y, data.weight, classes) - 1).astype(dtype),
        origin=origin.astype(dtype),
        sigma=(width * xp.sqrt(xp.where(variance > 0, variance, 1))).astype(dtype),
        landmarks=later,
        kernel_mean=later,
        whitening=later,
        header=data.header,
    )
    return _with_landmarks(blank, validation.key(key), few.padded(), np.int32(len(few)), count)


@partial(jax.jit, static_argnames="count")
def _with_landmarks(state: State, key: Array, sample: Batch, rows: Array, count: int) -> State:
    """Pick ``count`` of the sample's first ``rows``. Spare places are whitened to nothing."""
    x, _, weight = unpack(sample, len(state.origin), state.dtype)
    x, chosen = (x - state.origin[None]) / state.sigma, sampling.permutation(key, rows, count)
    is_real = (jnp.arange(count) < rows) & (weight[chosen] > 0)
    closeness, pairs = kernel(x, x[chosen]), is_real[:, None] & is_real[None]
    # Rounding can leave a stray row far even from itself.
    gram = jnp.where(jnp.eye(count, dtype=bool), 1, pairs * closeness[chosen])
    values, vectors = jnp.linalg.eigh(gram)
    whitening = dot(vectors * lax.rsqrt(jnp.maximum(values, 1e-2))[None], vectors.T)
    w = jnp.zeros((count, state.classes), x.dtype)
    return state.replace(
        params=w,
        opt_state=gradient.start(state.optimizer, w),
        landmarks=x[chosen],
        kernel_mean=dot(weight / weight.sum(), closeness),
        whitening=pairs * whitening,
    )


@fitting.entry(init, train)
def fit(
    key: Array,
    x: Data,
    y: Any,
    *,
    weight: Any = None,
    epochs: int | None = None,
    batch_size: int | None = 250,
    labelled: int = 100,
    unlabelled: Schedule = 1.0,
    learning_rate: Schedule = 0.03,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Train for 2,000 steps by default.

    The loss is not convex, so a number as ``unlabelled`` is reached by degrees, half way through.
    """
    data = validation.dataset(x, y, weight, mesh=mesh)
    key, data = validation.key(key), labels.classified(data, options.get("classes"))[0]
    options.setdefault("sampler", labels.Mixed(validation.size("labelled", labelled)))
    plan = fitting.mini_batches(options, len(data), batch_size, epochs, usual_steps=(2000, 2000))
    state = init(
        key,
        data,
        None,
        unlabelled=gradient.ramped("unlabelled", unlabelled, plan.steps / 2),
        learning_rate=gradient.annealed(learning_rate, plan.steps),
        **options,
    )
    return plan.run(update, state, data, key)
