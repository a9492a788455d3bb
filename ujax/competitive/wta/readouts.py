"""What trained units say about rows."""

from typing import Any

import numpy as np
from jax import Array

from ujax.competitive import units
from ujax.competitive.wta.rule import State
from ujax.core import cells
from ujax.core.readouts import rowwise, summed
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.numerics.nearest import Nearest, nearest
from ujax.numerics.sums import normalize


@rowwise()
def predict(state: State, x: Data) -> Array:
    """Each row's winner. The conscience acts only in training."""
    return _match(state, x).index


@rowwise()
def activity(state: State, x: Data) -> Array:
    """The units' outputs, rows x units: 1 for the winner and 0 for the rest."""
    return units.activity(_match(state, x).index, len(state.prototypes), state.dtype)


@rowwise()
def encode(state: State, x: Data) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    x, winner = _inputs(state, x), _match(state, x).index
    softness = state.hyper.softness
    return units.encode(state.code, x, winner, state.prototypes, state.competing, softness)


@rowwise()
def distortion(state: State, x: Data) -> Array:
    """Each row's squared distance to its winner."""
    return _match(state, x).distance


def inertia(state: State, x: Data, weight: Any = None) -> Array:
    """The weighted sum of squared distances to the winners."""
    return summed(distortion, state, x, weight)[0]


def dead_units(state: State, x: Data) -> Array:
    """How many of the competing units win no row of ``x``."""
    winner = predict(state, x)
    xp = namespace(state, winner)
    wins = xp.isin(np.arange(len(state.prototypes)), winner)
    return cells.placed(xp.sum(xp.asarray(state.competing) & ~wins))


def _inputs(state: State, x: Array) -> Array:
    return x if state.metric == "euclidean" else normalize(x)


def _match(state: State, x: Array) -> Nearest:
    return nearest(_inputs(state, x), state.prototypes, state.competing)
