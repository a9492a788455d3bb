"""k-means: each centre moves to the mean of the rows that are nearest to it.

    Nᵢ ← m Nᵢ + nᵢ,    wᵢ ← wᵢ + Σ (x - wᵢ) / Nᵢ

The sum runs over the rows that centre i wins, and nᵢ is their weight. m is ``memory``: 0 gives the
step of Lloyd (1982), "Least squares quantization in PCM", and 1 the running mean of MacQueen
(1967) and of mini-batch k-means. With ``metric="cosine"``, rows and centres have length 1.
"""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive import relocation, seeding, units
from ujax.competitive.units import Statistics
from ujax.core import validation
from ujax.core.batch import Batch, batch_update, unpack
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.readouts import rowwise, total
from ujax.numerics.nearest import Nearest, nearest
from ujax.numerics.sums import compensated_add, divide, normalize
from ujax.numerics.tiles import sum_tiles, tile_size

Metric = Literal["euclidean", "cosine"]
Empty = Literal["split", "keep"]

_STARTS = {"k-means++": seeding.plus_plus, "random": seeding.sample}


@struct.dataclass
class Hyper:
    memory: Array
    window: Array  # A batch lighter than this keeps enough memory to average over this weight.
    active: Array
    softness: Array


class State(units.Codebook):
    counts: Array  # Nᵢ
    residuals: tuple[Array, Array]  # What rounding has dropped from the prototypes and the counts.
    step: Array
    hyper: Hyper
    metric: Metric = struct.field(pytree_node=False)
    empty: Empty = struct.field(pytree_node=False)
    code: units.Code = struct.field(pytree_node=False)

    @property
    def competing(self) -> Array:
        """The mask of the active centres."""
        return units.first(self.hyper.active, len(self.prototypes))


class Info(NamedTuple):
    loss: Array  # The mean squared distance to the nearest centre, before the step.
    change: Array  # The share of the loss that moving the centres removed.
    empty: Array  # How many active centres had no rows.


def init(
    key: Array,
    x: Any,
    k: int,
    *,
    weight: Any = None,
    metric: Metric = "euclidean",
    start: Any = "k-means++",
    memory: ArrayLike | None = None,
    empty: Empty = "split",
    active: ArrayLike | None = None,
    code: units.Code = "one_hot",
    softness: ArrayLike = 1.0,
) -> State:
    """Place ``k`` centres for rows like ``x``.

    Args:
        key: Draws the start.
        x: Rows, or a `Batch`.
        k: The number of centres.
        weight: A weight a row.
        metric: "euclidean" or "cosine".
        start: "k-means++", "random" (rows), or an array of centres.
        memory: m. By default it is 0 for a batch as large as ``x``, and for a smaller one just
            enough to average over that many rows.
        empty: A centre with no rows will "split" the cluster of largest error, or "keep" its place.
        active: Use only this many centres. Unlike k, it can be swept.
        code: What `encode` gives: "one_hot", "soft" or "prototype".
        softness: The width of the soft code.
    """
    key, data, k = (
        validation.key(key),
        validation.dataset(x, weight=weight),
        validation.size("k", k),
    )
    validation.choice("metric", metric, Metric)
    validation.choice("empty", empty, Empty)
    validation.choice("code", code, units.Code)
    dtype = data.x.dtype
    if metric == "cosine":
        data = units.directions(data)
    if isinstance(start, str):
        validation.choice("start", start, _STARTS)
        seeding.check_enough_rows(k, len(data.x))
        prototypes = _STARTS[start](key, data, k)
    else:
        prototypes = seeding.given(start, k, data.x)
    mass = len(data.x) if data.weight is None else total(data.weight)
    hyper = Hyper(
        memory=validation.number("memory", 0 if memory is None else memory, dtype, high=1),
        window=validation.number("weight", mass if memory is None else 0, dtype),
        active=validation.number("active", k if active is None else active, "int32", low=1, high=k),
        softness=validation.number("softness", softness, dtype, positive=True),
    )
    residual, counts = jax.device_put((np.zeros(prototypes.shape, dtype), np.zeros(k, dtype)))
    return State(
        prototypes=normalize(prototypes) if metric == "cosine" else prototypes,
        counts=counts,
        residuals=(residual, counts),
        step=jax.device_put(np.int32(0)),
        hyper=hyper,
        metric=metric,
        empty=empty,
        code=code,
    )


@jax.jit
def statistics(state: State, batch: Any) -> Statistics:
    """Assign each row to its nearest centre, and sum nᵢ, Σ (x - wᵢ) and Σ |x - wᵢ|²."""

    def of_tile(x: Array, weight: Array) -> Statistics:
        if state.metric == "cosine":
            x, _, weight = unpack(units.directions(Batch(x, None, weight)), x.shape[1], x.dtype)
        winner = nearest(x, state.prototypes, state.competing).index
        return units.statistics(x, weight, winner, state.prototypes)

    x, _, weight = unpack(batch, state.features, state.dtype)
    return sum_tiles(of_tile, x, weight, tile_size(max(state.prototypes.shape)))


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Move each centre to its mean, and deal with the empty ones."""
    mass, (residual, count_residual) = stats.count.sum(), state.residuals
    unseen = jnp.where(mass < 0.999 * state.hyper.window, 1 - divide(mass, state.hyper.window), 0)
    memory = jnp.where(mass > 0, jnp.maximum(state.hyper.memory, unseen), 1)

    counts, count_residual = compensated_add(
        memory * state.counts, memory * count_residual, stats.count
    )
    move = divide(stats.deviation - stats.count[:, None] * residual, counts[:, None])
    prototypes, residual = compensated_add(state.prototypes, residual, move)

    empty = state.competing & (counts == 0)
    # A few mini-batches may miss a centre by chance.
    revive = empty & ((memory == 0) | (counts.sum() >= 10 * state.hyper.active))
    revive &= (state.empty == "split") & (stats.error.max() > 0)
    prototypes = relocation.split(prototypes, stats, revive, state.step)
    if state.metric == "cosine":
        prototypes = jnp.where(prototypes.any(1)[:, None], normalize(prototypes), state.prototypes)

    info = Info(
        loss=divide(stats.error.sum(), mass),
        change=jnp.where(revive.any(), 1, _gain(prototypes - state.prototypes, stats)),
        empty=empty.sum(),
    )
    residuals = residual, count_residual
    state = state.replace(prototypes=prototypes, counts=counts, residuals=residuals)
    return state.replace(step=state.step + 1), info


update = batch_update(statistics, apply)


def _gain(move: Array, stats: Statistics) -> Array:
    gain = stats.count * jnp.sum(move**2, axis=1)
    is_rounding = gain <= (64 * jnp.finfo(move.dtype).eps) ** 2 * stats.error
    return divide(jnp.sum(jnp.where(is_rounding, 0, gain)), stats.error.sum())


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
    return total(distortion(state, x), weight)


@rowwise()
def encode(state: State, x: Any) -> Array:
    """Each row in the state's ``code``, for a next layer."""
    x, winner = _inputs(state, x), _match(state, x).index
    softness = state.hyper.softness
    return units.encode(state.code, x, winner, state.prototypes, state.competing, softness)


def fit(
    key: Array,
    x: Any,
    k: int,
    *,
    weight: Any = None,
    start: Any = "k-means++",
    batch_size: int | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Cluster ``x``."""
    data = validation.dataset(x, weight=weight)
    loop = loop_options(options, converge if batch_size is None else train)
    state = init(key, data, k, start=start, **options)
    return converge(update, state, data, **{"tol": 0.0} | loop)


def _inputs(state: State, x: Array) -> Array:
    return normalize(x) if state.metric == "cosine" else x


def _match(state: State, x: Array) -> Nearest:
    return nearest(_inputs(state, x), state.prototypes, state.competing)
