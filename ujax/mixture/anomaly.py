"""Anomaly scores: how improbable a row is, on average over Gaussian mixtures of many sizes.

    score(x) = -⟨log pₘ(z)⟩ₘ,    z = 2 asinh((x - median) / (2 scale))

The mixtures pₘ have 1, 2, 4, ... components, so there is no k to choose: the small ones know the
broad shape, and the large ones the gaps within it. A ridge shrinks every covariance, so that few
rows and tied values do no harm, and asinh keeps heavy tails from setting the scale. Each fold of
the rows is left out of one set of mixtures, and the threshold is a quantile of those held-out
scores.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ujax.core import validation
from ujax.core.readouts import rowwise
from ujax.mixture import ladder
from ujax.mixture.holes import check_columns, has_holes, readout
from ujax.numerics.sums import divide

_FOLDS = 4
_MOST_ROWS = 2**14  # That train one fold's mixtures.
_SURPRISE_ROWS = 256


class State(struct.PyTreeNode):
    mixtures: ladder.Ladder  # The pₘ, with a leading axis for the fold.
    centre: Array
    scale: Array
    usual: Array  # Each column's mean surprise given the others, and its mean surprise alone.
    threshold: Array

    @property
    def features(self) -> int:
        return len(self.centre)

    @property
    def dtype(self) -> np.dtype:
        return self.centre.dtype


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
    check_columns(data.x)
    rows, dtype, holes = np.asarray(data.x), data.x.dtype, has_holes(data.x)
    rate = float(validation.number("contamination", contamination, high=0.5))
    shrinkage = validation.number("ridge", ridge, dtype, positive=True)
    if len(rows) < _FOLDS:
        raise ValueError(f"x has {len(rows)} rows, but needs at least {_FOLDS}. Add rows.")

    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    order = rng.permutation(len(rows))
    folds = [order[fold::_FOLDS] for fold in range(_FOLDS)]
    centre, scale = _robust_scaling(rows)
    size = min(len(rows) - len(folds[0]), _MOST_ROWS)
    k = ladder.component_count(size, rows.shape[1])

    ladders = []
    for fold in range(_FOLDS):
        z = _warp(rows[np.delete(order, np.s_[fold::_FOLDS])[:size]], centre, scale)
        ladders.append(ladder.fit(z, rng.choice(size, k, replace=False), shrinkage, holes))
    mixtures = jax.tree.map(lambda *leaves: np.stack(leaves), *ladders)
    usual = _mean_surprises(mixtures, _warp(rows[order[:_SURPRISE_ROWS]], centre, scale))
    state = State(mixtures, centre, scale, usual, dtype.type(0))

    scores = np.empty(len(rows), dtype)
    for fold, held_out in enumerate(folds):
        alone = jax.tree.map(lambda leaf, fold=fold: leaf[fold : fold + 1], mixtures)
        scores[held_out] = score(state.replace(mixtures=alone), rows[held_out], holes)
    # The conformal rank: a fresh row exceeds it with probability at most `contamination`.
    rank = min(math.ceil((len(rows) + 1) * (1 - rate) - 1e-4), len(rows)) - 1
    threshold = np.partition(scores, rank)[rank]
    threshold += 1e-4 * (1 + abs(threshold))  # Rounding must not flag rows that tie with it.
    return jax.device_put((state.replace(threshold=threshold), History(scores, scores > threshold)))


@readout
def score(state: State, x: Any, holes: bool | None = None) -> Array:
    """How strange each row is, in nats. A NaN cell counts as an ordinary one."""
    log_prob = ladder.log_prob(state.mixtures, _warp(x, state.centre, state.scale), holes)
    return jnp.where(jnp.isnan(x), state.usual[:1], 0).sum(1) - log_prob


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
    surprises = ladder.surprises(state.mixtures, _warp(x, state.centre, state.scale))
    return jnp.where(jnp.isnan(x), 0, (surprises - state.usual[None]).mean(1))


@jax.jit
def _warp(x: Array, centre: Array, scale: Array) -> Array:
    largest = jnp.finfo(x.dtype).max
    return 2 * jnp.arcsinh(jnp.clip((x - centre[None]) / (2 * scale[None]), -largest, largest))


@jax.jit
def _mean_surprises(mixtures: ladder.Ladder, z: Array) -> Array:
    observed = ~jnp.isnan(z)[:, None]
    summed = jnp.where(observed, ladder.surprises(mixtures, z), 0).sum(0)
    return divide(summed, observed.sum(0, dtype=z.dtype))


def _robust_scaling(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and a scale that is the standard deviation for a Gaussian column."""

    def of_column(values: np.ndarray) -> tuple[float, float]:
        values = values[~np.isnan(values)]
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
        # Ties can close the range between the deciles, and a constant leaves no deviation either.
        scale = (high - low) / 2.563 or 1.253 * np.abs(values - median).mean()
        return median, scale or 1e-3 * (abs(median) or 1)

    centre, scale = np.array([of_column(column) for column in rows.T], rows.dtype).T
    return centre, scale
