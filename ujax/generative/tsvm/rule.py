"""A transductive SVM, trained by gradient descent after Chapelle and Zien (2005).

    loss = ½ λ ‖w‖² + mean over labelled rows of max(0, 1 - t f(x))²
                    + C* mean over the others of exp(-3 f(x)²)

Each class has an f(x) = w · φ(x) + b, with t = 1 for its rows and -1 for the rest. The last term
pushes the boundary away from unlabelled rows. λ is ``ridge`` and C* is ``unlabelled``. φ is the
Nyström map of the kernel exp(-‖x - x′‖² / 2σ²) on ``landmarks`` rows, centred on the data. b stays
at the labels' mean t, so that each class keeps its share of the unlabelled rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import gradient, schedules, targets
from ujax.core.batch import unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct
from ujax.numerics.sums import divide, dot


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

    def check_targets(self, y: np.ndarray) -> None:
        targets.check_below(y, self.classes)


class Info(NamedTuple):
    loss: Array
    hinge: Array


def kernel(x: Array, landmarks: Array) -> Array:
    """exp(-‖x - x′‖² / 2), rows x landmarks. A cell too large to square is simply far away."""
    x, landmarks = (jnp.clip(rows, -1e9, 1e9) for rows in (x, landmarks))
    lengths = (x**2).sum(1)[:, None] + (landmarks**2).sum(1)[None]
    return jnp.exp(jnp.minimum(dot(x, landmarks.T) - lengths / 2, 0))


def decision(state: State, x: Array) -> Array:
    """f(x), with a column a class."""
    closeness = kernel((x - state.origin[None]) / state.sigma, state.landmarks)
    coefficients = dot(state.whitening, state.params)
    return dot(closeness - state.kernel_mean[None], coefficients) + state.bias[None]


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One gradient step. `labels.Mixed` makes batches that hold enough labelled rows."""
    x, y, weight = unpack(batch, state.features, state.dtype)
    y = targets.of_batch(y, weight)
    t = 2 * jax.nn.one_hot(y, state.classes, dtype=state.dtype) - 1
    known, unknown = (divide(w, w.sum()) for w in (weight * (y >= 0), weight * (y < 0)))
    c_star = schedules.at(state.hyper.unlabelled, state.step)

    def loss(w: Array) -> tuple[Array, Info]:
        f = decision(state.replace(params=w), x)
        hinge = known @ (jax.nn.relu(1 - t * f) ** 2).sum(1)
        crowding = unknown @ jnp.exp(-3 * f**2).sum(1)
        total = state.hyper.ridge * (w**2).sum() / 2 + hinge + c_star * crowding
        return total, Info(total, hinge)

    return gradient.step(state, loss)
