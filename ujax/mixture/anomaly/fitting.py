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
from ujax.core.source import Source
from ujax.core.tracing import NotTraceable, is_traced
from ujax.core.validation import Data
from ujax.mixture.anomaly import folding, ladder
from ujax.mixture.anomaly.folding import FOLDS, TRAINED, Folds
from ujax.mixture.anomaly.readouts import score
from ujax.mixture.anomaly.rule import Columns, State, extremity, marks, terms, warp
from ujax.numerics import noise, scales
from ujax.numerics.sums import divide

_MOST_ROWS = 2**14  # That train one fold's mixtures.
_LEEWAY = 1.1  # Outliers may be this many times the share that was expected.
_GAP_NATS = 5  # How improbable a clear gap is in a smooth tail.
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
    ridge: float = 0.01,
    mesh: Mesh | None = None,
) -> tuple[State, History]:
    """Learn what is normal from ``x``, which may have NaN cells and some outliers.

    Args:
        key: Draws the folds and the starts.
        x: Rows, or a `Batch`.
        weight: A weight a row. One of 0 leaves the row out, and its held-out score is NaN.
        contamination: The share of fresh rows like ``x`` that `predict` should flag, and the
            share of ``x`` that may be outliers. "auto" is the default.
        ridge: The variance added to each component, in units of the column's own.
        mesh: Each host passes its own rows, and gets their history and the same state.

    Returns:
        The state, and the held-out ``scores`` and ``outliers`` of the rows of ``x``.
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
    if len(data) < FOLDS:
        raise ValueError(f"x has {len(data)} rows, but needs at least {FOLDS}. Add rows.")
    limits.check(f"Modelling {data.features:,} columns", data.features**2, dtype, copies=24)
    data.check_columns()

    hashes, rng = row_hashes(key, data), np.random.default_rng(noise.seed(key))
    chosen = data.sample_indices(most=(most := int(_MOST_ROWS / TRAINED)))
    few = data.take(chosen)
    columns = _measure(few.x, few.weight)
    z = warp(few.x, columns).astype(dtype)
    folds = folding.folds(z, few.weight, hashes[chosen], rng)
    later: Any = dtype.type(0)
    blank = State(later, columns, later, ridge, later, later, header=data.header)
    rows = few.x[folds.first]
    state, held_out = _cross_fit(blank, rows, z[folds.first], folds, rate, rng)
    scores = _of_every_row(state, data, hashes, hashes[chosen[folds.first]], held_out)
    learned = (marks(rows) + folds.fold.astype(np.uint32))[folds.is_unique]
    # Of one length, so that the read-outs' programs serve every state.
    state = state.replace(learned=np.sort(np.resize(learned, most)))

    # The conformal rank: a fresh row exceeds it with probability at most `contamination`.
    share = min((1 - float(rate)) * (1 + len(chosen) / len(data) / folds.draws), 1)
    threshold = scales.quantiles(scores, [share], data.weight)[0]
    if not folds.is_unique.all():  # All the folds score these, and a heavy tie must not tip over.
        held_out[~folds.is_unique] = score(state, rows[~folds.is_unique])
        threshold = max(threshold, scales.quantiles(held_out, [share], folds.mass)[0])
    threshold = dtype.type(threshold + 1e-4 * (1 + abs(threshold)))  # Rounding must flag no tie.
    own: Any = np.full(len(data.held), np.nan, dtype)
    own[... if data.kept is None else data.kept] = scores[data.before : data.before + data.own]
    return cells.placed((state.replace(threshold=threshold), History(own, own > threshold)))


def _cross_fit(
    state: State, x: np.ndarray, z: np.ndarray, folds: Folds, rate: float, rng: np.random.Generator
) -> tuple[State, np.ndarray]:
    """The state with its mixtures and its λ, and the distinct rows' held-out scores."""
    k = ladder.component_count(int(min(folds.draws * TRAINED, _MOST_ROWS)), state.features)
    # Left in, a tight cluster of outliers would get a component, and be the likeliest rows of all.
    trust = np.where(_stand_apart(extremity(x, state.columns), folds.mass, rate), 1e-6, 1)
    waits = rng.exponential(size=(FOLDS, len(z))) / (trust * folds.mass)
    has_nan = bool(np.isnan(z).any())
    parts = np.empty((2, len(z)), state.dtype)

    def of_fold(fold: int) -> ladder.Ladder:
        mass, is_scored = trust * folds.training_mass(fold), folds.fold == fold
        seen = np.flatnonzero(mass)[:_MOST_ROWS]
        seeds = np.resize(np.argsort(waits[fold, seen]), k).astype(np.int32)
        rows = padded(Batch(z[seen], None, mass[seen] / mass[seen].mean()))
        fitted = ladder.fit(rows, seeds, state.ridge, has_nan)
        fitted = jax.tree.map(lambda leaf: np.asarray(leaf)[None], fitted)
        if is_scored.any():
            parts[:, is_scored] = _terms(state.replace(mixtures=fitted), x[is_scored])
        return fitted

    ladders = cores.results(of_fold, range(FOLDS))
    mixtures = jax.tree.map(lambda *leaves: np.concatenate(leaves), *ladders)
    low, high = scales.quantiles(parts.T, [0.1, 0.9], folds.mass)
    joint, marginal = high - low
    balance = state.dtype.type(_BALANCE * joint / marginal if marginal > 0.01 else 0)
    typical = z[rng.choice(len(z), _SURPRISE_ROWS, p=folds.mass / folds.mass.sum())]
    state = state.replace(mixtures=mixtures, balance=balance)
    return state.replace(usual=_mean_surprises(mixtures, typical)), parts[0] + balance * parts[1]


def _stand_apart(values: np.ndarray, mass: np.ndarray, share: float) -> np.ndarray:
    """The highest values, about that ``share`` at most, down to the last clear gap beneath them.

    In a smooth tail each gap, times the weight above it, is about exponential with one mean. With
    no gap that stands out, a cut would only split a larger cluster and make half of it strange.
    """
    falling = np.argsort(-values)
    above = np.cumsum(mass[falling])[:-1] / mass.sum()
    gaps = (above * -np.diff(values[falling]))[above <= _LEEWAY * share]
    if not gaps.any():
        return np.zeros(len(values), bool)
    clear = np.flatnonzero(gaps > np.median(gaps) / np.log(2) * (np.log(len(gaps)) + _GAP_NATS))
    return values >= (values[falling[clear[-1]]] if len(clear) else np.inf)


def _of_every_row(
    state: State, data: Source, hashes: np.ndarray, known: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """Held-out scores for rows of these ``hashes``, given those of the ``known`` ones."""
    rising = np.argsort(known)
    places = rising[np.searchsorted(known[rising], hashes) % len(known)]
    scores, is_new = held_out[places], known[places] != hashes
    if is_new.any():  # No mixture saw these, so one fold's will do.
        others = data.subset(np.flatnonzero(is_new))
        first = jax.tree.map(lambda leaf: leaf[:1], state.mixtures)
        own = np.asarray(score(state.replace(mixtures=first), others)) if others.own else scores[:0]
        scores[is_new] = others.joined(own)
    return scores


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
    usual_extremity = scales.moments(np.log1p((deviations / spread) ** 2), weight, usual)[0]
    return Columns(*np.array([median, scale, spread, usual_extremity], x.dtype))


@jax.jit
def _mean_surprises(mixtures: ladder.Ladder, z: Array) -> Array:
    observed = ~jnp.isnan(z)[:, None]
    summed = jnp.where(observed, ladder.surprises(mixtures, z), 0).sum(0)
    return divide(summed, observed.sum(0, dtype=z.dtype))
