"""Plain Hebbian learning, which shows why Oja's and Sanger's rules need their decay.

    Δwᵢ = η yᵢ x,    yᵢ = wᵢ·x

η is ``learning_rate``, and x is a row less the running mean. Every unit turns to the first
principal component and grows without bound. There is no fixed point, so there is no ``fit``. Hebb
(1949), "The Organization of Behavior".
"""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from ujax.core import cells
from ujax.core.fitting import entry
from ujax.core.schedules import Schedule
from ujax.core.validation import Data
from ujax.hebbian import linear, start
from ujax.hebbian.linear import update
from ujax.hebbian.products import products
from ujax.hebbian.projection import encode

__all__ = ["State", "delta", "encode", "init", "update"]


class State(linear.State):
    @staticmethod
    def pull(w: Array, yx: Array, yy: Array) -> Array:
        """Δw / η is the product yᵢ x, with nothing to hold it back."""
        return yx


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    sums = products(components, x, weight)
    return State.pull(components, sums.yx, sums.yy) * learning_rate


@entry(start.unplaced, without=["spare"])
def init(
    key: Array, x: Data, k: int = 1, *, learning_rate: Schedule = 0.01, **options: Any
) -> State:
    """Make ``k`` random orthonormal units for rows like ``x``."""
    if learning_rate is None:
        raise ValueError("Plain Hebb needs a learning_rate. For a self-tuned step, use oja.")
    return cells.placed(start.unplaced(State, key, x, k, learning_rate=learning_rate, **options))
