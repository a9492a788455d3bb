"""One Optax step, for the rules that learn by gradient descent.

An optimiser is a factory from a learning rate to a transformation: ``optax.adam``, ``optax.sgd``
or ``lambda rate: optax.chain(...)``. It is built anew inside each step, so the rate stays a leaf
of the state and can be scheduled or swept with no compile. None stands for Adam.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from ujax.core import limits, schedules, validation
from ujax.core.model import Model
from ujax.core.struct import static
from ujax.numerics import scales

Optimizer = Callable[[Any], optax.GradientTransformation] | None

_USUAL_NATS = 10  # A Gaussian target is 4.5σ off when it costs so much.


class Learner(Model):
    """The fields that `step` needs, for a rule's ``State`` to inherit."""

    params: Any
    opt_state: optax.OptState
    step: jax.Array
    hyper: Any  # It has a `learning_rate` and a `weight_decay`.
    optimizer: Optimizer = static()

    @property
    def dtype(self) -> np.dtype:
        return self.hyper.weight_decay.dtype


def start(optimizer: Optimizer, params: Any) -> optax.OptState:
    """The optimiser's first state."""
    if isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(
            "optimizer must be a function of the learning rate: pass optax.adam, "
            "not optax.adam(1e-3), and set learning_rate= beside it."
        )
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    limits.check(f"Training {weights:,} weights", weights, "float32", copies=8)
    return (optimizer or optax.adam)(1.0).init(params)


def step(state: Any, loss: Callable[[Any], tuple[jax.Array, Any]]) -> tuple[Any, Any]:
    """Descend ``loss(params) -> (value, info)`` once, and return the new state and that info.

    The state has the fields of a `Learner`. Decay is decoupled, as in AdamW, and spares biases.
    """
    grads, info = jax.grad(loss, has_aux=True)(state.params)
    rate = schedules.at(state.hyper.learning_rate, state.step)
    optimizer = (state.optimizer or optax.adam)(rate)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    keep = 1 - rate * state.hyper.weight_decay
    shrunk = jax.tree.map(lambda p: (keep * p).astype(p.dtype) if p.ndim > 1 else p, state.params)
    params = optax.apply_updates(shrunk, updates)
    return state.replace(params=params, opt_state=opt_state, step=state.step + 1), info


def tempered(nats: jax.Array, columns: int = 1) -> jax.Array:
    """Each row's loss on so many target ``columns``, drawn in where it is far above the usual.

    A stray cell then pulls on the weights as a few rows do, however far out it is.
    """
    return scales.draw_in(nats, columns * _USUAL_NATS, columns * _USUAL_NATS)


def annealed(learning_rate: schedules.Schedule, steps: int) -> schedules.Schedule:
    """A number as the peak of a short warm-up and a cosine over ``steps``. A schedule as it is."""
    if callable(learning_rate):
        return learning_rate
    peak = validation.number("learning_rate", learning_rate)
    return schedules.cosine(peak, steps, warmup=steps // 30)


def ramped(name: str, weight: schedules.Schedule, steps: float) -> schedules.Schedule:
    """A number as the top of a straight rise from 0 over ``steps``. A schedule as it is."""
    if callable(weight):
        return weight
    return schedules.decay(0, validation.number(name, weight), max(steps, 1), shape="linear")
