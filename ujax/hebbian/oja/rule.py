"""Oja's rule: Hebbian learning with a decay that keeps the weights orthonormal.

    Δwᵢ = η yᵢ (x - Σⱼ yⱼ wⱼ),    yᵢ = wᵢ·x,    j = 1 … k

η is ``learning_rate``, and x is a row less the running mean. One unit finds the first principal
component: Oja (1982), "Simplified neuron model as a principal component analyzer". Several span
the subspace of the first k, in no special basis: Oja (1989), "Neural networks, principal
components, and subspaces".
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
        """Every unit's sum runs over all the units."""
        return np.ones((k, k), bool)


def init(key: Array, x: Any, k: int = 1, **options: Any) -> State:
    """Make ``k`` units for rows like ``x``. The options are those of `linear.init`."""
    return linear.init(State, key, x, k, **options)


def delta(components: Array, x: Array, weight: Array, learning_rate: ArrayLike) -> Array:
    """Δw for each unit, as a weighted sum over the rows."""
    return linear.delta(State, components, x, weight, learning_rate)


def fit(key: Array, x: Any, k: int = 1, **options: Any) -> tuple[State, History]:
    """Find the subspace of the top ``k`` components. The options are those of `fitting.fit`."""
    return fitting.fit(State, key, x, k, **options)
