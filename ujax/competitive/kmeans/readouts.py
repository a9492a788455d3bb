"""What trained centres say about rows."""

from typing import Any

from jax import Array

from ujax.competitive import units
from ujax.competitive.kmeans.rule import State
from ujax.core.readouts import rowwise, summed
from ujax.numerics.nearest import Nearest, nearest


@rowwise()
def predict(state: State, x: Any) -> Array:
    """The index of each row's nearest centre."""
    return _match(state, x).index


@rowwise()
def distortion(state: State, x: Any) -> Array:
    """Each row's squared distance to its centre. Under the cosine metric that is 2 (1 - cos)."""
    return _match(state, x).distance


def inertia(state: State, x: Any, weight: Any = None) -> Array:
    """The weighted sum of squared distances to the nearest centres."""
    return summed(distortion, state, x, weight)[0]


@rowwise()
def encode(state: State, x: Any) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    x, winner = units.seen(state.metric, x), _match(state, x).index
    softness = state.hyper.softness
    return units.encode(state.code, x, winner, state.prototypes, state.competing, softness)


@rowwise()
def match(state: State, x: Any) -> tuple[Array, Array, Array]:
    """Each row's centre, its squared distance, and whether it counts, which zeros may not."""
    found = _match(state, x)
    return found.index, found.distance, x.any(1) | (state.metric == "euclidean")


def _match(state: State, x: Array) -> Nearest:
    return nearest(units.seen(state.metric, x), state.prototypes, state.competing)
