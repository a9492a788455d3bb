"""What a trained map says about rows and about itself. `ujax.som` exports all of these.

Results that have an entry a unit come in the lattice's shape, rows x columns. A row with no
observed cell has no winner, and counts in no error or tally.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.competitive import units
from ujax.competitive.som_sums import has_missing
from ujax.core.classes import checked
from ujax.core.readouts import rowwise, total
from ujax.numerics.contest import squared_distance
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, unit_sums

if TYPE_CHECKING:
    from ujax.competitive.som import State


def predict(state: State, x: Any) -> Array:
    """Each row's winner, or -1. Unit i is at ``divmod(i, columns)`` on the lattice."""
    return _match(state, x).winner


def encode(state: State, x: Any) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    return _encode(state, x, missing=has_missing(x))


@rowwise(missing=True)
def impute(state: State, x: Any) -> Array:
    """The rows, with each NaN cell taken from the winner. With no winner, from the mean unit."""
    winner = nearest(x, state.prototypes, missing=True).index
    mean = state.prototypes.mean(0, keepdims=True)
    guess = jnp.where(jnp.isnan(x).all(1, keepdims=True), mean, state.prototypes[winner])
    return jnp.where(jnp.isnan(x), guess, x)


def quantization_error(state: State, x: Any) -> Array:
    """The mean distance, not squared, from a row to its winner."""
    match = _match(state, x)
    return total(match.distance) / total(match.counted)


def topographic_error(state: State, x: Any) -> Array:
    """The share of rows whose best two units do not touch, by a side or a corner."""
    match = _match(state, x, second=True)
    return total(match.torn) / total(match.counted)


def unit_errors(state: State, x: Any) -> tuple[Array, Array]:
    """The quantisation and the topographic error of each unit's rows. NaN where it has none."""
    match = _match(state, x, second=True)
    count = _tally(state, match.winner, match.counted)
    distance, torn = (_tally(state, match.winner, part) for part in (match.distance, match.torn))
    return distance / count, torn / count


def hits(state: State, x: Any) -> Array:
    """How many rows each unit wins."""
    winner = predict(state, x)
    return _tally(state, winner, jnp.ones_like(winner))


@jax.jit
def u_matrix(state: State) -> Array:
    """Each unit's mean distance, in the data's space, to the units 1 away on the lattice."""
    edges, w = state.lattice.edges, state.prototypes
    length = jnp.repeat(jnp.sqrt(squared_distance(w[edges[:, 0]], w[edges[:, 1]])), 2)
    ends = jnp.asarray(edges.ravel())
    return divide(_tally(state, ends, length), _tally(state, ends, jnp.ones_like(length)))


def component_planes(state: State) -> Array:
    """Each feature's weights over the lattice: features x rows x columns."""
    return state.prototypes.T.reshape(-1, state.lattice.rows, state.lattice.columns)


def unit_labels(state: State, x: Any, y: Any) -> Array:
    """The commonest class among each unit's rows, and the lowest in a tie.

    A unit that wins no labelled row takes the class of the nearest prototype that does, so
    ``unit_labels(...).ravel()[predict(state, new)]`` classifies any row.
    """
    winner = np.asarray(predict(state, x))
    y = checked(y, len(winner))
    voting = (y >= 0) & (winner >= 0)
    if not voting.any():
        raise ValueError("y labels only rows that are all NaN. Label some that hold values.")
    classes, y = np.unique(y[voting], return_inverse=True)
    votes = np.zeros((state.lattice.units, len(classes)), int)
    np.add.at(votes, (winner[voting], y), 1)
    voted = votes.any(axis=1)
    stand_in = nearest(state.prototypes, state.prototypes, jnp.asarray(voted)).index
    chosen = classes[votes.argmax(1)[np.where(voted, np.arange(len(votes)), stand_in)]]
    return jnp.asarray(chosen.reshape(state.lattice.rows, state.lattice.columns))


class _Match(NamedTuple):
    winner: Array
    counted: Array  # 1 for a row that has a winner.
    distance: Array
    torn: Array  # 1 where the best two do not touch.


def _match(state: State, x: Any, second: bool = False) -> _Match:
    return _match_rows(state, x, second=second, missing=has_missing(x))


@rowwise(missing=True, static=("second", "missing"))
def _match_rows(state: State, x: Any, *, second: bool, missing: bool) -> _Match:
    found = nearest(x, state.prototypes, second=second, missing=missing)
    counted = ~jnp.isnan(x).all(1) if missing else jnp.ones(len(x), bool)
    runner_up = found.index if found.second_index is None else found.second_index
    torn = counted & ~state.lattice.adjacent(found.index, runner_up)
    # The root's slope is infinite at 0, where a row lies on its prototype.
    distance = jnp.sqrt(jnp.where(found.distance > 0, found.distance, 1)) * (found.distance > 0)
    winner = jnp.where(counted, found.index, -1)
    return _Match(winner, counted.astype(x.dtype), distance, torn.astype(x.dtype))


@rowwise(missing=True, static=("missing",))
def _encode(state: State, x: Any, *, missing: bool) -> Array:
    winner, softness = nearest(x, state.prototypes, missing=missing).index, state.hyper.softness
    if missing and state.code == "one_hot":
        winner = jnp.where(jnp.isnan(x).all(1), -1, winner)
    return units.encode(state.code, x, winner, state.prototypes, None, softness, missing)


def _tally(state: State, unit: Array, values: Array) -> Array:
    lattice = state.lattice
    return unit_sums(values, unit, lattice.units).reshape(lattice.rows, lattice.columns)
