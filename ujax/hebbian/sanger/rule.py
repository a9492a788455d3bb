"""Sanger's rule: Oja's, with each unit blind to those after it.

    Δwᵢ = η yᵢ (x - Σⱼ yⱼ wⱼ),    yᵢ = wᵢ·x,    j = 1 … i

η is ``learning_rate``, and x is a row less the running mean. Unit i learns from what the units
before it leave unexplained, so it finds the i-th principal component. Sanger (1989), "Optimal
unsupervised learning in a single-layer linear feedforward neural network".
"""

from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.core.driver import History
from ujax.hebbian import fitting, linear
from ujax.hebbian.linear import apply, statistics, update
from ujax.hebbian.projection import (
    decode,
    encode,
    explained_variance,
    explained_variance_ratio,
    familiarity,
    reconstruction_error,
    whiten,
)

__all__ = [
    "State",
    "apply",
    "decode",
    "delta",
    "encode",
    "explained_variance",
    "explained_variance_ratio",
    "familiarity",
    "fit",
    "init",
    "reconstruction_error",
    "statistics",
    "update",
    "whiten",
]


class State(linear.State):
    @staticmethod
    def limits(k: int) -> np.ndarray:
        """Each unit's sum stops at itself."""
        return np.tri(k, dtype=bool)


def init(key: Array, x: Any, k: int = 1, **options: Any) -> State:
    """Make ``k`` units for rows like ``x``. The options are those of `linear.init`."""
    return linear.init(State, key, x, k, **options)


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    return linear.delta(State, components, x, weight, learning_rate)


def fit(key: Array, x: Any, k: int = 1, **options: Any) -> tuple[State, History]:
    """Find the top ``k`` components, in order. The options are those of `fitting.fit`."""
    return fitting.fit(State, key, x, k, **options)
