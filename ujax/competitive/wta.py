"""Winner-take-all learning: the unit nearest to the input moves toward it.

    Δwᵢ = η hᵢ (x - wᵢ),    hᵢ = 1 for the winner, and λ for the rest

η is ``learning_rate`` and λ is ``leak``. With ``metric="dot"``, inputs and weights have length 1
and the largest wᵢ·x wins. Rumelhart and Zipser (1985), "Feature discovery by competitive learning".

A unit that never wins never learns. Besides the leak there are two remedies:

- A conscience (DeSieno 1988) adds C s² pᵢ to each squared distance. C is ``conscience``, s² the
  data's total variance, and pᵢ the unit's recent share of wins.
- The last ``reserve`` units sit out until an input is farther than ``vigilance`` from all the
  others. The next of them then takes its place on that input.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.competitive import seeding, units
from ujax.core import sampling, schedules, validation
from ujax.core.batch import Batch, unpack
from ujax.core.driver import History
from ujax.core.loops import loop_options, train
from ujax.core.readouts import rowwise, summed
from ujax.core.schedules import Schedule
from ujax.core.struct import Struct, static
from ujax.numerics.nearest import Nearest, nearest
from ujax.numerics.sums import divide, dot, moments, normalize, unit_sums

Metric = Literal["euclidean", "dot"]

_STARTS = {"sample": seeding.sample, "random": seeding.gaussian, "k-means++": seeding.plus_plus}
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
    metric: Metric = static()
    code: units.Code = static()

    @property
    def competing(self) -> Array:
        """The mask of the units that are active and not in reserve."""
        return units.first(self.hyper.active - self.reserve, len(self.prototypes))


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the winner, before the step.
    dead: Array  # How many competing units have never won.


def init(
    key: Array,
    x: Any,
    k: int,
    *,
    learning_rate: Schedule = 0.05,
    leak: Schedule = 0.0,
    conscience: Schedule = 0.0,
    reserve: ArrayLike = 0,
    vigilance: ArrayLike | None = None,
    metric: Metric = "euclidean",
    start: Any = "sample",
    active: ArrayLike | None = None,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Make ``k`` units for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of units.
        learning_rate: η, a number or a schedule.
        leak: λ, from 0 to 1. Try 0.01, fading, since a leak pulls every unit to the mean.
        conscience: C. Try 10.
        reserve: How many units are held back at first.
        vigilance: The distance that recruits one. By default it is s.
        metric: "euclidean", or "dot".
        start: "sample" (rows), "random" (points with the data's spread), "k-means++" or an array.
        active: Use only this many units. Unlike k, it can be swept.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, k = validation.key(key), validation.size("k", k)
    data = validation.sample(x, least=4 * k)
    validation.choice("metric", metric, Metric)
    validation.choice("code", code, units.Code)
    dtype = data.x.dtype
    if metric == "dot":
        data = units.directions(data)
    prototypes = seeding.prototypes(key, data, k, start, _STARTS)
    variance, spread = _spread(data)
    most = k if active is None or validation.is_traced(active) else active
    hyper = Hyper(
        learning_rate=schedules.cast("learning_rate", learning_rate, dtype),
        leak=schedules.cast("leak", leak, dtype, high=1),
        conscience=schedules.cast("conscience", conscience, dtype),
        vigilance=spread if vigilance is None else validation.number("vigilance", vigilance, dtype),
        active=validation.number("active", k if active is None else active, "int32", low=1, high=k),
        softness=validation.number("softness", softness, dtype, positive=True),
    )
    return State(
        prototypes=normalize(prototypes) if metric == "dot" else prototypes,
        has_won=jax.device_put(np.zeros(k, bool)),
        frequency=jax.device_put(np.zeros(k, dtype)),
        variance=variance,
        reserve=validation.number("reserve", reserve, "int32", high=most - 1),  # type: ignore[operator,arg-type]
        step=jax.device_put(np.int32(0)),
        hyper=hyper,
        metric=metric,
        code=code,
    )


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
    if state.metric == "dot":
        batch = units.directions(Batch(*unpack(batch, state.features, state.dtype)))
    x, _, weight = unpack(batch, state.features, state.dtype)
    hyper, k = state.hyper, len(state.prototypes)
    rate, leak, conscience = (
        schedules.at(schedule, state.step)
        for schedule in (hyper.learning_rate, hyper.leak, hyper.conscience)
    )

    state = lax.cond(state.reserve > 0, _recruit, lambda state, *_: state, state, x, weight)
    handicap = conscience * state.variance * state.frequency
    winner, distance, *_ = nearest(x, state.prototypes, state.competing, bias=handicap)
    moved = state.prototypes + delta(state.prototypes, x, weight, winner, rate, leak)
    moved = normalize(moved) if state.metric == "dot" else moved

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


@rowwise()
def predict(state: State, x: Any) -> Array:
    """Each row's winner. The conscience acts only in training."""
    return _match(state, x).index


@rowwise()
def activity(state: State, x: Any) -> Array:
    """The units' outputs, rows x units: 1 for the winner and 0 for the rest."""
    return units.activity(_match(state, x).index, len(state.prototypes), state.dtype)


@rowwise()
def encode(state: State, x: Any) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    x, winner = _inputs(state, x), _match(state, x).index
    softness = state.hyper.softness
    return units.encode(state.code, x, winner, state.prototypes, state.competing, softness)


@rowwise()
def distortion(state: State, x: Any) -> Array:
    """Each row's squared distance to its winner."""
    return _match(state, x).distance


def inertia(state: State, x: Any, weight: Any = None) -> Array:
    """The weighted sum of squared distances to the winners."""
    return summed(distortion, state, x, weight)


def dead_units(state: State, x: Any) -> Array:
    """How many of the competing units win no row of ``x``."""
    return jnp.sum(state.competing.at[predict(state, x)].set(False))


def fit(
    key: Array,
    x: Any,
    k: int,
    *,
    learning_rate: Schedule | None = None,
    start: Any = "k-means++",
    epochs: int | None = None,
    batch_size: int | None = 32,
    **options: Any,
) -> tuple[State, History]:
    """Train ``k`` units. The other options are those of `init` and of `ujax.train`.

    By default it runs 10 epochs, or the whole epochs that bring it within 500 to 50,000 steps, and
    η falls from 0.1 to 0.001.
    """
    key, data = validation.key(key), validation.dataset(x, mesh=options.pop("mesh", None))
    rows = len(data.x)
    usual = sampling.bounded_steps(rows, batch_size, epochs=10, most=50_000)
    epochs, steps = sampling.length(rows, batch_size, epochs, usual)
    if learning_rate is None:
        learning_rate = schedules.decay(0.1, 0.001, steps)
    loop = loop_options(options, train)
    state = init(key, data, k, learning_rate=learning_rate, start=start, **options)
    return train(update, state, data, key=key, epochs=epochs, batch_size=batch_size, **loop)


def _inputs(state: State, x: Array) -> Array:
    return normalize(x) if state.metric == "dot" else x


def _match(state: State, x: Array) -> Nearest:
    return nearest(_inputs(state, x), state.prototypes, state.competing)


@jax.jit
def _spread(data: Batch) -> tuple[Array, Array]:
    x, _, weight = unpack(data, data.x.shape[1], data.x.dtype)
    variance = moments(x, weight)[1].sum()
    return variance, jnp.sqrt(variance)
