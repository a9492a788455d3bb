"""Fit a ladder of mixtures for each fold, and set the threshold by the held-out rows' scores."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from ujax.core import cells, cores, fitting, limits, validation
from ujax.core.batch import Batch, padded
from ujax.core.readouts import rowwise
from ujax.core.selection import row_hashes
from ujax.core.tracing import NotTraceable, is_traced
from ujax.core.validation import Data
from ujax.mixture.anomaly import copies, ladder
from ujax.mixture.anomaly.rule import Columns, State, terms, warp
from ujax.numerics import noise, scales
from ujax.numerics.sums import divide

_FOLDS = 4
_TRAINED = 1 - 1 / _FOLDS
_MOST_ROWS = 2**14  # That train one fold's mixtures.
_SURPRISE_ROWS = 256
_CONTAMINATION = 0.05
_BALANCE = 0.25  # λ gives the second term this share of the first's spread between the deciles.

_terms = rowwise(missing=True, tell_nan="has_nan")(terms)


class History(NamedTuple):
    scores: Array  # Each training row's score from the mixtures that never saw it.
    outliers: Array  # Whether that is above the threshold.


@fitting.entry()
def fit(
    key: Array,
    x: Data,
    *,
    weight: Any = None,
    contamination: float | Literal["auto"] = _CONTAMINATION,
    ridge: float = 0.03,
    mesh: Mesh | None = None,
) -> tuple[State, History]:
    """Learn what is normal from ``x``, which may have NaN cells and some outliers.

    Args:
        key: Draws the folds and the starts.
        x: Rows, or a `Batch`.
        weight: A weight a row. One of 0 leaves the row out, and its held-out score is NaN.
        contamination: The share of fresh rows like ``x`` that `predict` should flag. "auto",
            scikit-learn's default, is ours.
        ridge: The variance added to each component, in units of the column's own.
        mesh: Each host passes its own rows, and gets their history and the same state.

    Returns:
        The state, and the held-out ``scores`` and ``outliers`` of the rows of ``x``. Use those to
        find the outliers in ``x`` itself: `score` is kinder to rows that it has learned.
    """
    key, data = validation.key(key), validation.dataset(x, weight=weight, missing=True, mesh=mesh)
    if is_traced(key, data, contamination, ridge):
        raise NotTraceable("anomaly.fit cannot run under jit or vmap. Use ujax.sweep, or a loop.")
    data, dtype = data.replace(y=None), data.dtype
    is_auto = isinstance(contamination, str) and contamination == "auto"
    rate = validation.scalar(
        "contamination", _CONTAMINATION if is_auto else contamination, high=0.5
    )
    ridge = validation.scalar("ridge", ridge, dtype, positive=True)
    if len(data) < _FOLDS:
        raise ValueError(f"x has {len(data)} rows, but needs at least {_FOLDS}. Add rows.")
    limits.check(f"Modelling {data.features:,} columns", data.features**2, dtype, copies=24)
    data.check_columns()

    hashes, rng = row_hashes(key, data), np.random.default_rng(noise.seed(key))
    chosen = data.sample_indices(most=int(_MOST_ROWS / _TRAINED))
    few = data.take(chosen)
    known, first, copy_of, count = np.unique(
        hashes[chosen], return_index=True, return_inverse=True, return_counts=True
    )
    # The distinct rows, in an order that is random but does not depend on that of x.
    rows, mass = few.x[first], np.bincount(copy_of, few.weight).astype(float)
    columns = _measure(few.x, few.weight)
    z = warp(rows.astype(float), columns).astype(dtype)
    repeats, group = copies.recurring(z, mass, count, rng), copies.groups(z, rng)
    fold = (group if group.max() >= _FOLDS - 1 else np.arange(len(z))) % _FOLDS
    draws = len(np.unique(group[repeats == 0])) + repeats.sum()  # How many were independent.

    state = State(None, columns, None, ridge, *np.zeros(2, dtype), header=data.header)
    k = ladder.component_count(int(min(draws * _TRAINED, _MOST_ROWS)), data.features)
    waits, has_nan = rng.exponential(size=(_FOLDS, len(z))) / mass, bool(np.isnan(z).any())
    parts = np.empty((2, len(z)), dtype)

    def of_fold(i: int) -> State:
        # A recurring row is in every fold, with the usual share of its copies but the one scored.
        kept = _TRAINED * (1 - (fold == i) / np.maximum(repeats, 1))
        kept = mass * np.where(repeats > 0, kept, fold != i)
        seen = np.flatnonzero(kept)[:_MOST_ROWS]
        seeds = np.resize(np.argsort(waits[i, seen]), k).astype(np.int32)
        batch = padded(Batch(z[seen], None, kept[seen] / kept[seen].mean()))
        fitted = ladder.fit(batch, seeds, ridge, has_nan)
        alone = state.replace(mixtures=jax.tree.map(lambda leaf: np.asarray(leaf)[None], fitted))
        if (fold == i).any():
            parts[:, fold == i] = _terms(alone, rows[fold == i])
        return alone

    alone = cores.results(of_fold, range(_FOLDS))
    mixtures = jax.tree.map(lambda *leaves: np.concatenate(leaves), *(a.mixtures for a in alone))
    low, high = scales.quantiles(parts.T, [0.1, 0.9], mass)
    joint_spread, marginal_spread = high - low
    balance = dtype.type(_BALANCE * joint_spread / marginal_spread if marginal_spread > 0.01 else 0)

    places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
    scores = (parts[0] + balance * parts[1])[places]
    if (is_new := known[places] != hashes).any():  # No mixture saw these, so any fold's will do.
        others = data.subset(np.flatnonzero(is_new))
        joint, marginal = np.array(_terms(alone[0], others)) if others.own else parts[:, :0]
        scores[is_new] = others.joined(joint + balance * marginal)
    # The conformal rank: a fresh row exceeds it with probability at most `contamination`.
    share = min((1 - float(rate)) * (1 + len(chosen) / len(data) / draws), 1)
    threshold = scales.quantiles(scores, [share], data.weight)[0]
    threshold = dtype.type(threshold + 1e-4 * (1 + abs(threshold)))  # Rounding must flag no tie.

    usual = _mean_surprises(mixtures, z[rng.choice(len(z), _SURPRISE_ROWS, p=mass / mass.sum())])
    state = state.replace(mixtures=mixtures, usual=usual, balance=balance, threshold=threshold)
    own = np.full(len(data.held), np.nan, dtype)
    own[... if data.kept is None else data.kept] = scores[data.before : data.before + data.own]
    return cells.placed((state, History(own, own > threshold)))


def _measure(x: np.ndarray, weight: np.ndarray | None) -> Columns:
    low, median, high = np.nan_to_num(scales.quantiles(x, [0.1, 0.5, 0.9], weight))
    least, most = scales.fences(x, weight)
    usual, deviations = (least <= x) & (x <= most), x - median
    choices = (
        (high - low) / 2.563,
        1.253 * scales.moments(abs(deviations), weight, usual)[0],  # Ties can close the deciles.
        1e-3 * abs(median),  # A constant leaves no deviation either.
    )
    scale = np.select([choice > 0 for choice in choices], choices, 1e-3)
    spread = scales.moments(x, weight, usual)[1]
    spread = np.where(spread > 0, spread, scale)
    extremity = scales.moments(np.log1p((deviations / spread) ** 2), weight, usual)[0]
    return Columns(*np.array([median, scale, spread, extremity], x.dtype))


@jax.jit
def _mean_surprises(mixtures: ladder.Ladder, z: Array) -> Array:
    observed = ~jnp.isnan(z)[:, None]
    summed = jnp.where(observed, ladder.surprises(mixtures, z), 0).sum(0)
    return divide(summed, observed.sum(0, dtype=z.dtype))
