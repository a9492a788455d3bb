"""What a trained map says about rows and about itself.

Results that have an entry a unit come in the lattice's shape, rows x columns. A row with no
observed cell, or under the cosine with no direction, has no winner and counts in no error or tally.
The weights of a `Batch` count in both.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.competitive import units
from ujax.competitive.som import sums
from ujax.competitive.som.rule import State
from ujax.core import cells, passes, targets, validation
from ujax.core.batch import Batch, unpack
from ujax.core.readouts import rowwise
from ujax.core.source import Source
from ujax.core.struct import Struct, static
from ujax.core.tracing import namespace
from ujax.core.validation import Data
from ujax.numerics.contest import squared_distance
from ujax.numerics.nearest import Nearest, nearest
from ujax.numerics.sums import divide, unit_sums
from ujax.numerics.tiles import sum_tiles


def predict(state: State, x: Data) -> Array:
    """Each row's winner, or -1. Unit i is at ``divmod(i, columns)`` on the lattice."""
    return _predict(state, x)


def encode(state: State, x: Data) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    return _encode(state, x)


@rowwise(missing=True)
def impute(state: State, x: Data) -> Array:
    """The rows, with each NaN cell taken from the winner. With no winner, from the mean unit."""
    winner, w = _match(state, x, missing=True).index, state.prototypes
    guess = jnp.where(winner[:, None] < 0, w.mean(0, keepdims=True), w[winner])
    if state.metric == "cosine":
        guess *= sums.length(x)
    return jnp.where(jnp.isnan(x), guess, x)


def quantization_error(state: State, x: Data) -> Array:
    """The mean distance, not squared, from a row to its winner."""
    tally = _tally(state, x)
    return _ratio(tally.distance.sum(), tally.mass.sum())


def topographic_error(state: State, x: Data) -> Array:
    """The share of rows whose best two units do not touch, by a side or a corner."""
    tally = _tally(state, x, second=True)
    return _ratio(tally.torn.sum(), tally.mass.sum())


def unit_errors(state: State, x: Data) -> tuple[Array, Array]:
    """The quantisation and the topographic error of each unit's rows. NaN where it has none."""
    tally = _tally(state, x, second=True)
    return _ratio(tally.distance, tally.mass), _ratio(tally.torn, tally.mass)


def hits(state: State, x: Data) -> Array:
    """How many rows each unit wins or, if they have weights, how much weight."""
    data = rows_for(state, x)
    tally = _tally(state, data)
    return cells.placed(tally.rows if data.weight is None else tally.mass)


@jax.jit
def u_matrix(state: State) -> Array:
    """Each unit's mean distance, in the data's space, to the units 1 away on the lattice."""
    edges, w = state.lattice.edges, state.prototypes
    length = jnp.repeat(jnp.sqrt(squared_distance(w[edges[:, 0]], w[edges[:, 1]])), 2)
    ends = jnp.asarray(edges.ravel())
    return divide(_by_unit(state, ends, length), _by_unit(state, ends, jnp.ones_like(length)))


@jax.jit
def component_planes(state: State) -> Array:
    """Each feature's weights over the lattice: features x rows x columns."""
    return state.prototypes.T.reshape(-1, state.lattice.rows, state.lattice.columns)


def unit_labels(state: State, x: Data, y: Any = None) -> Array:
    """The commonest class among each unit's rows, and the lowest in a tie.

    A unit that wins no labelled row takes the class of the nearest prototype that does, so
    ``unit_labels(...).ravel()[predict(state, new)]`` classifies any row.
    """
    data = validation.dataset(x, y, like=state)
    y, winner = targets.classes(data.y, len(data)), data.joined(np.asarray(predict(state, data)))
    voting = (y >= 0) & (winner >= 0)
    if not voting.any():
        raise ValueError("y labels only rows that are all NaN. Label some that hold values.")
    classes, y = np.unique(y[voting], return_inverse=True)
    votes = np.zeros((state.lattice.units, len(classes)))
    np.add.at(votes, (winner[voting], y), 1 if data.weight is None else data.weight[voting])
    return as_nearest(state, classes[votes.argmax(1)], votes.sum(1) > 0)


def as_nearest(state: State, labels: np.ndarray, known: np.ndarray) -> Array:
    """The units' labels on the lattice. One that is not ``known`` is its nearest prototype's."""
    stand_in = np.asarray(nearest(state.prototypes, state.prototypes, known).index)
    labels = np.where(known, labels, labels[stand_in]).astype(np.int32)
    return cells.placed(labels.reshape(state.lattice.rows, state.lattice.columns))


def _match(state: State, x: Array, missing: bool | None, second: bool = False) -> Nearest:
    seen = sums.as_seen(state.metric, x)
    found = nearest(seen, state.prototypes, second=second, missing=missing is not False)
    if state.metric == "euclidean" and missing is False:
        return found
    counts = (abs(x) > 0 if state.metric == "cosine" else ~jnp.isnan(x)).any(1)
    return found._replace(index=jnp.where(counts, found.index, -1))


@rowwise(missing=True, tell_nan="missing")
def _predict(state: State, x: Data, *, missing: bool | None = None) -> Array:
    return _match(state, x, missing).index


@rowwise(missing=True, tell_nan="missing")
def _encode(state: State, x: Data, *, missing: bool | None = None) -> Array:
    winner, x = _match(state, x, missing).index, sums.as_seen(state.metric, x)
    winner = winner if state.code == "one_hot" else jnp.maximum(winner, 0)
    softness = state.hyper.softness
    return units.encode(
        state.code, x, winner, state.prototypes, None, softness, missing is not False
    )


class _Tally(NamedTuple):
    """Sums over each unit's rows. All but the first are weighted."""

    rows: Any
    mass: Any
    distance: Any
    torn: Any  # Over those whose best two units do not touch.


class _Count(Struct):
    missing: bool = static()
    second: bool = static()

    @jax.jit
    def __call__(self, state: State, batch: Batch) -> _Tally:
        def of_tile(x: Array, weight: Array) -> _Tally:
            winner, squared, runner_up, _ = _match(state, x, self.missing, self.second)
            # The root's slope is infinite at 0, where a row lies on its prototype.
            distance = jnp.sqrt(jnp.where(squared > 0, squared, 1)) * (squared > 0)
            torn = 0 if runner_up is None else ~state.lattice.adjacent(winner, runner_up)
            terms = (weight > 0).astype(jnp.int32), weight, weight * distance, weight * torn
            return _Tally(*(_by_unit(state, winner, term) for term in terms))

        x, _, weight = unpack(batch, state.features, state.dtype)
        return sum_tiles(of_tile, x, weight, units.summed_rows(*state.prototypes.shape))


def rows_for(state: State, x: Data) -> Source:
    """Checked rows and their weights, without any targets."""
    return validation.dataset(x.replace(y=None) if isinstance(x, Batch | Source) else x, like=state)


def _tally(state: State, x: Data, second: bool = False) -> _Tally:
    data = rows_for(state, x)
    return passes.total(_Count(data.has_nan is not False, second), state, data)


def _by_unit(state: State, unit: Array, values: Array) -> Array:
    lattice = state.lattice
    return unit_sums(values, unit, lattice.units).reshape(lattice.rows, lattice.columns)


def _ratio(total: Any, mass: Any) -> Array:
    return cells.placed(total / namespace(mass).where(mass > 0, mass, mass.dtype.type(np.nan)))
