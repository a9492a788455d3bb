"""Anomaly scores: how improbable a row is, on average over mixtures of many sizes.

    score(x) = -⟨log pₘ(z)⟩ₘ + λ Σⱼ log(1 + uⱼ²)

z is the row on a robust scale, drawn in by asinh so that heavy tails don't shape the fit. The
mixtures pₘ have 1, 2, 4, ... components, so there is no k to choose: the small ones know the broad
shape, and the large ones the gaps within it. A ridge shrinks every covariance, so that few rows and
tied values do no harm. uⱼ is column j in standard deviations from its median: that term counts
columns that are extreme together, which a mixture forgives when they are correlated. Rows that
stand apart by that term, up to the share ``contamination``, shape no mixture. Each fold of the rows
is left out of one set of mixtures, which alone scores those rows. The threshold is a quantile of
their scores.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ujax.core.model import Model
from ujax.core.tracing import namespace
from ujax.mixture.anomaly import ladder
from ujax.numerics import noise, scales


class Columns(NamedTuple):
    median: Array
    scale: Array  # Robust, and equal to the standard deviation for a Gaussian column.
    spread: Array  # The standard deviation, strays aside.
    extremity: Array  # The mean of log(1 + u²).


class State(Model):
    """The mixtures and scales behind `score`, and the ``threshold`` of `predict`."""

    mixtures: ladder.Ladder  # The pₘ, with a leading axis for the fold.
    columns: Columns
    usual: Array  # Each column's mean surprise given the others, and its mean surprise alone.
    ridge: Array
    balance: Array  # λ
    threshold: Array
    learned: Array | None = None  # The training rows' `marks` plus their folds, in order.

    @property
    def features(self) -> int:
        return self.columns.median.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.ridge.dtype

    @property
    def takes_missing(self) -> bool:
        return True


def warp(x: Any, columns: Columns) -> Any:
    """z, from known rows or traced ones."""
    return scales.draw_in(_standardise(x, columns.median, columns.scale), 2)


def terms(state: State, x: Any, has_nan: bool | None = None) -> tuple[Array, Array]:
    """The two terms of the score, the second without its λ."""
    columns = state.columns
    joint = ladder.strangeness(state.mixtures, warp(x, columns), state.ridge, has_nan)
    joint = joint.mean(0) if state.learned is None else _held_out(joint, state.learned, x)
    return joint, extremity(x, columns)


def extremity(x: Any, columns: Columns) -> Any:
    """Σⱼ log(1 + uⱼ²), from known rows or traced ones."""
    xp = namespace(x, columns)
    of_cells = 2 * xp.log(xp.hypot(1, _standardise(x, columns.median, columns.spread)))
    return xp.where(xp.isnan(x), columns.extremity[None], of_cells).sum(1)


def marks(x: Any) -> Any:
    """A hash of each row, whose last two bits are free to hold a fold."""
    xp = namespace(x)
    words = xp.where(x == 0, 0, xp.where(x == x, x, np.inf)).astype(np.float32).view(np.uint32)
    return noise.mix(words ^ noise.bits((1, x.shape[1]))).sum(1, dtype=np.uint32) << 2


def _held_out(of_folds: Array, learned: Array, x: Array) -> Array:
    """For a training row, the value from the fold that left it out. For any other, their mean."""
    mark = marks(lax.stop_gradient(x))
    fold = learned.at[jnp.searchsorted(learned, mark)].get(mode="clip") - mark
    own = jnp.take_along_axis(of_folds, fold[None], 0, mode="clip")[0]
    return jnp.where(fold < len(of_folds), own, of_folds.mean(0))


def _standardise(x: Any, centre: Any, scale: Any) -> Any:
    xp, limit = namespace(x, centre), float(jnp.finfo(centre.dtype).max) / 4
    return xp.clip((x - centre[None]) / scale[None], -limit, limit)
