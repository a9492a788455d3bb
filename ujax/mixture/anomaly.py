"""Anomaly scores: how improbable a row is, on average over mixtures of many sizes.

    score(x) = -⟨log pₘ(z)⟩ₘ + λ Σⱼ log(1 + uⱼ²)

z is the row on a robust scale, drawn in by asinh so that heavy tails don't shape the fit. The
mixtures pₘ have 1, 2, 4, ... components, so there is no k to choose: the small ones know the broad
shape, and the large ones the gaps within it. A ridge shrinks every covariance, so that few rows and
tied values do no harm. uⱼ is column j in standard deviations from its median: that term counts
columns that are extreme together, which a mixture forgives when they are correlated. Each fold of
the rows is left out of one set of mixtures, and the threshold is a quantile of held-out scores.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ujax.core import limits, validation
from ujax.core.batch import Batch
from ujax.core.readouts import rowwise
from ujax.core.rows import Rows
from ujax.core.struct import Struct
from ujax.mixture import ladder
from ujax.mixture.holes import readout
from ujax.numerics.sums import divide

_FOLDS = 4
_MOST_ROWS = 2**14  # That train one fold's mixtures.
_SURPRISE_ROWS = 256
_BALANCE = 0.25  # λ gives the second term this share of the first's spread between the deciles.


class Columns(NamedTuple):
    median: Array
    scale: Array  # Robust, and equal to the standard deviation for a Gaussian column.
    spread: Array  # The standard deviation.
    extremity: Array  # The mean of log(1 + u²).


class State(Struct):
    """The mixtures and scales behind `score`, and the ``threshold`` of `predict`."""

    mixtures: ladder.Ladder  # The pₘ, with a leading axis for the fold.
    columns: Columns
    usual: Array  # Each column's mean surprise given the others, and its mean surprise alone.
    ridge: Array
    balance: Array  # λ
    threshold: Array

    @property
    def features(self) -> int:
        return len(self.columns.median)

    @property
    def dtype(self) -> np.dtype:
        return self.ridge.dtype


class History(NamedTuple):
    scores: Array  # Each training row's score from the mixtures that never saw it.
    outliers: Array  # Whether that is above the threshold.


def fit(
    key: Array, x: Any, *, contamination: float = 0.05, ridge: float = 0.03
) -> tuple[State, History]:
    """Learn what is normal from ``x``, which may have NaN cells and some outliers.

    Args:
        key: Draws the folds and the starts.
        x: Rows.
        contamination: The share of fresh rows like ``x`` that `predict` should flag.
        ridge: The variance added to each component, in units of the column's own.

    Returns:
        The state, and the held-out ``scores`` and ``outliers`` of the rows of ``x``. Use those to
        find the outliers in ``x`` itself: `score` is kinder to rows that it has learned.
    """
    key, data = validation.key(key), validation.dataset(x, missing=True)
    if validation.is_traced(key, data, contamination, ridge):
        raise ValueError("anomaly.fit cannot run under jit, vmap or sweep. Call it in a loop.")
    if data.weight is not None:
        raise ValueError("anomaly.fit takes no weights. Pass the rows alone.")
    if isinstance(data.x, Rows):
        return _fit_on_sample(key, data, contamination=contamination, ridge=ridge)
    validation.check_columns(data.x)
    rows, dtype, holes = np.asarray(data.x), data.x.dtype, validation.has_nan(data.x)
    rate = float(validation.number("contamination", contamination, high=0.5))
    shrinkage = validation.number("ridge", ridge, dtype, positive=True)
    if len(rows) < _FOLDS:
        raise ValueError(f"x has {len(rows)} rows, but needs at least {_FOLDS}. Add rows.")

    limits.check(f"Modelling {rows.shape[1]:,} columns", rows.shape[1] ** 2, dtype, copies=24)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    order = rng.permutation(len(rows))
    folds = [order[fold::_FOLDS] for fold in range(_FOLDS)]
    columns = Columns(*np.array([_measure(column) for column in rows.T], dtype).T)
    size = min(len(rows) - len(folds[0]), _MOST_ROWS)
    k = ladder.component_count(size, rows.shape[1])

    ladders = []
    for fold in range(_FOLDS):
        z = _warp(rows[np.delete(order, np.s_[fold::_FOLDS])[:size]], columns)
        ladders.append(ladder.fit(z, rng.choice(size, k, replace=False), shrinkage, holes))
    mixtures = jax.tree.map(lambda *leaves: np.stack(leaves), *ladders)
    usual = _mean_surprises(mixtures, _warp(rows[order[:_SURPRISE_ROWS]], columns))
    state = State(mixtures, columns, usual, shrinkage, *np.zeros(2, dtype))

    terms = np.empty((2, len(rows)), dtype)
    for fold, held_out in enumerate(folds):
        alone = jax.tree.map(lambda leaf, fold=fold: leaf[fold : fold + 1], mixtures)
        terms[:, held_out] = _held_out_terms(state.replace(mixtures=alone), rows[held_out], holes)
    joint_spread, marginal_spread = np.ptp(np.quantile(terms, [0.1, 0.9], axis=1), axis=0)
    balance = dtype.type(_BALANCE * joint_spread / marginal_spread if marginal_spread > 0.01 else 0)
    scores = terms[0] + balance * terms[1]
    # The conformal rank: a fresh row exceeds it with probability at most `contamination`.
    rank = min(math.ceil((len(rows) + 1) * (1 - rate) - 1e-4), len(rows)) - 1
    threshold = np.partition(scores, rank)[rank]
    threshold += 1e-4 * (1 + abs(threshold))  # Rounding must not flag rows that tie with it.
    state = state.replace(balance=balance, threshold=threshold)
    return jax.device_put((state, History(scores, scores > threshold)))


def _fit_on_sample(key: Array, data: Batch, **options: float) -> tuple[State, History]:
    """No mixture sees the rows outside the sample, so their ordinary scores are held out too."""
    chosen, first = data.x.sample(None, 0), data.x.before
    state, history = fit(key, validation.part(data, chosen), **options)
    scores = np.array(score(state, data.x))
    own = (first <= chosen) & (chosen < first + len(scores))
    scores[chosen[own] - first] = np.asarray(history.scores)[own]
    return state, History(*jax.device_put((scores, scores > np.asarray(state.threshold))))


def _terms(state: State, x: Any, holes: bool | None = None) -> tuple[Array, Array]:
    columns = state.columns
    joint = ladder.strangeness(state.mixtures, _warp(x, columns), state.ridge, holes)
    extremity = 2 * jnp.log(jnp.hypot(1, _standardise(x, columns.median, columns.spread)))
    return joint, jnp.where(jnp.isnan(x), columns.extremity[None], extremity).sum(1)


_held_out_terms = readout(_terms)


@readout
def score(state: State, x: Any, holes: bool | None = None) -> Array:
    """How strange each row is: higher is stranger. A NaN cell counts as an ordinary one."""
    joint, marginal = _terms(state, x, holes)
    return joint + state.balance * marginal


def predict(state: State, x: Any) -> Array:
    """True for each row whose `score` is above the threshold."""
    scores = score(state, x)
    if validation.is_traced(scores):
        return scores > state.threshold
    return jax.device_put(np.asarray(scores) > np.asarray(state.threshold))


@rowwise(missing=True)
def explain(state: State, x: Any) -> Array:
    """How much stranger than usual each cell is, in nats, and 0 for NaN.

    It is the mean of two surprises: the cell's given the rest of its row, which catches a broken
    relation, and the cell's alone, which catches columns that are extreme together.
    """
    surprises = ladder.surprises(state.mixtures, _warp(x, state.columns))
    return jnp.where(jnp.isnan(x), 0, (surprises - state.usual[None]).mean(1))


def _standardise(x: Array, centre: Array, scale: Array) -> Array:
    limit = jnp.finfo(x.dtype).max / 4
    return jnp.clip((x - centre[None]) / scale[None], -limit, limit)


@jax.jit
def _warp(x: Array, columns: Columns) -> Array:
    return 2 * jnp.arcsinh(_standardise(x, columns.median, columns.scale) / 2)


@jax.jit
def _mean_surprises(mixtures: ladder.Ladder, z: Array) -> Array:
    observed = ~jnp.isnan(z)[:, None]
    summed = jnp.where(observed, ladder.surprises(mixtures, z), 0).sum(0)
    return divide(summed, observed.sum(0, dtype=z.dtype))


def _measure(column: np.ndarray) -> tuple[float, ...]:
    """One column's entries in `Columns`."""
    values = column[~np.isnan(column)].astype(float)
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
    deviations = values - median
    # Ties can close the range between the deciles, and a constant leaves no deviation either.
    scale = (high - low) / 2.563 or 1.253 * np.abs(deviations).mean() or 1e-3 * (abs(median) or 1)
    spread = deviations.std() or scale
    return median, scale, spread, np.log1p((deviations / spread) ** 2).mean()
