"""Winner-take-all learning: the unit nearest to the input moves toward it.

    Δwᵢ = η hᵢ (x - wᵢ),    hᵢ = 1 for the winner, and λ for the rest

η is ``learning_rate`` and λ is ``leak``. With ``metric="cosine"``, inputs and weights have length
1 and the largest wᵢ·x wins. Rumelhart and Zipser (1985), "Feature discovery by competitive
learning".

A unit that never wins never learns. Besides the leak there are two remedies:

- A conscience (DeSieno 1988) adds C s² pᵢ to each squared distance. C is ``conscience``, s² the
  data's total variance, and pᵢ the unit's recent share of wins.
- The last ``reserve`` units sit out until an input is farther than ``vigilance`` from all the
  others. The next of them then takes its place on that input.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ujax.competitive import units
from ujax.core import schedules
from ujax.core.batch import unpack
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.nearest import nearest
from ujax.numerics.sums import divide, dot, normalize, unit_sums

_RECENT_WINS = 100  # The conscience remembers about this many rows a unit.


class Hyper(Struct):
    learning_rate: Schedule
    leak: Schedule
    conscience: Schedule
    vigilance: Array
    active: Array
    softness: Array


class State(units.Codebook):
    """``prototypes`` holds the wᵢ, k x features, and ``frequency`` the pᵢ."""

    has_won: Array
    frequency: Array  # pᵢ
    variance: Array  # s²
    reserve: Array  # How many units are still held back.
    step: Array
    hyper: Hyper
    metric: units.Metric = static()
    code: units.Code = static()

    @property
    def competing(self) -> Array:
        """The mask of the units that are active and not in reserve."""
        return units.first(self.hyper.active - self.reserve, len(self.prototypes))


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the winner, before the step.
    dead: Array  # How many competing units have never won.


def delta(
    prototypes: Array, x: Array, weight: Array, winner: Array, learning_rate: Array, leak: Array
) -> Array:
    """Δw for each unit, given each row's winner."""
    won = units.statistics(x, weight, winner, prototypes)
    mean = divide(dot(weight, x), weight.sum())
    toward_all = weight.sum() * (mean[None] - prototypes)
    deviation = (1 - leak) * won.deviation + leak * toward_all
    count = (1 - leak) * won.count + leak * weight.sum()
    return units.online_move(deviation, count, learning_rate)


@jax.jit
def update(state: State, batch: Any) -> tuple[State, Info]:
    """One step. A batch of one row is the textbook's."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    x, weight = units.inputs(state.metric, x, weight)
    hyper, k = state.hyper, len(state.prototypes)
    rate, leak, conscience = (
        schedules.at(schedule, state.step)
        for schedule in (hyper.learning_rate, hyper.leak, hyper.conscience)
    )

    state = lax.cond(state.reserve > 0, _recruit, lambda state, *_: state, state, x, weight)
    handicap = conscience * state.variance * state.frequency
    winner, distance, *_ = nearest(x, state.prototypes, state.competing, bias=handicap)
    moved = state.prototypes + delta(state.prototypes, x, weight, winner, rate, leak)
    moved = moved if state.metric == "euclidean" else normalize(moved)

    won = unit_sums(weight, winner, k)
    recent = jnp.maximum(_RECENT_WINS * hyper.active, weight.sum())
    state = state.replace(
        prototypes=jnp.where(state.competing[:, None], moved, state.prototypes),
        has_won=state.has_won | (won > 0),
        frequency=state.frequency + (won - weight.sum() * state.frequency) / recent,
        step=state.step + 1,
    )
    dead = jnp.sum(state.competing & ~state.has_won)
    return state, Info(divide(dot(weight, distance), weight.sum()), dead)


def _recruit(state: State, x: Array, weight: Array) -> State:
    """Put the next reserved unit on the batch's strangest row, if that is strange enough."""
    distance = jnp.where(weight > 0, nearest(x, state.prototypes, state.competing).distance, 0)
    recruit = distance.max() > state.hyper.vigilance**2
    placed = state.prototypes.at[state.hyper.active - state.reserve].set(x[distance.argmax()])
    return state.replace(
        prototypes=jnp.where(recruit, placed, state.prototypes), reserve=state.reserve - recruit
    )
