"""A transductive SVM, trained by gradient descent after Chapelle and Zien (2005).

    loss = ½ λ ‖w‖² + mean over labelled rows of max(0, 1 - t f(x))²
                    + C* mean over the others of exp(-3 f(x)²)

Each class has an f(x) = w · φ(x) + b, with t = 1 for its rows and -1 for the rest. The last term
pushes the boundary away from unlabelled rows. λ is ``ridge`` and C* is ``unlabelled``. φ is the
Nyström map of the kernel exp(-‖x - x′‖² / 2σ²) on ``landmarks`` rows, centred on the data. b stays
at the labels' mean t, so that each class keeps its share of the unlabelled rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ujax.core import gradient, limits, sampling, schedules, validation
from ujax.core.batch import unpack
from ujax.core.classes import classified, of_batch
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.readouts import rowwise
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct
from ujax.generative import labels
from ujax.numerics.sums import divide, dot

_CENTRING_ROWS = 8192


class Hyper(Struct):
    learning_rate: Schedule
    unlabelled: Schedule
    ridge: Array
    weight_decay: Array


class State(gradient.Learner):
    """``params`` is w, with a column a class."""

    bias: Array
    origin: Array
    sigma: Array
    landmarks: Array  # Measured from `origin`, in units of `sigma`.
    kernel_mean: Array
    whitening: Array

    @property
    def features(self) -> int:
        return self.landmarks.shape[-1]

    @property
    def classes(self) -> int:
        return self.bias.shape[-1]


class Info(NamedTuple):
    loss: Array
    hinge: Array


def init(
    key: Array,
    x: Any,
    y: Any,
    *,
    classes: int | None = None,
    landmarks: int = 1000,
    width: ArrayLike = 0.6,
    ridge: ArrayLike = 1e-4,
    unlabelled: Schedule = 1.0,
    learning_rate: Schedule = 0.03,
    optimizer: gradient.Optimizer = None,
) -> State:
    """An untrained machine. ``width`` is σ over the rows' RMS distance from their mean."""
    data, classes = classified(x, y, classes)
    dtype, count = data.x.dtype, min(validation.size("landmarks", landmarks), len(data.x))
    hyper = Hyper(
        schedules.cast("learning_rate", learning_rate, dtype),
        schedules.cast("unlabelled", unlabelled, dtype),
        validation.number("ridge", ridge, dtype),
        validation.number("weight_decay", 0, dtype),
    )
    width = validation.number("width", width, dtype, positive=True)
    limits.check(
        f"A kernel on {count:,} landmarks", count * max(count, _CENTRING_ROWS), dtype, copies=4
    )
    x = validation.sample(data.x, least=count).x
    return _start(validation.key(key), x, data.y, width, hyper, classes, count, optimizer)


@partial(jax.jit, static_argnames=("classes", "count", "optimizer"))
def _start(
    key: Array,
    x: Array,
    y: Array,
    width: Array,
    hyper: Hyper,
    classes: int,
    count: int,
    optimizer: gradient.Optimizer,
) -> State:
    origin, spread = x.mean(0), jnp.sqrt(x.var(0).sum())
    sigma = width * jnp.where(spread > 0, spread, 1)
    chosen = sampling.permutation(key, len(x), min(len(x), max(count, _CENTRING_ROWS)))
    sample = (x[chosen] - origin[None]) / sigma
    kernel = _kernel(sample, sample[:count])
    values, vectors = jnp.linalg.eigh(kernel[:count])
    w = jnp.zeros((count, classes), x.dtype)
    return State(
        params=w,
        opt_state=gradient.start(optimizer, w),
        step=jnp.int32(0),
        hyper=hyper,
        optimizer=optimizer,
        bias=2 * labels.frequencies(y, classes, x.dtype) - 1,
        origin=origin,
        sigma=sigma,
        landmarks=sample[:count],
        kernel_mean=kernel.mean(0),
        whitening=dot(vectors * jax.lax.rsqrt(jnp.maximum(values, 1e-2))[None], vectors.T),
    )


def _kernel(x: Array, landmarks: Array) -> Array:
    lengths = (x**2).sum(1)[:, None] + (landmarks**2).sum(1)[None]
    return jnp.exp(jnp.minimum(dot(x, landmarks.T) - lengths / 2, 0))


def _f(state: State, x: Array) -> Array:
    kernel = _kernel((x - state.origin[None]) / state.sigma, state.landmarks)
    coefficients = dot(state.whitening, state.params)
    return dot(kernel - state.kernel_mean[None], coefficients) + state.bias[None]


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step. `labels.Mixed` makes batches that hold enough labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y = of_batch(y, weight)
    t = 2 * jax.nn.one_hot(y, state.classes, dtype=state.dtype) - 1
    known, unknown = (divide(w, w.sum()) for w in (weight * (y >= 0), weight * (y < 0)))
    c_star = schedules.at(state.hyper.unlabelled, state.step)

    def loss(w: Array) -> tuple[Array, Info]:
        f = _f(state.replace(params=w), x)
        hinge = known @ (jax.nn.relu(1 - t * f) ** 2).sum(1)
        crowding = unknown @ jnp.exp(-3 * f**2).sum(1)
        total = state.hyper.ridge * (w**2).sum() / 2 + hinge + c_star * crowding
        return total, Info(total, hinge)

    return gradient.step(state, loss)


@rowwise()
def decision_function(state: State, x: Array) -> Array:
    """f(x), with a column a class."""
    return _f(state, x)


@rowwise()
def predict(state: State, x: Array) -> Array:
    """The class of highest f(x), among those that have a labelled row."""
    return jnp.where(state.bias[None] > -1, _f(state, x), -jnp.inf).argmax(1)


def fit(
    key: Array,
    x: Any,
    y: Any,
    *,
    epochs: int | None = None,
    batch_size: int | None = 250,
    labelled: int = 100,
    unlabelled: Schedule = 1.0,
    learning_rate: Schedule = 0.03,
    **options: Any,
) -> tuple[State, History]:
    """Train for 2,000 steps by default. The other options are those of `init` and `ujax.train`.

    The loss is not convex, so a number as ``unlabelled`` is reached by degrees, half way through.
    """
    data, _ = classified(x, y, options.get("classes"), options.pop("mesh", None))
    loop = loop_options(options, train)
    loop.setdefault("sampler", labels.Mixed(validation.size("labelled", labelled)))
    init_key, train_key = jax.random.split(validation.key(key))
    epochs, steps = sampling.length(len(data.x), batch_size, epochs, 2000)
    state = init(
        init_key,
        data.x,
        data.y,
        unlabelled=gradient.ramped("unlabelled", unlabelled, steps / 2),
        learning_rate=gradient.annealed(learning_rate, steps),
        **options,
    )
    return train(update, state, data, key=train_key, epochs=epochs, batch_size=batch_size, **loop)
