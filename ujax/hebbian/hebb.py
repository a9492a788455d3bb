"""Plain Hebbian learning, which shows why Oja's and Sanger's rules need their decay.

    Δwᵢ = η yᵢ x,    yᵢ = wᵢ·x

η is ``learning_rate``, and x is a row less the running mean. Every unit turns to the first
principal component and grows without bound. There is no fixed point, so there is no ``fit``. Hebb
(1949), "The Organization of Behavior".
"""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.core.schedules import Schedule
from ujax.hebbian import linear
from ujax.hebbian.linear import update
from ujax.hebbian.projection import encode

__all__ = ["State", "delta", "encode", "init", "update"]


class State(linear.State):
    @staticmethod
    def limits(k: int) -> np.ndarray:
        """The sum is empty."""
        return np.zeros((k, k), bool)


def init(
    key: Array, x: Any, k: int = 1, *, learning_rate: Schedule = 0.01, **options: Any
) -> State:
    """Make ``k`` units for rows like ``x``. The options are those of `linear.init`."""
    if learning_rate is None:
        raise ValueError("Plain Hebb needs a learning_rate. For a self-tuned step, use oja.")
    return linear.init(State, key, x, k, learning_rate=learning_rate, **options)


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    return linear.delta(State, components, x, weight, learning_rate)
