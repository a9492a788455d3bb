"""Sanger's rule, which finds the principal components in order.

`rule` has the equation, which `update` follows given a ``learning_rate``. Without one, `update` is
the subspace tracking of `hebbian.sketch`, and `fit` is the exact PCA or subspace iteration of
`hebbian.fitting`.
"""

from typing import Any

from jax import Array

from ujax.core import cells
from ujax.core.fitting import entry
from ujax.core.history import History
from ujax.core.loops import converge, train
from ujax.core.validation import Data
from ujax.hebbian import fitting, start
from ujax.hebbian.linear import Hyper, Info, apply, statistics, update
from ujax.hebbian.projection import (
    decode,
    encode,
    explained_variance,
    explained_variance_ratio,
    familiarity,
    reconstruction_error,
    whiten,
)
from ujax.hebbian.sanger.rule import State, delta

__all__ = [
    "Hyper",
    "Info",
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


@entry(start.unplaced)
def init(key: Array, x: Data, k: int = 1, **options: Any) -> State:
    """Make ``k`` random orthonormal units for rows like ``x``."""
    return cells.placed(start.unplaced(State, key, x, k, **options))


@entry(fitting.fit, start.unplaced, converge, train)
def fit(key: Array, x: Data, k: int = 1, **options: Any) -> tuple[State, History]:
    """Find the top ``k`` components, in order.

    By default this runs exact PCA on a small or narrow table, and otherwise subspace iteration
    until each axis is within about ``tol=0.03`` radians. Given a ``learning_rate``, it runs the
    rule itself.
    """
    return fitting.fit(State, key, x, k, **options)
