"""The self-organising map: the winner and its neighbours move toward the input.

    online:     Δwᵢ = η f(i, winner) (x - wᵢ)
    batch map:  wᵢ ← Σ f(i, winner) x / Σ f(i, winner)

η is ``learning_rate``, and None gives the batch map. f is the ``neighborhood``, of width σ =
``sigma``. It falls with the distance between the two units on the lattice, not between their
weights. NaN cells are left out of distances and updates. Kohonen (1982), "Self-organized formation
of topologically correct feature maps".
"""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ujax.competitive import lattice as lattices
from ujax.competitive import seeding, som_start, som_sums, units
from ujax.competitive.lattice import Lattice, Layout, Neighborhood
from ujax.competitive.parts import sum_sample
from ujax.competitive.som_readouts import component_planes as component_planes
from ujax.competitive.som_readouts import encode as encode
from ujax.competitive.som_readouts import hits as hits
from ujax.competitive.som_readouts import impute as impute
from ujax.competitive.som_readouts import predict as predict
from ujax.competitive.som_readouts import quantization_error as quantization_error
from ujax.competitive.som_readouts import topographic_error as topographic_error
from ujax.competitive.som_readouts import u_matrix as u_matrix
from ujax.competitive.som_readouts import unit_errors as unit_errors
from ujax.competitive.som_readouts import unit_labels as unit_labels
from ujax.competitive.som_sums import Statistics
from ujax.core import limits, schedules, validation
from ujax.core.batch import Batch, batch_update, unpack
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.rows import Rows
from ujax.core.schedules import Decay, Schedule
from ujax.core.struct import Struct, static
from ujax.numerics import sequential
from ujax.numerics.sums import compensated_add, divide

_STARTS = {"pca": som_start.pca, "sample": som_start.sample}
_BATCH_MAP_STEPS = 24
_ROWS_A_CELL = 4  # A sampled step reads this many rows for each σ x σ of the lattice.
_LEAST_SAMPLE, _MOST_PARTS = 512, 16
_STARVED = 1e-15  # A share of the pull so small that its sums may have underflowed.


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

    takes_missing: ClassVar[bool] = True

    @property
    def sigma(self) -> Array:
        """σ at the next step."""
        return schedules.at(self.hyper.sigma, self.step)


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the winner, before the step.
    change: Array  # The mean squared move as a share of the loss, or 1 while σ is still changing.


def init(
    key: Array,
    x: Any,
    grid: int | tuple[int, ...],
    *,
    lattice: Layout = "rectangular",
    periodic: bool = False,
    neighborhood: Neighborhood = "gaussian",
    sigma: Schedule | None = None,
    learning_rate: Schedule | None = (0.5, 0.01),
    steps: int | None = None,
    start: Any = "pca",
    memory: ArrayLike = 0.0,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Lay out a map for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        grid: (rows, columns) for a sheet, or a length for a chain.
        lattice: "rectangular" or "hexagonal".
        periodic: Join opposite edges, making a torus or a ring.
        neighborhood: "gaussian", or "bubble", which is 1 within a radius of σ.
        sigma: σ in lattice units: a number, a schedule, or a pair (first, last). By default it
            shrinks from a quarter of the longer side (half, for a bubble) to 1, or less on a side
            under 8.
        learning_rate: η, given likewise. None makes `update` the batch map's step.
        steps: How many updates a pair takes to get from first to last: by default 1000, or 24 for
            the batch map. η falls linearly, and σ as 1/t or, in the batch map, exponentially.
        start: "pca", "sample" (rows), or an array, units x features.
        memory: The weight that the batch map keeps on past batches, from 0 to 1.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, data = validation.key(key), validation.sample(x, missing=True)
    sheet, dtype = lattices.make(grid, lattice, periodic), data.x.dtype
    numbers = sheet.units * (data.x.shape[1] + 4)
    limits.check(f"A grid of {sheet.units:,} units", numbers, dtype, copies=24)
    validation.choice("neighborhood", neighborhood, Neighborhood)
    validation.choice("code", code, units.Code)
    if isinstance(start, str):
        validation.choice("start", start, _STARTS)
        validation.check_columns(data.x)
        prototypes = _STARTS[start](key, data, sheet, som_sums.has_missing(data.x))
    else:
        prototypes = seeding.given(start, sheet.units, data.x)

    online = learning_rate is not None
    if not (validation.is_traced(memory) or not online or memory == 0):
        raise ValueError("memory belongs to the batch map. Pass learning_rate=None with it.")
    steps = (1000 if online else _BATCH_MAP_STEPS) if steps is None else steps
    if sigma is None:
        side = max(sheet.rows, sheet.columns)
        sigma = side / (4 if neighborhood == "gaussian" else 2), min(1, side / 8)

    def schedule(name: str, value: Schedule, shape: schedules.Shape) -> Schedule:
        if isinstance(value, tuple) and len(value) == 2:
            first, last = (validation.number(name, end) for end in value)
            span = max(validation.size("steps", steps) - 1, 1)
            value = schedules.decay(first, last, span, shape=shape)
        return schedules.cast(name, value, dtype)

    hyper = Hyper(
        learning_rate=schedule("learning_rate", learning_rate, "linear") if online else None,
        sigma=schedule("sigma", sigma, "inverse" if online else "exponential"),
        memory=validation.number("memory", memory, dtype, high=1),
        softness=validation.number("softness", softness, dtype, positive=True),
    )
    past = None if online else (jax.device_put(np.zeros(prototypes.shape, dtype)),) * 3
    return State(prototypes, past, jax.device_put(np.int32(0)), hyper, sheet, neighborhood, code)


def neighborhood(state: State, winner: ArrayLike) -> Array:
    """f(i, winner) at the present σ, for every unit i along a new last axis."""
    return lattices.neighborhood(state.lattice, winner, state.sigma, state.neighborhood)


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Find each row's winner, and sum f (x - wᵢ) and f for each unit."""
    x, _, weight = unpack(batch, state.features, state.dtype)
    shape = state.lattice, state.sigma, state.neighborhood
    return som_sums.gather(state.prototypes, x, weight, *shape)


def delta(stats: Statistics, learning_rate: Array) -> Array:
    """The online Δw. Missing cells make each feature's Σ f its own."""
    move = jax.vmap(units.online_move, (1, 1, None), 1)
    return move(stats.deviation[:, :, None], stats.count, learning_rate)[:, :, 0]


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Move each unit toward the mean of the rows that pull on it, or all the way there."""
    if state.past is None:
        move = delta(stats, schedules.at(state.hyper.learning_rate, state.step))
        moved = state.replace(prototypes=state.prototypes + move)
    else:
        memory, (count, count_residual, residual) = state.hyper.memory, state.past
        count, count_residual = compensated_add(
            memory * count, memory * count_residual, stats.count
        )
        fed = jnp.where(count > _STARVED * stats.weight, count, 0)
        move = divide(stats.deviation - stats.count * residual, fed)
        prototypes, residual = compensated_add(state.prototypes, residual, move)
        moved = state.replace(prototypes=prototypes, past=(count, count_residual, residual))
    info = _info(state, move, divide(stats.error, stats.weight))
    return moved.replace(step=state.step + 1), info


update = batch_update(statistics, apply)


@partial(jax.jit, static_argnames="missing")
def update_by_row(state: State, batch: Any, missing: bool = True) -> tuple[State, Info]:
    """An online `update` for each row in turn, many times faster than a loop over it.

    ``missing=False`` promises that no cell is NaN, which saves a little more.
    """
    if state.hyper.learning_rate is None:
        raise ValueError("learning_rate is None, so this is a batch map. Use som.update.")
    x, _, weight = unpack(batch, state.features, state.dtype)
    steps = sequential.steps(state.step, weight)
    rate, sigma = (
        jax.vmap(lambda step, value=value: schedules.at(value, step))(steps[:-1])
        for value in (state.hyper.learning_rate, state.hyper.sigma)
    )

    def learn(w: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        x, rate, sigma = row
        winner, distance = sequential.smallest(sequential.squared_distances(w, x, missing))
        f = lattices.neighborhood(state.lattice, winner, sigma, state.neighborhood)
        return w + jnp.minimum(rate * f, 1)[None] * sequential.differences(w, x, missing), distance

    w, distance = lax.scan(learn, state.prototypes.T, (x, rate * weight, sigma))
    info = _info(state, w.T - state.prototypes, divide(jnp.sum(weight * distance), weight.sum()))
    return state.replace(prototypes=w.T, step=steps[-1]), info


def fit(
    key: Array,
    x: Any,
    grid: int | tuple[int, ...],
    *,
    weight: Any = None,
    sigma: Schedule | None = None,
    learning_rate: Schedule | None = None,
    start: Any = "pca",
    epochs: int | None = None,
    batch_size: Any = "auto",
    **options: Any,
) -> tuple[State, History]:
    """Train a map. The other options are those of `init`, and of `ujax.converge` or `ujax.train`.

    ``batch_size=None`` fits the batch map, in 24 epochs, and a number fits the online rule. By
    default it is 1 if there is a ``learning_rate``, and None if not. Pairs (first, last) span the
    whole run, and the online η falls from 0.5 to 0 by default.

    A wide neighbourhood averages over many rows, so while the default σ or a pair shrinks, the
    batch map reads only a sample. Its last epoch reads every row, and so do all of them when
    ``start`` is an array.
    """
    data = validation.dataset(x, weight=weight, missing=True, mesh=options.pop("mesh", None))
    rows, cells = len(data.x), lattices.make(grid).units
    if isinstance(batch_size, str) and batch_size == "auto":
        batch_size = None if learning_rate is None else 1
    if "steps" in options:
        raise ValueError("fit sets steps itself, to span the run. Pass epochs instead.")
    options |= {"sigma": sigma, "start": start}
    epochs = None if epochs is None else validation.size("epochs", epochs)

    if batch_size is None:
        loop = loop_options(options, converge)
        steps = epochs or loop.get("max_steps", _BATCH_MAP_STEPS)
        state = init(key, data, grid, learning_rate=learning_rate, steps=steps, **options)
        shrinks = steps > 1 and (sigma is None or isinstance(sigma, tuple))
        sampled = shrinks and isinstance(start, str) and data.weight is None
        loop = {"max_steps": steps, "tol": 0.0, **loop}
        if not isinstance(data.x, Rows):
            return converge(_FullStep(som_sums.has_missing(data.x), sampled), state, data, **loop)
        if sampled and 1 < steps <= loop["max_steps"] and "monitor" not in loop:
            few = validation.sample(data, missing=True)
            early = _FullStep(som_sums.has_missing(few.x), sampled)
            state, _ = converge(early, state, few, max_steps=steps - 1, tol=0.0)
            loop["max_steps"] -= steps - 1
        return converge(update, state, data, **loop)

    size, loop = validation.size("batch_size", batch_size), loop_options(options, train)
    steps = math.ceil(rows / size)
    epochs = epochs or max(2, math.ceil(100 * cells / rows), math.ceil(500 / steps))
    rate = (0.5, 0.0) if learning_rate is None else learning_rate
    state = init(key, data, grid, learning_rate=rate, steps=epochs * steps, **options)
    by_row = update_by_row if som_sums.has_missing(data.x) else _update_by_complete_row
    step, size = (by_row, sequential.block(rows)) if size == 1 else (update, size)
    return train(step, state, data, key=key, epochs=epochs, batch_size=size, **loop)


def _update_by_complete_row(state: State, batch: Batch) -> tuple[State, Info]:
    return update_by_row(state, batch, missing=False)


class _FullStep(Struct):
    """`update` on data that is known beforehand, which a sample may stand for while σ shrinks."""

    missing: bool = static()
    sampled: bool = static()

    def __call__(self, state: State, data: Batch) -> tuple[State, Info]:
        x, _, weight = unpack(data, state.features, state.dtype)
        w, sheet = state.prototypes, state.lattice
        by_winner = partial(som_sums.by_winner, w, missing=self.missing)
        parts = min(len(x) // _LEAST_SAMPLE, _MOST_PARTS)
        if self.sampled and parts > 1:
            width = state.sigma if state.neighborhood == "gaussian" else state.sigma / 2
            cell = width if min(sheet.rows, sheet.columns) == 1 else width**2
            rows = jnp.where(_settled(state), len(x), _ROWS_A_CELL * sheet.units / cell)
            won = sum_sample(by_winner, x, weight, parts=parts, rows=rows, step=state.step)
        else:
            won = by_winner(x, weight)
        return apply(state, som_sums.spread(won, w, sheet, state.sigma, state.neighborhood))


def _settled(state: State) -> ArrayLike:
    """Whether σ is known to change no more."""
    sigma = state.hyper.sigma
    return state.step >= sigma.steps if isinstance(sigma, Decay) else not callable(sigma)


def _info(state: State, move: Array, loss: Array) -> Info:
    change = divide(jnp.sum(move**2) / len(move), loss)
    return Info(loss, jnp.where(_settled(state), change, 1))
