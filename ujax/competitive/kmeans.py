"""k-means: each centre moves to the mean of the rows that are nearest to it.

    Nᵢ ← m Nᵢ + nᵢ,    wᵢ ← wᵢ + Σ (x - wᵢ) / Nᵢ

The sum runs over the rows that centre i wins, and nᵢ is their weight. m is ``memory``: 0 gives the
step of Lloyd (1982), "Least squares quantization in PCM", and 1 the running mean of MacQueen
(1967) and of mini-batch k-means. With ``metric="cosine"``, rows and centres have length 1.
"""

import warnings
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ujax.competitive import bounds, relocation, seeding, selection, units
from ujax.competitive.units import Statistics
from ujax.core import attempts, validation
from ujax.core.batch import Batch, batch_update, remembered, unpack
from ujax.core.driver import History
from ujax.core.loops import converge, loop_options, train
from ujax.core.readouts import rowwise, summed, total
from ujax.core.rows import Rows
from ujax.core.struct import Struct, static
from ujax.numerics.contest import scratch
from ujax.numerics.nearest import Nearest, nearest
from ujax.numerics.sums import compensated_add, divide, normalize
from ujax.numerics.tiles import sum_tiles, tile_size

Metric = Literal["euclidean", "cosine"]
Empty = Literal["split", "keep"]

_STARTS = {"k-means++": seeding.plus_plus, "random": seeding.sample}


class Hyper(Struct):
    memory: Array
    window: Array  # A batch lighter than this keeps enough memory to average over this weight.
    active: Array
    softness: Array


class State(units.Codebook):
    """``prototypes`` holds the centres wᵢ, k x features, and ``counts`` the Nᵢ."""

    counts: Array  # Nᵢ
    residuals: tuple[Array, Array]  # What rounding has dropped from the prototypes and the counts.
    step: Array
    hyper: Hyper
    metric: Metric = static()
    empty: Empty = static()
    code: units.Code = static()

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
    key, k = validation.key(key), validation.size("k", k)
    data = validation.sample(x, weight=weight, least=4 * k)
    validation.choice("metric", metric, Metric)
    validation.choice("empty", empty, Empty)
    validation.choice("code", code, units.Code)
    dtype = data.x.dtype
    if metric == "cosine":
        data = units.directions(data)
    prototypes = seeding.prototypes(key, data, k, start, _STARTS)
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
    return sum_tiles(of_tile, x, weight, tile_size(scratch(*state.prototypes.shape)))


@jax.jit
def apply(state: State, stats: Statistics) -> tuple[State, Info]:
    """Move each centre to its mean, and deal with the empty ones."""
    if state.metric == "cosine":  # Normalising leaves equal directions a rounding apart.
        rounding = stats.count * (4 * jnp.finfo(state.dtype).eps) ** 2
        stats = stats._replace(error=jnp.where(stats.error > rounding, stats.error, 0))
    mass, (residual, count_residual) = stats.count.sum(), state.residuals
    memory = remembered(state.hyper.memory, mass, state.hyper.window)

    counts, count_residual = compensated_add(
        memory * state.counts, memory * count_residual, stats.count
    )
    move = divide(stats.deviation - stats.count[:, None] * residual, counts[:, None])
    prototypes, residual = compensated_add(state.prototypes, residual, move)

    empty = state.competing & (counts == 0)
    # A few mini-batches may miss a centre by chance.
    revive = empty & (
        (memory == 0) | (jnp.maximum(counts.sum(), state.step) >= 10 * state.hyper.active)
    )
    revive &= (state.empty == "split") & (stats.error.max() > 0)
    prototypes = relocation.revive(prototypes, stats, revive, state.step)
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


@jax.jit
def _apply_until_still(state: State, stats: Statistics) -> tuple[State, Info]:
    """`apply`, with scikit-learn's change: Σ |Δw|² over the columns' mean variance."""
    moved, info = apply(state, stats)
    move = jnp.sum((moved.prototypes - state.prototypes) ** 2)
    change = divide(move, units.variance(stats, state.prototypes) / state.features)
    # A change of 0 says that only rounding moved, and one of 1 that a centre was revived.
    return moved, info._replace(change=jnp.where(info.change % 1 == 0, info.change, change))


update = batch_update(statistics, apply)
_UPDATES = {"loss": update, "centres": batch_update(statistics, _apply_until_still)}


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
    return summed(distortion, state, x, weight)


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
    relocate: bool | None = None,
    restarts: int = 1,
    stop: Literal["loss", "centres"] = "loss",
    batch_size: int | None = None,
    **options: Any,
) -> tuple[State, History]:
    """Cluster ``x``: place the centres, relocate them out of local minima, then converge.

    The other options are those of `init` and of `ujax.converge`, or with ``batch_size`` those of
    `ujax.train`. The history is that of the last stage.

    Args:
        start: As in `init`. From an array, the fit is plain Lloyd until no centre moves.
        relocate: Whether to search for better minima. By default it does, unless given an array.
        restarts: Keep the best of this many starts.
        stop: ``tol`` bounds the share of the "loss" that a step removes or, as in scikit-learn,
            how far the "centres" move.
        batch_size: Finish with mini-batch steps, in place of Lloyd's.
    """
    key, data = validation.key(key), _dataset(x, weight, options)
    restarts, is_given = validation.size("restarts", restarts), not isinstance(start, str)
    validation.choice("stop", stop, _UPDATES)
    relocate = not is_given if relocate is None else relocate
    loop = loop_options(options, converge if batch_size is None else train)
    seeding.check_enough_rows(validation.size("k", k), len(data.x))
    if batch_size is None and options.keys() & {"epochs", "sampler"}:
        raise ValueError(
            "epochs and sampler are for mini-batches. Pass batch_size, or use max_steps."
        )
    if options.keys() & {"max_steps", "tol"}:
        raise ValueError("max_steps and tol are for full batches. With batch_size, use epochs.")
    few = _sample(data, k, options)

    def attempt(key: Array) -> State:
        state = init(key, few, k, start=start, **options)
        if not relocate and restarts == 1:
            return state
        place = state.prototypes, state.hyper.active, few, relocate, state.metric == "cosine"
        return state.replace(prototypes=relocation.search(key, *place))

    states = [attempt(start_key) for start_key in attempts.keys(key, restarts)]
    state = attempts.best(states, lambda state: statistics(state, few).error.sum())

    if batch_size is not None:
        if relocate or restarts > 1:  # Counts keep the first batch from undoing the search.
            state = update(state, few)[0]
        return train(update, state, data, key=key, batch_size=batch_size, **loop)
    loop.setdefault("tol", 1e-7 if relocate else 0.0)
    run = bounds.converge if bounds.pays(state, data) else converge
    state, history = run(_UPDATES[stop], state, data, **loop)
    _warn_if_too_few_rows(history)
    return state, history


def select_k(
    key: Array,
    x: Any,
    ks: Iterable[int],
    *,
    method: selection.Method = "elbow",
    weight: Any = None,
    **options: Any,
) -> selection.Selection:
    """Fit each of ``ks`` and choose one. The other options are those of `fit`.

    ``method`` is "elbow" (where the drops in inertia shrink most), "silhouette", or "cv" (held-out
    likelihood, the only one that can find a single cluster).
    """
    key, data = (
        validation.key(key),
        validation.dataset(x, weight=weight, mesh=options.pop("mesh", None)),
    )
    data = _dataset(validation.in_memory(data), None, options)

    def fit_masked(data: Batch, k: int, active: int) -> State:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "x has fewer distinct rows")
            return fit(key, data, k, active=active, **options)[0]

    return selection.select_k(fit_masked, key, data, ks, method)


def _dataset(x: Any, weight: Any, options: dict[str, Any]) -> Batch:
    data = validation.dataset(x, weight=weight, mesh=options.pop("mesh", None))
    if options.get("metric") != "cosine" or isinstance(data.x, Rows):
        return data
    data = units.directions(data)
    if not validation.is_traced(data) and not np.any(np.asarray(data.weight)):
        raise ValueError('Every row of x is zero, and has no direction. Use metric="euclidean".')
    return validation.dataset(data)


def _sample(data: Batch, k: int, options: dict[str, Any]) -> Batch:
    """The rows that the search for a start sees."""
    few = validation.sample(data, least=4 * k)
    return _dataset(few, None, options) if isinstance(data.x, Rows) else few


def _warn_if_too_few_rows(history: History) -> None:
    if not validation.is_traced(history):
        loss, empty = np.asarray(history.loss)[-1], np.asarray(history.empty)[-1]
        if loss == 0 and empty:
            message = f"x has fewer distinct rows than k, so {empty} of the centres have none."
            warnings.warn(message, stacklevel=3)


def _inputs(state: State, x: Array) -> Array:
    return normalize(x) if state.metric == "cosine" else x


def _match(state: State, x: Array) -> Nearest:
    return nearest(_inputs(state, x), state.prototypes, state.competing)
