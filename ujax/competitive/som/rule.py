"""The self-organising map: the winner and its neighbours move toward the input.

    online:     Δwᵢ = η f(i, winner) (x - wᵢ)
    batch map:  wᵢ ← Σ f(i, winner) x / Σ f(i, winner)

η is ``learning_rate``, and None gives the batch map. f is the ``neighborhood``, of width σ =
``sigma``. It falls with the distance between the two units on the lattice, not between their
weights. NaN cells are left out of distances and updates. With ``metric="cosine"``, rows and
prototypes have length 1. Kohonen (1982), "Self-organized formation of topologically correct feature
maps".
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from ujax.competitive import lattice as lattices
from ujax.competitive import units
from ujax.competitive.lattice import Lattice, Neighborhood
from ujax.competitive.som import sums
from ujax.competitive.som.sums import Statistics
from ujax.core import schedules
from ujax.core.batch import BatchRule, jitted, unpack
from ujax.core.schedules import Decay, Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.running import Mean
from ujax.numerics.sums import divide

_STARVED = 1e-15  # A share of the pull so small that its sums may have underflowed.
_FEW_ROWS = 4


class Hyper(Struct):
    learning_rate: Schedule | None
    sigma: Schedule
    memory: Array
    softness: Array


class State(units.Codebook):
    """``prototypes`` holds the wᵢ, units x features, row by row along the ``lattice``."""

    # The batch map's running Σ f, and what rounding has dropped from it and from the prototypes.
    past: tuple[Array, Array, Array] | None
    step: Array
    hyper: Hyper
    lattice: Lattice
    neighborhood: Neighborhood = static()
    code: units.Code = static()
    metric: units.Metric = static(default="euclidean")

    @property
    def takes_missing(self) -> bool:
        return True

    @property
    def sigma(self) -> Array:
        """σ at the next step."""
        return schedules.at(self.hyper.sigma, self.step)

    @property
    def is_settled(self) -> ArrayLike:
        """Whether σ is known to change no more."""
        sigma = self.hyper.sigma
        return self.step >= sigma.steps if isinstance(sigma, Decay) else not callable(sigma)


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the winner, before the step.
    change: Array  # The mean squared move as a share of the loss, or 1 while σ is still changing.


def neighborhood(state: State, winner: ArrayLike) -> Array:
    """f(i, winner) at the present σ, for every unit i along a new last axis."""
    return lattices.neighborhood(state.lattice, winner, state.sigma, state.neighborhood)


def inputs(state: State, batch: Any) -> tuple[Array, Array]:
    """The rows as they compete, and their weights. A row with no direction has none."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    if state.metric == "cosine":
        weight = weight * (abs(x) > 0).any(1)
    return sums.as_seen(state.metric, x), weight


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Find each row's winner, and sum x - wᵢ over the rows that each unit wins."""
    x, weight = inputs(state, batch)

    def by_winner(missing: bool) -> Statistics:
        won = sums.by_winner(state.prototypes, x, weight, missing)
        return won._replace(count=jnp.broadcast_to(won.count, won.deviation.shape))

    return lax.cond(jnp.isnan(x).any(), lambda: by_winner(True), lambda: by_winner(False))


def delta(stats: Statistics, learning_rate: Array) -> Array:
    """The online Δw. Missing cells make each feature's Σ f its own."""
    move = jax.vmap(units.online_move, (1, 1, None), 1)
    return move(stats.deviation[:, :, None], stats.count, learning_rate)[:, :, 0]


@jax.jit
def apply(state: State, won: Statistics) -> tuple[State, Info]:
    """Share each winner's sums with its neighbours, and move them all."""
    shape = state.lattice, state.sigma, state.neighborhood
    return _move(state, sums.spread(won, state.prototypes, *shape))


def _move(state: State, pull: Statistics) -> tuple[State, Info]:
    """Move each unit toward the mean of the rows that pull on it, or all the way there."""
    if state.past is None:
        assert state.hyper.learning_rate is not None
        rate = schedules.at(state.hyper.learning_rate, state.step)
        w, past = state.prototypes + delta(pull, rate), None
    else:
        count, count_residual, residual = state.past
        w, count, (residual, count_residual) = Mean(
            state.prototypes, count, (residual, count_residual)
        ).add(
            pull.deviation,
            pull.count,
            state.hyper.memory,
            divisor=lambda count: jnp.where(count > _STARVED * pull.weight, count, 0),
        )
        past = count, count_residual, residual
    w = sums.as_seen(state.metric, w)
    info = report(state, w, divide(pull.error, pull.weight))
    return state.replace(prototypes=w, past=past, step=state.step + 1), info


def report(state: State, moved: Array, loss: Array) -> Info:
    """The `Info` of a step from ``state`` to the ``moved`` prototypes."""
    change = divide(jnp.sum((moved - state.prototypes) ** 2) / len(moved), loss)
    return Info(loss, jnp.where(state.is_settled, change, 1))


class _Update(BatchRule):
    def __call__(self, state: State, batch: Any) -> tuple[State, Info]:
        x, weight = inputs(state, batch)
        if len(x) > _FEW_ROWS:
            return super().__call__(state, batch)
        shape = state.lattice, state.sigma, state.neighborhood
        return _move(state, sums.directly(state.prototypes, x, weight, *shape))


update = jitted(_Update(Partial(statistics), Partial(apply)))
